package weir_test

import (
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir"
)

func ExampleParseLimit() {
	limit, _ := weir.ParseLimit("1.5k per minute burst 50")
	fmt.Println(limit, limit.Algorithm(), limit.RefillTime())

	_, err := weir.ParseLimit("1m/s")
	fmt.Println(errors.Is(err, weir.ErrInvalid))
	// Output:
	// 1500/min burst 50 token-bucket 2s
	// true
}

func ExampleTokenBucket() {
	limit, _ := weir.TokenBucket(10, time.Second, 50)
	fmt.Println(limit == weir.MustLimit("10/s burst 50"))
	// Output: true
}

func ExampleMonthly() {
	quota, _ := weir.Monthly(1_000_000, "Europe/Berlin", 15)
	_, renews := quota.Window(time.Date(2027, time.March, 20, 0, 0, 0, 0, time.UTC))
	fmt.Println(quota)
	fmt.Println(renews)
	// Output:
	// 1000000/month from day 15 in Europe/Berlin
	// 2027-04-14 22:00:00 +0000 UTC
}

func ExampleLimit_Describe() {
	for _, text := range []string{
		"10/s burst 50", "10/s queue 20", "100/min fixed-window", "100/min sliding-window",
		"5/15min sliding-log", "1000/week in Asia/Tokyo", "20 concurrent", "0/s",
	} {
		fmt.Println(text, weir.MustLimit(text).Describe())
	}
	// Output:
	// 10/s burst 50 admits 50 at once, then 10 every second: at most 60 in any second
	// 10/s queue 20 admits 1 at once while up to 20 more wait: at most 10 in any second, evenly spaced
	// 100/min fixed-window admits 100 at once and in each fixed minute: at most 200 around the end of one
	// 100/min sliding-window admits 100 at once and about 100 in any minute: at most 199, after a burst at the end of a window
	// 5/15min sliding-log admits 5 at once and at most 5 in any 15 minutes
	// 1000/week in Asia/Tokyo admits 1000 at once and at most 1000 in each calendar week, which starts on Monday (Asia/Tokyo)
	// 20 concurrent admits 20 in flight at once, with no limit over time
	// 0/s admits nothing
}
