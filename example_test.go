package weir_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/weir/weir"
)

func ExampleLimiter_Allow() {
	lim, _ := weir.New("api", weir.MustLimit("2/min"))
	for range 3 {
		d, _ := lim.Allow(context.Background(), "user-1")
		fmt.Println(d.Allowed, d.Remaining, d.RetryAfter.Round(10*time.Second))
	}
	// Output:
	// true 1 0s
	// true 0 0s
	// false 0 30s
}

func ExampleLimiter_AllowN() {
	ctx := context.Background()
	lim, _ := weir.New("rows", weir.MustLimit("1000/day burst 500"))
	d, _ := lim.AllowN(ctx, "user-1", 400)
	fmt.Println(d.Allowed, d.Remaining)
	_, err := lim.AllowN(ctx, "user-1", 501)
	fmt.Println(errors.Is(err, weir.ErrCostTooHigh))
	// Output:
	// true 100
	// true
}

func ExampleLimiter_Peek() {
	lim, _ := weir.New("api", weir.MustLimit("5/hour"))
	for range 2 {
		d, _ := lim.Peek(context.Background(), "user-1")
		fmt.Println(d.Allowed, d.Remaining)
	}
	// Output:
	// true 5
	// true 5
}

func ExampleLimiter_Wait() {
	lim, _ := weir.New("partner", weir.MustLimit("100/s burst 1"))
	start := time.Now()
	for range 4 {
		if err := lim.Wait(context.Background(), "api.example.com"); err != nil {
			fmt.Println(err)
		}
	}
	fmt.Println(time.Since(start) > 29*time.Millisecond)
	// Output: true
}

// throttledReader reads no faster than its limiter's rate, in bytes.
type throttledReader struct {
	ctx context.Context
	io.Reader
	lim *weir.Limiter
}

func (r throttledReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p[:min(int64(len(p)), r.lim.Limit().Capacity())])
	if waitErr := r.lim.WaitN(r.ctx, "", int64(n)); waitErr != nil {
		return n, waitErr
	}
	return n, err
}

// Throttling bytes through an io.Reader.
func ExampleLimiter_WaitN() {
	lim, _ := weir.New("download", weir.MustLimit("1M/s burst 10k"))
	file := strings.NewReader(strings.Repeat("x", 60_000))
	start := time.Now()
	n, err := io.Copy(io.Discard, throttledReader{context.Background(), file, lim})
	fmt.Println(n, err, time.Since(start) > 49*time.Millisecond)
	// Output: 60000 <nil> true
}

func ExampleLimiter_Reserve() {
	ctx := context.Background()
	lim, _ := weir.New("tokens", weir.MustLimit("10k/month"))
	hold, _ := lim.Reserve(ctx, "tenant-1", 2000) // the estimate
	fmt.Println(hold.Allowed, hold.Remaining)
	_ = hold.Settle(ctx, 350) // the true cost
	d, _ := lim.Peek(ctx, "tenant-1")
	fmt.Println(d.Remaining)
	// Output:
	// true 8000
	// 9650
}

func ExampleLimiter_Acquire() {
	ctx := context.Background()
	lim, _ := weir.New("reports", weir.MustLimit("1 concurrent"))
	for range 2 {
		slot, err := lim.Acquire(ctx, "user-1", 1) // waits until one is free
		fmt.Println(slot.Allowed, err)
		_ = slot.Release(ctx)
	}
	// Output:
	// true <nil>
	// true <nil>
}

func ExampleLimiter_Charge() {
	ctx := context.Background()
	lim, _ := weir.New("egress", weir.MustLimit("100/hour"))
	_, _ = lim.Charge(ctx, "user-1", 199) // spent already, so it is recorded
	d, _ := lim.Allow(ctx, "user-1")
	fmt.Println(d.Allowed, d.RetryAfter.Round(time.Minute))
	// Output: false 1h0m0s
}

func ExampleLimiter_Pause() {
	ctx := context.Background()
	lim, _ := weir.New("login", weir.MustLimit("5/min"))
	_ = lim.Pause(ctx, "user-1", 15*time.Minute)
	d, _ := lim.Allow(ctx, "user-1")
	fmt.Println(d.Allowed, d.RetryAfter.Round(time.Minute))
	// Output: false 15m0s
}

func ExampleLimiter_Reset() {
	ctx := context.Background()
	lim, _ := weir.New("login", weir.MustLimit("3/hour sliding-log"))
	_, _ = lim.AllowN(ctx, "user-1", 3)
	_ = lim.Reset(ctx, "user-1")
	d, _ := lim.Peek(ctx, "user-1")
	fmt.Println(d.Remaining)
	// Output: 3
}

func ExampleLimiter_With() {
	ctx := context.Background()
	free, _ := weir.New("api", weir.MustLimit("100/month"))
	pro := free.With(weir.MustLimit("1000/month"))
	_, _ = free.AllowN(ctx, "user-1", 100)
	d, _ := pro.Peek(ctx, "user-1") // after an upgrade, what was used stays used
	fmt.Println(d.Remaining)
	// Output: 900
}

func ExampleAllowAll() {
	ctx := context.Background()
	perUser, _ := weir.New("per-user", weir.MustLimit("1/hour"))
	global, _ := weir.New("global", weir.MustLimit("1000/month"))
	for range 2 {
		d, _ := weir.AllowAll(ctx, perUser.Check("user-1", 1), global.Check("", 50))
		fmt.Println(d.Allowed, d.Name)
	}
	d, _ := global.Peek(ctx, "") // the refused request cost nothing here
	fmt.Println(d.Remaining)
	// Output:
	// true per-user
	// false per-user
	// 950
}

func ExampleHold_SettleEach() {
	ctx := context.Background()
	requests, _ := weir.New("requests", weir.MustLimit("60/month"))
	tokens, _ := weir.New("tokens", weir.MustLimit("10k/month"))

	hold, _ := weir.ReserveAll(ctx, requests.Check("acme", 1), tokens.Check("acme", 2000))
	if err := hold.SettleEach(ctx, tokens.Check("acme", 1500)); err != nil {
		fmt.Println(err)
	}

	requestsLeft, _ := requests.Peek(ctx, "acme")
	tokensLeft, _ := tokens.Peek(ctx, "acme")
	fmt.Println(requestsLeft.Remaining, tokensLeft.Remaining)
	// Output: 59 8500
}

func ExampleLimiter_AllowUpTo() {
	lim, _ := weir.New("emails", weir.MustLimit("100/hour"))
	for range 3 {
		granted, d, _ := lim.AllowUpTo(context.Background(), "user-1", 60)
		fmt.Println(granted, d.Allowed)
	}
	// Output:
	// 60 true
	// 40 true
	// 0 false
}

func ExampleNewReader() {
	lim, _ := weir.New("uploads", weir.MustLimit("1000000/s")) // bytes
	text, err := io.ReadAll(weir.NewReader(context.Background(), strings.NewReader("hello"), lim, "user-1"))
	fmt.Println(string(text), err)
	// Output: hello <nil>
}

func ExampleNewWriter() {
	lim, _ := weir.New("downloads", weir.MustLimit("1000000/s")) // bytes
	fmt.Fprintln(weir.NewWriter(context.Background(), os.Stdout, lim, "user-1"), "hello")
	// Output: hello
}

func ExampleWithObserver() {
	observer := weir.WithObserver(func(name string, fits bool, err error) { fmt.Println(name, fits, err) })
	lim, _ := weir.New("api", weir.MustLimit("1/hour"), observer)
	for range 2 {
		_, _ = lim.Allow(context.Background(), "user-1")
	}
	// Output:
	// api true <nil>
	// api false <nil>
}
