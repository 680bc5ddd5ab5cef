package weir_test

import (
	"bytes"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
)

func TestAShorterWindowLeavesTheDailyCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := weir.WithStore(weir.NewMemoryStore())
		daily, minutely := limiterFor(t, "100/day", store), limiterFor(t, "10/min fixed-window", store)
		const keys = 300 // enough that tables grow and are swept while keys have two windows
		var day, minute int
		for range 20 {
			for i := range 12 * keys {
				key := strconv.Itoa(i % keys)
				day += passes(t, daily, key, 1)
				if d, _ := minutely.Allow(t.Context(), key); d.Allowed {
					minute++
				}
			}
			time.Sleep(5 * time.Minute)
		}
		if day != 100*keys || minute != 20*10*keys {
			t.Errorf("each key passed the daily limit %d times and the other %d; want 100 and 200", day/keys, minute/keys)
		}
	})
}

func TestASnapshotKeepsEveryPeriodsCount(t *testing.T) {
	for _, limits := range [][]string{
		{"9/month", "9/day", "9/hour sliding-window", "9/s fixed-window"},
		{"9/day sliding-log", "9/s sliding-log"},
	} {
		synctest.Test(t, func(t *testing.T) {
			store := weir.NewMemoryStore()
			for i, limit := range limits {
				passes(t, limiterFor(t, limit, weir.WithStore(store)), "k", i+1)
			}
			time.Sleep(time.Second / 2)
			var file bytes.Buffer
			if _, err := store.Save(&file); err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Second)
			loaded, err := weir.LoadMemoryStore(&file)
			if err != nil {
				t.Fatal(err)
			}
			for i, limit := range limits[:len(limits)-1] {
				if left := passes(t, limiterFor(t, limit, weir.WithStore(loaded)), "k", 10); left != 8-i {
					t.Errorf("%s: %d left after a restart, want %d", limit, left, 8-i)
				}
			}
		})
	}
}

func TestAFullLogHoldsAShorterPeriodToItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const maxMemory = 64 << 10
		store := weir.NewMemoryStore(weir.WithMaxMemory(maxMemory))
		long := limiterFor(t, "2k/hour sliding-log", weir.WithStore(store))
		short := limiterFor(t, "50/s sliding-log", weir.WithStore(store))
		run := func(lim *weir.Limiter, tries int) (admitted int) {
			for range tries {
				admitted += passes(t, lim, "k", 1)
				time.Sleep(time.Millisecond)
			}
			return admitted
		}
		run(long, 1500)
		if got := run(short, 500); got != 50 {
			t.Errorf("the shorter period admitted %d, want 50", got)
		}
		time.Sleep(time.Second)
		if got, stats := run(long, 1000), store.Stats(); got != 500 || stats.Bytes > maxMemory {
			t.Errorf("the longer period admitted %d more, want 500; %+v", got, stats)
		}
	})
}

func TestManyRulesAtTheCapAdmitEveryNewKey(t *testing.T) {
	for _, c := range []struct {
		rules, keys int
		maxMemory   int64
		limits      []string
	}{
		{50, 15_000, 256 << 10, []string{"5/hour"}},
		{50, 8_000, 128 << 10, fivePerWhile},
		{9, 10_000, 64 << 10, fivePerWhile},
		{400, 5_000, 64 << 10, fivePerWhile},
		{50, 5_000, 4 << 10, fivePerWhile[:3]},
	} {
		synctest.Test(t, func(t *testing.T) {
			store := weir.NewMemoryStore(weir.WithMaxMemory(c.maxMemory))
			var limiters []*weir.Limiter
			for i := range c.rules {
				limiters = append(limiters, namedLimiter(t, strconv.Itoa(i), c.limits[i%len(c.limits)], weir.WithStore(store)))
			}
			admitted := 0
			for i := range c.keys {
				admitted += passes(t, limiters[i%c.rules], strconv.Itoa(i), 1)
			}
			stats := store.Stats()
			if admitted != c.keys || stats.Overflows > 0 || stats.Evictions == 0 || stats.Bytes > c.maxMemory {
				t.Errorf("%+v: %d admitted; %+v", c, admitted, stats)
			}
		})
	}
}

// Allow and a plain Batch each have a short cut, which must not miss a key's other window.
func TestANewDayStartsFromTheShorterWindowsCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := weir.WithStore(weir.NewMemoryStore())
		daily, short := limiterFor(t, "100/day", store), limiterFor(t, "50/7h fixed-window", store)
		for _, key := range []string{"allow", "batch"} {
			passes(t, daily, key, 1)
		}
		time.Sleep(24*time.Hour - time.Millisecond)
		for _, key := range []string{"allow", "batch"} {
			passes(t, short, key, 1)
		}
		time.Sleep(time.Millisecond)
		for _, key := range []string{"allow", "batch"} {
			passes(t, short, key, 19)
		}
		allowed, _ := daily.Allow(t.Context(), "allow")
		batched, _ := weir.AllowAll(t.Context(), daily.Check("batch", 1))
		if allowed.Remaining != 79 || batched.Remaining != 79 {
			t.Errorf("Allow left %d and AllowAll %d, want 79", allowed.Remaining, batched.Remaining)
		}
	})
}
