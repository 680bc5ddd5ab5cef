package weir_test

import (
	"errors"
	"flag"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
)

var hundredADay = []string{
	"100/day burst 100", "100/day fixed-window", "100/day sliding-window", "100/day sliding-log", "100/day",
}

// inOutageTests runs test in a bubble under each limit, with an exact limiter beside the store.
func inOutageTests(t *testing.T, limits []string, test func(t *testing.T, limit string, store *link, truth *weir.Limiter)) {
	for _, limit := range limits {
		t.Run(limit, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := newLink()
				test(t, limit, store, limiterFor(t, limit, weir.WithStore(store.shared)))
				store.fault.Store(healthy)
				time.Sleep(2 * time.Second)
			})
		})
	}
}

func TestOutageCarriesOnFromTheLastStanding(t *testing.T) {
	inOutageTests(t, hundredADay, func(t *testing.T, limit string, store *link, truth *weir.Limiter) {
		links := []*link{store, {shared: store.shared}, {shared: store.shared}}
		var nodes []*weir.Limiter
		for _, l := range links {
			nodes = append(nodes, limiterFor(t, limit, weir.WithStore(l)))
		}
		for i := range 90 {
			passes(t, nodes[i%3], "k", 1)
		}
		for i, l := range links {
			l.fault.Store(unreachable)
			if got := passes(t, nodes[i], "k", 100); got != 12-i {
				t.Errorf("node %d admitted %d, and last saw %d left", i, got, 12-i)
			}
		}
		time.Sleep(time.Minute)
		for _, l := range links {
			l.fault.Store(healthy)
		}
		time.Sleep(time.Second)
		want := int64(90 + 12 + 11 + 10)
		if truth.Limit().Algorithm() == weir.AlgoTokenBucket {
			want = 100 // it is emptied, and not in debt
		}
		if got := used(t, truth, "k"); got != want {
			t.Errorf("the store has %d; want %d", got, want)
		}
	})
}

func TestAdmissionsCountOnceWhateverHappensToCalls(t *testing.T) {
	inOutageTests(t, hundredADay, func(t *testing.T, limit string, store *link, truth *weir.Limiter) {
		lim, admitted := limiterFor(t, limit, weir.WithStore(store)), 0
		for i := range 90 {
			store.fault.Store([]int32{losesReply, healthy, unreachable, losesCall, healthy, losesReply, losesCall}[i%7])
			admitted += passes(t, lim, "k", 1)
			time.Sleep(70 * time.Millisecond)
		}
		store.fault.Store(healthy)
		time.Sleep(time.Second)
		if got, stats := used(t, truth, "k"), weir.StatsOf(store); got != 90 || admitted != 90 || stats.Dropped+stats.Owed != 0 {
			t.Errorf("admitted %d, and the store has %d; %+v", admitted, got, stats)
		}
	})
}

func TestAnswersInAnyOrderLeaveTheCopyAtItsHighest(t *testing.T) {
	inOutageTests(t, hundredADay, func(t *testing.T, limit string, store *link, _ *weir.Limiter) {
		store.latency = time.Millisecond
		lim := limiterFor(t, limit, weir.WithStore(store))
		var wg sync.WaitGroup
		for range 90 {
			wg.Go(func() { _, _ = lim.Allow(t.Context(), "k") })
		}
		wg.Wait()
		store.fault.Store(unreachable)
		if got := passes(t, lim, "k", 100); got != 10 {
			t.Errorf("admitted %d; want 10", got)
		}
	})
}

func TestLocalCopyAnswersAsTheStoreWould(t *testing.T) {
	limits := []string{"60/min", "60/min fixed-window", "60/min sliding-window", "60/min sliding-log"}
	inOutageTests(t, limits, func(t *testing.T, limit string, store *link, _ *weir.Limiter) {
		lim, oracle := limiterFor(t, limit, weir.WithStore(store)), limiterFor(t, limit)
		for i := range 600 {
			if i == 200 {
				store.fault.Store(unreachable)
			}
			got, _ := lim.Allow(t.Context(), "k")
			if want, _ := oracle.Allow(t.Context(), "k"); got != want {
				t.Fatalf("request %d: got %+v; want %+v", i, got, want)
			}
			time.Sleep(400 * time.Millisecond)
		}
	})
}

func TestRecoveryDoesNotEmptyTheBucketOfALightCaller(t *testing.T) {
	inOutageTests(t, []string{"10/s"}, func(t *testing.T, limit string, store *link, truth *weir.Limiter) {
		lim := limiterFor(t, limit, weir.WithStore(store))
		store.fault.Store(unreachable)
		for range 300 {
			time.Sleep(200 * time.Millisecond)
			passes(t, lim, "k", 1)
		}
		store.fault.Store(healthy)
		if err := weir.Flush(t.Context(), store); err != nil || used(t, truth, "k") != 1 {
			t.Errorf("%d are in use: %v", used(t, truth, "k"), err)
		}
	})
}

func TestFallbackAppliesAsWellAsWhatIsLeft(t *testing.T) {
	inOutageTests(t, []string{"100/day"}, func(t *testing.T, limit string, store *link, truth *weir.Limiter) {
		lim := limiterFor(t, limit, weir.WithStore(store), weir.WithFallback(weir.MustLimit("30/day")))
		passes(t, lim, "light", 10)
		passes(t, lim, "heavy", 95)
		store.fault.Store(unreachable)
		if light, heavy := passes(t, lim, "light", 100), passes(t, lim, "heavy", 100); light != 30 || heavy != 5 {
			t.Errorf("admitted %d and %d; want 30 and 5", light, heavy)
		}
		store.fault.Store(healthy)
		if time.Sleep(time.Second); used(t, truth, "light") != 40 {
			t.Errorf("the store has %d; want 40", used(t, truth, "light"))
		}
	})
}

func TestRefundsThatFailAreSentAgainOnce(t *testing.T) {
	for _, fault := range []int32{unreachable, losesCall, losesReply} {
		inOutageTests(t, hundredADay, func(t *testing.T, limit string, store *link, truth *weir.Limiter) {
			lim := limiterFor(t, limit, weir.WithStore(store))
			passes(t, lim, "k", 30)
			before, _ := lim.Reserve(t.Context(), "k", 20)
			store.fault.Store(fault)
			during, _ := lim.Reserve(t.Context(), "k", 20)
			err := before.Settle(t.Context(), 5)
			store.fault.Store(healthy)
			time.Sleep(time.Second)
			err = errors.Join(err, during.Settle(t.Context(), 15)) // after its charge has been sent
			time.Sleep(time.Second)
			if got := used(t, truth, "k"); got != 50 && (got != 55 || limit != "100/day sliding-log") || err != nil {
				t.Errorf("fault %d: the store has %d; want 50: %v", fault, got, err)
			}
		})
	}
}

func TestSlotsReleasedInAnOutageAreFreeSoonAfter(t *testing.T) {
	for _, fault := range []int32{unreachable, silent, losesCall} {
		inOutageTests(t, []string{"1000 concurrent"}, func(t *testing.T, limit string, store *link, truth *weir.Limiter) {
			lim := limiterFor(t, limit, weir.WithStore(store))
			var wg sync.WaitGroup
			var holds []*weir.Hold
			for range 1000 {
				hold, _ := lim.Reserve(t.Context(), "k", 1)
				holds = append(holds, hold)
			}
			store.fault.Store(fault)
			for _, hold := range holds {
				wg.Go(func() { _ = hold.Release(t.Context()) })
			}
			wg.Wait()
			if got := remaining(t, lim, "k"); got != 1000 {
				t.Errorf("fault %d: in the outage, %d are free", fault, got)
			}
			time.Sleep(300 * time.Millisecond)
			store.fault.Store(healthy)
			if time.Sleep(time.Second); used(t, truth, "k") != 0 {
				t.Errorf("fault %d: %d slots are still taken", fault, used(t, truth, "k"))
			}
		})
	}
}

func TestPauseInAnOutageReachesTheStore(t *testing.T) {
	inOutageTests(t, []string{"5/hour"}, func(t *testing.T, limit string, store *link, truth *weir.Limiter) {
		lim := limiterFor(t, limit, weir.WithStore(store))
		store.fault.Store(unreachable)
		paused, reset := lim.Pause(t.Context(), "k", time.Minute), lim.Reset(t.Context(), "k")
		if paused != nil || reset == nil || passes(t, lim, "k", 1) != 0 {
			t.Errorf("want the pause to hold, and the reset to fail and do nothing: %v, %v", paused, reset)
		}
		store.fault.Store(healthy)
		time.Sleep(10 * time.Second)
		if d, _ := truth.Peek(t.Context(), "k"); d.RetryAfter != 50*time.Second {
			t.Errorf("the store answers %+v", d)
		}
	})
}

var outageKeys = flag.Int("outage-keys", 100_000, "how many keys TestOutageStaysWithinTheMemoryCap sends")

func TestOutageStaysWithinTheMemoryCap(t *testing.T) {
	maxMemory, before := int64(*outageKeys)*32, heapInUse()
	for _, limit := range []string{"100/day", "1/hour"} {
		for range 100 { // until the last round's store has stopped, and has been collected
			if heapInUse() < before+maxMemory/20 {
				break
			}
			time.Sleep(20 * time.Millisecond)
		}
		store, local := newLink(), weir.NewMemoryStore(weir.WithMaxMemory(maxMemory))
		store.fault.Store(unreachable)
		lim, admitted := limiterFor(t, limit, weir.WithStore(store), weir.WithLocalStore(local)), 0
		for i := range *outageKeys {
			admitted += passes(t, lim, strconv.Itoa(i), 1)
		}
		grown, stats := heapInUse()-before, weir.StatsOf(store)
		t.Logf("%s: the heap grew by %d under a cap of %d; %+v", limit, grown, maxMemory, stats)
		if grown > maxMemory || stats.Dropped == 0 || stats.Owed+stats.Dropped != int64(admitted) {
			t.Errorf("want it within the cap, and each of the %d admissions owed or dropped", admitted)
		}
		store.fault.Store(healthy)
		if err := weir.Flush(t.Context(), store); err != nil {
			t.Error(err)
		}
	}
}

// The store is back a moment before it has the outage's charges.
func TestRecoveryDoesNotAdmitWhatTheOutageUsed(t *testing.T) {
	inOutageTests(t, hundredADay, func(t *testing.T, limit string, store *link, _ *weir.Limiter) {
		lim := limiterFor(t, limit, weir.WithStore(store))
		for key, inOutage := range map[string]int{"all": 10, "some": 4} {
			passes(t, lim, key, 90)
			store.fault.Store(unreachable)
			passes(t, lim, key, inOutage)
			store.fault.Store(healthy)
			if got := passes(t, lim, key, 100); got != 10-inOutage {
				t.Errorf("admitted 90, then %d in the outage, and then %d", inOutage, got)
			}
		}
	})
}

func TestRecoveryKeepsAPauseOfTheOutage(t *testing.T) {
	inOutageTests(t, hundredADay[:1], func(t *testing.T, limit string, store *link, _ *weir.Limiter) {
		lim := limiterFor(t, limit, weir.WithStore(store))
		store.fault.Store(unreachable)
		if err := lim.Pause(t.Context(), "k", time.Minute); err != nil {
			t.Fatal(err)
		}
		store.fault.Store(healthy)
		if got := passes(t, lim, "k", 10); got != 0 {
			t.Errorf("admitted %d of a paused key", got)
		}
	})
}
