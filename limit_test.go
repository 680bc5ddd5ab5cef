package weir_test

import (
	"encoding/json"
	"errors"
	"math/big"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weir/weir"
)

func TestLimitConstructorsMatchTheGrammar(t *testing.T) {
	const day = 24 * time.Hour
	must := func(l weir.Limit, err error) weir.Limit {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return l
	}
	for _, c := range []struct {
		limit           weir.Limit
		text, algorithm string
		count, capacity int64
		period, refill  time.Duration
	}{
		{must(weir.TokenBucket(3, time.Second, 1)), "3/s burst 1", "token-bucket", 3, 1, time.Second, 333334 * time.Microsecond},
		{must(weir.LeakyBucket(10, time.Second, 20)), "10/s queue 20", "leaky-bucket", 10, 21, time.Second, 2100 * time.Millisecond},
		{must(weir.FixedWindow(5, day)), "5/day fixed-window", "fixed-window", 5, 5, day, day},
		{must(weir.SlidingWindow(5, time.Hour)), "5/h sliding-window", "sliding-window", 5, 5, time.Hour, 2 * time.Hour},
		{must(weir.SlidingLog(5, time.Hour)), "5/h sliding-log", "sliding-log", 5, 5, time.Hour, time.Hour},
		{must(weir.Daily(5, "")), "5/day", "calendar", 5, 5, day, day},
		{must(weir.Weekly(5, "Asia/Tokyo")), "5/week in asia/tokyo", "calendar", 5, 5, 7 * day, 7 * day},
		{must(weir.Monthly(5, "UTC", 31)), "5/month from day 31", "calendar", 5, 5, 30 * day, 30 * day},
		{must(weir.Concurrent(5)), "5 concurrent", "concurrent", 5, 5, 30 * time.Second, 30 * time.Second},
		{must(weir.Monthly(0, "Asia/Tokyo", 2)), "blocked", "blocked", 0, 0, 0, 0},
		{weir.Blocked(), "0/s", "blocked", 0, 0, 0, 0},
		{weir.Unlimited(), "unlimited", "unlimited", 0, 0, 0, 0},
	} {
		l := c.limit
		if l != weir.MustLimit(c.text) || l.IsZero() || l.Algorithm().String() != c.algorithm ||
			l.Count() != c.count || l.Capacity() != c.capacity || l.Period() != c.period || l.RefillTime() != c.refill {
			t.Errorf("got %v: %v, count %d, capacity %d, period %v, refill %v; want %+v",
				l, l.Algorithm(), l.Count(), l.Capacity(), l.Period(), l.RefillTime(), c)
		}
	}
}

func TestLimitConstructorsRefuseBadNumbers(t *testing.T) {
	refused := func(l weir.Limit, err error) {
		t.Helper()
		if !l.IsZero() || !errors.Is(err, weir.ErrInvalid) {
			t.Errorf("got %v, %v; want ErrInvalid", l, err)
		}
	}
	refused(weir.TokenBucket(-1, time.Second, 1))
	refused(weir.TokenBucket(1, time.Second, 0))
	refused(weir.TokenBucket(1e12, time.Second, 1e12+1))
	refused(weir.LeakyBucket(1, time.Second, -1))
	refused(weir.LeakyBucket(1, time.Second, 1<<63-1))
	refused(weir.FixedWindow(1, 0))
	refused(weir.SlidingWindow(1, time.Millisecond+time.Nanosecond))
	refused(weir.SlidingLog(1, 401*24*time.Hour))
	refused(weir.Daily(1, "Local"))
	refused(weir.Weekly(1e12+1, ""))
	refused(weir.Monthly(1, "", 32))
	refused(weir.Concurrent(-1))
}

func TestLimitRefillTimeAndTextAcrossTheWholeRange(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	upTo := func(most int64) int64 { return 1 + random.Int64N(max(most>>random.IntN(46), 1)) }
	century := big.NewInt(100 * 365 * 86400e6)
	for range 5000 {
		count, burst, micros := upTo(1e12), upTo(1e12), max(upTo(400*86400e6), 1000)
		want := new(big.Int).Mul(big.NewInt(burst), big.NewInt(micros))
		want.Add(want, big.NewInt(count-1)).Div(want, big.NewInt(count))
		l, err := weir.TokenBucket(count, time.Duration(micros)*time.Microsecond, burst)
		if (err != nil) != (want.Cmp(century) > 0) {
			t.Fatalf("%d/%dus burst %d refills in %v us: got error %v", count, micros, burst, want, err)
		}
		if err == nil && (l.RefillTime().Microseconds() != want.Int64() || weir.MustLimit(l.String()) != l) {
			t.Fatalf("%v refills in %v (want %v us) and reads back as %v", l, l.RefillTime(), want, weir.MustLimit(l.String()))
		}
	}
}

func TestLimitWindow(t *testing.T) {
	for _, c := range []struct{ limit, at, start, end string }{
		{"1/15min fixed-window", "2027-01-02T09:15:00Z", "2027-01-02T09:15:00Z", "2027-01-02T09:30:00Z"},
		{"1/h sliding-window", "2027-01-02T09:15:00+05:30", "2027-01-02T08:30:00+05:30", "2027-01-02T09:30:00+05:30"},
		{"1/day in America/New_York", "2027-03-14T12:00:00Z", "2027-03-14T05:00:00Z", "2027-03-15T04:00:00Z"},
		{"1/week", "2027-01-03T23:59:59Z", "2026-12-28T00:00:00Z", "2027-01-04T00:00:00Z"},
		{"1/month from day 31", "2028-03-02T00:00:00Z", "2028-02-29T00:00:00Z", "2028-03-31T00:00:00Z"},
		{"1/s", "2027-01-02T09:15:00Z", "0001-01-01T00:00:00Z", "0001-01-01T00:00:00Z"},
	} {
		at, err := time.Parse(time.RFC3339, c.at)
		if err != nil {
			t.Fatal(err)
		}
		if start, end := weir.MustLimit(c.limit).Window(at); start.Format(time.RFC3339) != c.start || end.Format(time.RFC3339) != c.end {
			t.Errorf("%+v: got %v to %v", c, start, end)
		}
	}
}

func TestLimitInJSON(t *testing.T) {
	var l weir.Limit
	if _, err := json.Marshal(l); !errors.Is(err, weir.ErrInvalid) {
		t.Errorf("the zero Limit: got %v; want ErrInvalid", err)
	}
	if err := json.Unmarshal([]byte(`"1k per hour"`), &l); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal([]byte(`"1m/s"`), &l); !errors.Is(err, weir.ErrInvalid) {
		t.Errorf("bad text: got %v; want ErrInvalid", err)
	}
	if text, err := json.Marshal(l); err != nil || string(text) != `"1000/hour"` {
		t.Errorf("got %s, %v", text, err)
	}
}
