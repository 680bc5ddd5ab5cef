package weir_test

import (
	"math/rand/v2"
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
)

var fivePerWhile = []string{"5/hour", "5/hour fixed-window", "5/hour sliding-window", "5/hour sliding-log", "5/day", "5 concurrent"}

func heapInUse() int64 {
	runtime.GC()
	runtime.GC() // which frees what a sync.Pool has kept
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func flood(tb testing.TB, lim *weir.Limiter, prefix string, keys int) (admitted int) {
	for i := range keys {
		admitted += passes(tb, lim, prefix+strconv.Itoa(i), 1)
	}
	return admitted
}

func TestExpiredKeysLeaveNoMemoryBehind(t *testing.T) {
	for limit, keys := range map[string]int{"1M/10s fixed-window": 200_000, "1/10s": 50_000, "1M/10s sliding-log": 50_000, "1M concurrent": 50_000} {
		synctest.Test(t, func(t *testing.T) {
			store := weir.NewMemoryStore()
			lim, before := limiterFor(t, limit, weir.WithStore(store)), heapInUse()
			flood(t, lim, "", keys)
			if stats, perKey := store.Stats(), (heapInUse()-before)/int64(keys); stats.Keys != int64(keys) || perKey > 160 {
				t.Errorf("%s: %+v, %d heap bytes a key", limit, stats, perKey)
			}
			time.Sleep(30 * time.Second)
			store.Sweep()
			if stats, grown := store.Stats(), heapInUse()-before; stats != (weir.MemoryStats{}) || grown > 512<<10 {
				t.Errorf("%s: after the sweep: %+v, and %d more heap bytes than at the start", limit, stats, grown)
			}
			runtime.KeepAlive(lim)
		})
	}
}

func TestTrafficOnOneKeySweepsAllOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := weir.NewMemoryStore()
		lim := limiterFor(t, "5/s", weir.WithStore(store))
		flood(t, lim, "", 10_000)
		for range 600 {
			time.Sleep(100 * time.Millisecond)
			passes(t, lim, "busy", 1)
		}
		if stats := store.Stats(); stats.Keys > 1 {
			t.Errorf("after a minute: %+v", stats)
		}
	})
}

func TestFloodDoesNotClearAnOffender(t *testing.T) {
	const maxMemory = 64 << 10
	for _, limit := range fivePerWhile {
		synctest.Test(t, func(t *testing.T) {
			store := weir.NewMemoryStore(weir.WithMaxMemory(maxMemory))
			lim := limiterFor(t, limit, weir.WithStore(store))
			passes(t, lim, "offender", 5)
			passes(t, lim, "heavy", 4)
			if err := lim.Pause(t.Context(), "paused", time.Hour); err != nil {
				t.Fatal(err)
			}
			for round := range 100 {
				if got := flood(t, lim, strconv.Itoa(round)+"-", 100); got != 100 {
					t.Fatalf("%s: %d of 100 new keys passed", limit, got)
				}
				if stats := store.Stats(); stats.Bytes > maxMemory || passes(t, lim, "offender", 1)+passes(t, lim, "paused", 1) > 0 {
					t.Fatalf("%s, round %d: the cap or a refusal gave way: %+v", limit, round, stats)
				}
			}
			if stats, left := store.Stats(), passes(t, lim, "heavy", 5); stats.Evictions < 8000 || stats.Overflows > 0 || left != 1 {
				t.Errorf("%s: %+v; the heavy key had %d left, want 1", limit, stats, left)
			}
		})
	}
}

func TestExpiredStateGoesBeforeLiveState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := weir.NewMemoryStore(weir.WithMaxMemory(40 << 10))
		lim := limiterFor(t, "5/s", weir.WithStore(store))
		for round := range 50 {
			flood(t, lim, strconv.Itoa(round)+"-", 800)
			time.Sleep(time.Second)
		}
		if stats := store.Stats(); stats.Evictions+stats.Overflows > 0 {
			t.Errorf("%+v", stats)
		}
	})
}

func TestFullRuleSharesOneBudgetAndLeavesOthersTheirShare(t *testing.T) {
	for _, limit := range []string{"1/hour", "1/hour fixed-window", "1/hour sliding-log", "1 concurrent"} {
		synctest.Test(t, func(t *testing.T) {
			const maxMemory = 80 << 10
			store := weir.NewMemoryStore(weir.WithMaxMemory(maxMemory))
			flooded := namedLimiter(t, "flooded", limit, weir.WithStore(store))
			other := namedLimiter(t, "other", "1/hour", weir.WithStore(store))
			admitted := flood(t, flooded, "", 10_000)
			stats := store.Stats()
			if int64(admitted) != stats.Keys || stats.Overflows != int64(10_000-admitted+1) || stats.Evictions > 0 {
				t.Errorf("%s: %d admitted; %+v", limit, admitted, stats)
			}
			if got := flood(t, other, "", 1000); got != 1000 || store.Stats().Bytes > maxMemory {
				t.Errorf("%s: %d of the other rule's 1000 keys passed; %+v", limit, got, store.Stats())
			}
			if again := flood(t, flooded, "", 10_000); again != 0 {
				t.Errorf("%s: %d keys passed a second time", limit, again)
			}
		})
	}
}

func TestLargestRuleIsEvictedFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := weir.NewMemoryStore(weir.WithMaxMemory(1 << 20))
		large := namedLimiter(t, "large", "2/hour", weir.WithStore(store))
		small := namedLimiter(t, "small", "1000/hour fixed-window", weir.WithStore(store))
		flood(t, small, "", 2000)
		flood(t, large, "", 100_000)
		for i := range 2000 {
			if d, _ := small.Peek(t.Context(), strconv.Itoa(i)); d.Remaining != 999 {
				t.Fatalf("key %d of the small rule was evicted: %+v", i, store.Stats())
			}
		}
	})
}

func TestOneHugeLogStaysWithinTheCapAndItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const maxMemory = 64 << 10
		store := weir.NewMemoryStore(weir.WithMaxMemory(maxMemory))
		lim, admitted := limiterFor(t, "20k/hour sliding-log", weir.WithStore(store)), 0
		for range 30_000 {
			admitted += passes(t, lim, "k", 1)
			time.Sleep(time.Millisecond)
		}
		if stats := store.Stats(); admitted != 20_000 || stats.Bytes > maxMemory {
			t.Errorf("%d admitted; %+v", admitted, stats)
		}
	})
}

func TestCapHoldsUnderMixedTraffic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const maxMemory = 128 << 10
		store, random := weir.NewMemoryStore(weir.WithMaxMemory(maxMemory)), rand.New(rand.NewPCG(3, 0))
		var limiters []*weir.Limiter
		for _, limit := range []string{"5/min", "2/10s fixed-window", "50/10s sliding-log", "3 concurrent", "9/s sliding-window"} {
			limiters = append(limiters, namedLimiter(t, limit, limit, weir.WithStore(store)))
		}
		for i := range 100_000 {
			var b weir.Batch
			key := strconv.Itoa(random.IntN(1 << random.IntN(16)))
			for _, j := range random.Perm(len(limiters))[:1+i/10_000%3] {
				b.Add(weir.Check{Limiter: limiters[(j*(i/30_000)+j)%5], Key: key + strconv.Itoa(j), Cost: 1, BlockFor: time.Second})
			}
			_ = b.Take(t.Context()) // a concurrency slot may find no room
			if random.IntN(3) == 0 {
				_ = b.Cancel(t.Context())
			}
			time.Sleep(time.Duration(random.IntN(1000)) * time.Microsecond)
			if stats := store.Stats(); stats.Bytes > maxMemory {
				t.Fatalf("step %d: %+v", i, stats)
			}
		}
		time.Sleep(time.Hour)
		if store.Sweep(); store.Stats().Bytes != 0 || store.Stats().Evictions == 0 {
			t.Errorf("at rest: %+v", store.Stats())
		}
	})
}
