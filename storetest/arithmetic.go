package storetest

import (
	"errors"
	"time"

	"github.com/weir/weir"
)

var arithmeticCases = []testCase{
	once("ExactPaceNeverDrifts", func(f *fixture) {
		c := f.per(tokenBucket, 1, 700*ms)
		for range 2_000 {
			c.wantAdmitted(1)
			f.advance(700 * ms)
		}
		c.wantAdmitted(1)
		f.advance(699 * ms)
		equal(f, "RetryAfter", c.wantExactRetry(1), ms)
	}),
	each("ExactPacePasses", []algorithm{leakyBucket, fixedWindow, slidingLog}, func(f *fixture, a algorithm) {
		c := f.per(a, 1, 700*ms)
		f.set(time.UnixMilli(origin.UnixMilli()/700*700 + 700))
		for range 100 {
			c.wantAdmitted(1)
			equal(f, "RetryAfter", c.wantExactRetry(1), 700*ms)
		}
	}),
	once("FractionsAreKept", func(f *fixture) {
		c := f.under("5/s")
		c.wantAdmitted(5)
		passed := 0
		for range 2_000 {
			f.advance(ms)
			passed += c.passes(1)
		}
		equal(f, "passes", passed, 10)
	}),
	each("ThirdsAddUp", buckets, func(f *fixture, a algorithm) {
		c := f.per(a, 3, sec)
		for range 20 {
			c.wantPasses(3, 4)
			equal(f, "RetryAfter", c.wantExactRetry(3), sec)
		}
	}),
	each("LongIdleFillsExactly", all, func(f *fixture, a algorithm) {
		for _, n := range []int64{8, 1_000_000, weir.MaxCost} {
			c := f.per(a, n, sec)
			c.wantAdmitted(n)
			f.advance(30 * day)
			equal(f, "standing", c.standing(), weir.Result{OK: true, Remaining: n})
			c.wantAdmitted(n)
			c.wantRefused(1)
			f.advance(30 * day)
		}
	}),
	once("IdleTimeIsNotSavedUp", func(f *fixture) {
		token, leaky := f.under("4/s burst 8"), f.under("4/s queue 7").named("leaky")
		token.wantAdmitted(8)
		leaky.wantAdmitted(8)
		f.advance(time.Hour)
		token.wantPasses(8, 100)
		for turn := range 8 {
			equal(f, "Delay", leaky.wantAdmitted(1).Result.Delay, time.Duration(turn)*250*ms)
		}
		leaky.wantRefused(1)
	}),
	once("ExtremeRates", func(f *fixture) {
		f.under("2000000000/s burst 1").named("token").wantPasses(1, 10)
		f.under("2000000000/s queue 0").named("leaky").wantPasses(1, 10)
		for _, text := range []string{
			"1/day burst 1", "1/day queue 0", "1/day fixed-window", "1/day sliding-log", "1/day",
		} {
			c := f.under(text).named(text)
			c.wantAdmitted(1)
			f.advance(86_399 * sec)
			equal(f, text+": RetryAfter", c.wantExactRetry(1), sec)
		}
	}),
	each("ZeroAdmitsNothing", all, func(f *fixture, a algorithm) {
		hold, err := f.per(a, 0, sec).limiter().Reserve(f.Context(), "key", 1)
		wantNever(f, hold, err, weir.ErrBlocked)
	}),
	each("ZeroPeriodIsAnError", periodic, func(f *fixture, a algorithm) {
		_, err := a.limit(5, 0)
		equal(f, "is ErrInvalid", errors.Is(err, weir.ErrInvalid), true)
	}),
	each("CostAboveCapacityChargesNothing", all, func(f *fixture, a algorithm) {
		c := f.per(a, 20, time.Minute)
		hold, err := c.limiter().Reserve(f.Context(), c.key, 21)
		wantNever(f, hold, err, weir.ErrCostTooHigh)
		hold, err = c.limiter().Acquire(f.Context(), c.key, 21)
		wantNever(f, hold, err, weir.ErrCostTooHigh)
		c.wantAdmitted(20)
	}),
	each("NegativeCostReturnsNothing", all, func(f *fixture, a algorithm) {
		c := f.per(a, 20, time.Minute)
		c.wantAdmitted(17)
		hold, err := c.limiter().Reserve(f.Context(), c.key, -5)
		wantNever(f, hold, err, weir.ErrInvalid)
		if a.name != concurrent.name {
			_, err = c.limiter().AllowN(f.Context(), c.key, -5)
			wantNever(f, nil, err, weir.ErrInvalid)
			_, err = c.limiter().Charge(f.Context(), c.key, -5)
			wantNever(f, nil, err, weir.ErrInvalid)
		}
		c.wantRemaining(3)
	}),
	each("LargeNumbersAreNotTruncated", all, func(f *fixture, a algorithm) {
		f.at(123_457 * tick)
		charge := f.per(a, 1_000_000_000, time.Hour).wantAdmitted(300_000_000)
		equal(f, "Remaining", charge.Result.Remaining, 700_000_000)
		equal(f, "Receipt.Amount", charge.Receipt.Amount, 300_000_000)
		equal(f, "Receipt.At", charge.Receipt.At, f.now().UnixMicro())
	}),
	once("BurstThenRate", func(f *fixture) {
		c := f.under("10/s burst 50")
		c.wantPasses(50, 50)
		f.at(100 * ms)
		c.wantPasses(1, 50)
	}),
	each("AcrossAWindowsEdge", periodic, func(f *fixture, a algorithm) {
		more := map[string]int{
			fixedWindow.name: 100, tokenBucket.name: 3, leakyBucket.name: 3, slidingWindow.name: 1, slidingLog.name: 0,
		}
		c := f.per(a, 100, time.Minute)
		f.at(59 * sec)
		c.wantAdmitted(100)
		f.at(61 * sec)
		c.wantPasses(more[a.name], 101)
	}),
	once("SlidingWindowWeighsThePrevious", func(f *fixture) {
		light, heavy := f.under("100/min sliding-window"), f.under("100/min sliding-window").keyed("heavy")
		light.wantAdmitted(40)
		heavy.wantAdmitted(80)
		f.at(75 * sec)
		equal(f, "Used", light.wantAdmitted(12).Result.Used, 42)
		equal(f, "Remaining", heavy.wantAdmitted(10).Result.Remaining, 30)
		heavy.wantPasses(30, 40)
		f.advance(tick)
		light.wantUsed(42) // 41.999..., rounded up
	}),
}

// wantNever checks for an error that is want, with no admission and no promise of one.
func wantNever(f *fixture, hold *weir.Hold, err, want error) {
	f.Helper()
	if !errors.Is(err, want) || hold != nil && (hold.Allowed || hold.RetryAfter != 0) {
		f.Fatalf("got %+v, %v; want the error %q", hold, err, want)
	}
}
