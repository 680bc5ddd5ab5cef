package storetest

import (
	"time"

	"github.com/weir/weir"
)

var changeCases = []testCase{
	each("UseStaysUsed", all, func(f *fixture, a algorithm) {
		f.per(a, 100, time.Minute).wantAdmitted(60)
		f.per(a, 100, time.Minute).wantRemaining(40)
		f.per(a, 200, time.Minute).wantRemaining(140)
		lower := f.per(a, 50, time.Minute)
		equal(f, "Remaining", lower.wantRefused(1).Remaining, 0)
		lower.wantExactRetry(1)
	}),
	each("RaisingLeavesTheDifference", all, func(f *fixture, a algorithm) {
		f.per(a, 100, time.Hour).wantAdmitted(100)
		higher := f.per(a, 1000, time.Hour)
		higher.wantAdmitted(900)
		higher.wantRefused(1)
	}),
	each("FlappingMintsNothing", all, func(f *fixture, a algorithm) {
		passed := 0
		for range 20 {
			passed += f.per(a, 7, time.Hour).passes(1) + f.per(a, 13, time.Minute).passes(1)
		}
		equal(f, "passes", passed, 13)
	}),
	each("BucketConvertsAtTheFirstWrite", buckets, func(f *fixture, a algorithm) {
		slow, fast := f.per(a, 10, 100*sec), f.per(a, 10, 10*sec)
		slow.wantAdmitted(8)
		fast.wantUsed(8)
		f.at(10 * sec)
		equal(f, "Used", fast.wantAdmitted(1).Result.Used, 8)
		f.at(15 * sec)
		fast.wantUsed(3)
	}),
	each("BucketAboveANewCapacityDrainsUnderTheOldLimit", buckets, func(f *fixture, a algorithm) {
		old, smallAndFast := f.per(a, 100, 100*sec), f.per(a, 10, ms)
		old.wantAdmitted(100)
		smallAndFast.wantRefused(1)
		f.at(20 * sec)
		smallAndFast.wantRefused(1)
		old.wantUsed(80)
		smallAndFast.wantExactRetry(1)
	}),
	once("ChangingBackFindsTheOldCount", func(f *fixture) {
		shapes := []algorithm{tokenBucket, fixedWindow, slidingLog}
		for i, a := range shapes {
			f.per(a, 10, time.Minute).wantAdmitted(int64(7 + i))
		}
		for i, a := range shapes {
			f.per(a, 10, time.Minute).wantUsed(int64(7 + i))
		}
	}),
	once("AlgorithmsOfOneShapeShareACount", func(f *fixture) {
		for _, pair := range [][2]algorithm{{tokenBucket, leakyBucket}, {fixedWindow, slidingWindow}, {slidingWindow, calendar}, {calendar, fixedWindow}} {
			f.per(pair[0], 10, time.Minute).named(pair[0].name).wantAdmitted(6)
			f.per(pair[1], 10, time.Minute).named(pair[0].name).wantPasses(4, 5)
		}
	}),
	once("CountCarriesIntoTheWindowOfItsLastCharge", func(f *fixture) {
		hourly, minutely := f.under("100/hour fixed-window"), f.under("100/min fixed-window")
		f.at(90 * sec)
		hourly.wantAdmitted(60)
		minutely.keyed("widened").wantAdmitted(60)
		f.at(2*time.Minute - tick)
		minutely.wantRemaining(40)
		hourly.keyed("widened").wantAdmitted(1)
		f.at(2 * time.Minute)
		minutely.wantRemaining(100)
		hourly.keyed("widened").wantRemaining(39)
	}),
	once("LogEntriesKeepTheirExpiry", func(f *fixture) {
		hourly, minutely := f.under("5/hour sliding-log"), f.under("5/min sliding-log")
		hourly.wantAdmitted(3)
		minutely.wantAdmitted(2)
		equal(f, "RetryAfter", hourly.wantExactRetry(2), time.Minute)
		equal(f, "RetryAfter", minutely.wantExactRetry(3), 59*time.Minute)
	}),
	each("SurchargeKeepsTheNewerLimit", buckets, func(f *fixture, a algorithm) {
		fast, slow := f.per(a, 10, sec), f.per(a, 10, 100*sec)
		charge := fast.wantAdmitted(2)
		slow.wantAdmitted(3)
		fast.do(weir.Op{Verb: weir.Surcharge, Receipt: charge.Receipt, Amount: 4})
		f.at(10 * sec)
		slow.wantUsed(8)
	}),
	each("RefundAcrossAChangeMintsNothing", periodic, func(f *fixture, a algorithm) {
		// By 5 s the fast limit has drained the hold, though its receipt runs for an hour.
		slow, fast := f.per(a, 10, time.Hour), f.per(a, 100, sec)
		charge := slow.wantAdmitted(10)
		fast.wantAdmitted(1)
		f.at(5 * sec)
		fast.wantAdmitted(50)
		for _, c := range []counter{slow, fast} {
			c.refund(charge, 5)
			if used := fast.standing().Used; used < 50 {
				f.Fatalf("refunded under %v: Used is %d, but 50 were charged just now", c.limit, used)
			}
		}
	}),
}
