package weir_test

import (
	"errors"
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
)

func TestPastTheirCapOnlyNewRefusalsAreForgotten(t *testing.T) {
	store := newLink()
	weir.CapRefusals(store, 32<<10)
	lim := limiterFor(t, "1/hour", weir.WithStore(store))
	const keys = 5000
	passes(t, lim, "first", 2)
	if first, second := flood(t, lim, "", keys), flood(t, lim, "", keys); first != keys || second != 0 {
		t.Fatalf("%d passed, and then %d", first, second)
	}
	store.fault.Store(unreachable)
	if first, kept := passes(t, lim, "first", 1), keys-flood(t, lim, "", keys); first != 0 || kept < 500 || kept > 32<<10/24 {
		t.Errorf("the first key got %d, and %d refusals were kept", first, kept)
	}
	for i := range 100 {
		key := "paused" + strconv.Itoa(i)
		if err := lim.Pause(t.Context(), key, time.Hour); errors.Is(err, weir.ErrStoreUnavailable) == (passes(t, lim, key, 1) == 0) {
			t.Fatalf("a pause must either hold or fail: %v", err)
		}
	}
}

func TestQuotaUseToWriteBackIsCappedAt64MiB(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newLink()
		lim := limiterFor(t, "100/month", weir.WithStore(store))
		key := func(i int) string { return fmt.Sprintf("%0*d", weir.MaxKeyLength, i) }
		const keys = 64 << 20 / weir.MaxKeyLength
		store.fault.Store(unreachable)
		for i := range keys {
			if passes(t, lim, key(i), 1) != 1 {
				t.Fatalf("key %d was refused", i)
			}
		}
		passes(t, lim, key(0), 2)
		owed := int(weir.StatsOf(store).Owed)
		store.fault.Store(healthy)
		time.Sleep(time.Second)
		if first, last, past := used(t, lim, key(0)), used(t, lim, key(owed-1)), used(t, lim, key(owed)); owed < keys*9/10 || owed == keys || first != 3 || last != 1 || past != 0 {
			t.Errorf("%d keys owed; written back: %d for the first, %d for the last, %d for the next", owed, first, last, past)
		}
	})
}

func TestPast100000LeasesTheStoreDecides(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes, links := leasingNodes(t, 1, "1000/day", 0)
		lim, store := nodes[0], links[0]
		flood(t, lim, "", 100_000)
		calls := store.calls.Load()
		if got := passes(t, lim, "one more", 1001); got != 1000 || store.calls.Load()-calls != 1001 || weir.StatsOf(store).Leases != 100_000 {
			t.Errorf("%d passed in %d calls; %+v", got, store.calls.Load()-calls, weir.StatsOf(store))
		}
		if time.Sleep(2 * time.Second); weir.StatsOf(store).Leases != 0 {
			t.Errorf("idle leases are kept: %+v", weir.StatsOf(store))
		}
	})
}

func TestPast10000LeasedLimitsTheStoreDecides(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes, links := leasingNodes(t, 1, "1/day", 0)
		for i := 2; i <= 10_001; i++ {
			limit, _ := weir.Daily(int64(i), "")
			if lim := nodes[0].With(limit); i >= 10_000 && passes(t, lim, strconv.Itoa(i), 1) != 1 {
				t.Errorf("limit %d refused", i)
			}
		}
		if stats := weir.StatsOf(links[0]); stats.Leases != 1 {
			t.Errorf("of the last limit that fits and the next: %+v", stats)
		}
	})
}
