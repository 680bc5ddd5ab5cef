package weir_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
)

func TestBadInputIsNamedAndChargesNothing(t *testing.T) {
	ctx, lim := t.Context(), limiterFor(t, "3/hour")
	failure := func(d weir.Decision, err error) error {
		if d.Allowed {
			return nil
		}
		return err
	}
	_, noName := weir.New("", weir.MustLimit("1/s"))
	_, longName := weir.New(strings.Repeat("x", weir.MaxNameLength+1), weir.MustLimit("1/s"))
	_, noLimit := weir.New("x", weir.Limit{})
	for want, err := range map[string]error{
		"give the limiter a name": noName,
		`"x": it is not set`:      noLimit,
		`"test": it is not set`:   failure(lim.With(weir.Limit{}).Allow(ctx, "k")),
		"name of 257 bytes":       longName,
		"0 to 100 years":          lim.Pause(ctx, "k", weir.MaxPause+1),
		"cost of -5":              failure(lim.AllowN(ctx, "k", -5)),
		"cost of -1":              failure(weir.AllowAll(ctx, lim.Check("k", 2), lim.Check("k", -1))),
		"4097 bytes":              failure(weir.AllowAll(ctx, lim.Check("k", 1), lim.Check(strings.Repeat("x", 4097), 1))),
		"no Limiter":              failure(weir.AllowAll(ctx, lim.Check("k", 1), weir.Check{})),
		"two limits":              failure(weir.AllowAll(ctx, lim.Check("k", 1), lim.With(weir.MustLimit("1/s")).Check("k", 1))),
		"the most is":             failure(lim.Charge(ctx, "k", weir.MaxCost+1)),
		"needs Reserve":           failure(limiterFor(t, "1 concurrent").Allow(ctx, "k")),
		"Acquire":                 limiterFor(t, "1 concurrent").Wait(ctx, "k"),
		"pause of -1s":            lim.Pause(ctx, "k", -time.Second),
	} {
		if !errors.Is(err, weir.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want ErrInvalid with %q", err, want)
		}
	}
	if got := passes(t, lim, "k", 5); got != 3 {
		t.Errorf("%d passed afterwards; want 3", got)
	}
}

func TestChecksOfOneCountAddUp(t *testing.T) {
	ctx, lim := t.Context(), limiterFor(t, "5/hour")
	if d, err := weir.AllowAll(ctx, lim.Check("k", 2), lim.Check("k", 2)); err != nil || !d.Allowed || d.Remaining != 1 {
		t.Errorf("2+2 of 5: %+v, %v", d, err)
	}
	if d, err := weir.AllowAll(ctx, lim.Check("k", 1), lim.Check("k", 1)); err != nil || d.Allowed || d.Remaining != 1 {
		t.Errorf("1+1 of 1: %+v, %v", d, err)
	}
	if _, err := weir.AllowAll(ctx, lim.Check("j", 3), lim.Check("j", 3)); !errors.Is(err, weir.ErrCostTooHigh) {
		t.Errorf("3+3 of 5: %v", err)
	}
}

// Plain requests take short cuts on the memory store, and none on any other.
func TestShortCutsAgreeWithTheFullPath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var quick, full []*weir.Limiter
		remote := weir.WithStore(newLink())
		for _, limit := range []string{"7/s burst 9", "20/3s fixed-window", "11/2s sliding-window", "9/s sliding-log", "3/700ms"} {
			quick, full = append(quick, namedLimiter(t, limit, limit)), append(full, namedLimiter(t, limit, limit, remote))
		}
		random := rand.New(rand.NewPCG(7, 0))
		for i := range 20_000 {
			var a, b []weir.Check
			for _, j := range random.Perm(len(quick))[:1+random.IntN(3)] {
				key, cost := strconv.Itoa(random.IntN(2)), 1+random.Int64N(3)
				a, b = append(a, quick[j].Check(key, cost)), append(b, full[j].Check(key, cost))
			}
			same := func(what string, ask func(checks []weir.Check) any) {
				if got, want := ask(a), ask(b); !reflect.DeepEqual(got, want) {
					t.Fatalf("step %d, %s: got %+v; want %+v", i, what, got, want)
				}
			}
			same("AllowAll", func(checks []weir.Check) any { return fmt.Sprint(weir.AllowAll(t.Context(), checks...)) })
			same("AllowN", func(checks []weir.Check) any {
				return fmt.Sprint(checks[0].Limiter.AllowN(t.Context(), "alone", checks[0].Cost))
			})
			var held []*weir.Batch
			same("Take", func(checks []weir.Check) any {
				batch := new(weir.Batch)
				for _, c := range checks {
					batch.Add(c)
				}
				results := []any{batch.Take(t.Context())}
				for j := range checks {
					results = append(results, batch.Result(j))
				}
				held = append(held, batch)
				return results
			})
			time.Sleep(time.Duration(random.IntN(300_000)) * time.Microsecond)
			if cost := random.Int64N(60); cost < 12 {
				for _, batch := range held {
					batch.SetCost(0, cost)
					_ = batch.Settle(t.Context())
				}
			}
		}
	})
}

func TestAllowAllIsAtomicAcrossMemoryStores(t *testing.T) {
	for _, limit := range []string{"1000/400days", "1000/400days sliding-log"} {
		limiters := []*weir.Limiter{namedLimiter(t, "a", limit), namedLimiter(t, "b", limit), namedLimiter(t, "c", limit)}
		var admitted atomic.Int64
		var wg sync.WaitGroup
		for g := range 64 {
			wg.Go(func() {
				for i := range 50 {
					at := func(n int) weir.Check { return limiters[(g+i+n)%3].Check("k", 1) }
					if d, _ := weir.AllowAll(t.Context(), at(2), at(0), at(1)); d.Allowed {
						admitted.Add(1)
					}
				}
			})
		}
		if wg.Wait(); admitted.Load() != 1000 {
			t.Errorf("%s: %d admitted", limit, admitted.Load())
		}
	}
}

// foreignStore hides that a store is a MemoryStore.
type foreignStore struct{ weir.Store }

func TestRefusalInOnePlaceUndoesTheOthers(t *testing.T) {
	for _, limit := range fivePerWhile {
		synctest.Test(t, func(t *testing.T) {
			wide := namedLimiter(t, "wide", limit, weir.WithStore(&foreignStore{weir.NewMemoryStore()}))
			narrow := namedLimiter(t, "narrow", "1/hour")
			for i := range 10 {
				checks := []weir.Check{wide.Check("k", 1), narrow.Check("k", 1)}
				h, err := weir.ReserveAll(t.Context(), checks[i%2], checks[1-i%2])
				if err != nil || h.Allowed != (i == 0) || h.Name != "narrow" {
					t.Fatalf("%s, request %d: %+v, %v", limit, i, h.Decision, err)
				}
			}
			if got := passes(t, wide, "k", 10); got != 4 {
				t.Errorf("%s: %d left; want 4", limit, got)
			}
		})
	}
}

func TestHoldIsSettledOnce(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	lim := limiterFor(t, "100/400days")
	h, _ := lim.Reserve(ctx, "k", 50)
	cancel()
	if err := h.Settle(ctx, -1); !errors.Is(err, weir.ErrInvalid) {
		t.Errorf("a negative true cost: %v", err)
	}
	if err := errors.Join(h.Settle(ctx, 30), h.Settle(ctx, 10), h.Cancel(ctx)); err != nil {
		t.Fatal(err)
	}
	if d, _ := lim.Peek(t.Context(), "k"); d.Remaining != 70 {
		t.Errorf("%d remain; want 70", d.Remaining)
	}
}

func TestDecisionsDoNotAllocate(t *testing.T) {
	ctx := t.Context()
	for _, limit := range []string{"1M/s", "1/hour", "1M/s queue 5", "1M/s fixed-window", "1M/s sliding-window", "1/hour sliding-log", "1M/day"} {
		a, b := limiterFor(t, limit), limiterFor(t, "1M/s")
		var batch weir.Batch
		allocs := testing.AllocsPerRun(1000, func() {
			// The others go through a sync.Pool, which the race detector empties at random.
			if a.Limit().Algorithm() != weir.AlgoLeakyBucket {
				_, _ = a.Allow(ctx, "k")
			}
			if a.Limit().Algorithm() != weir.AlgoLeakyBucket && a.Limit().Algorithm() != weir.AlgoSlidingLog {
				_, _ = weir.AllowAll(ctx, a.Check("k", 1), b.Check("k", 1))
			}
			batch.Reset()
			batch.Add(a.Check("k", 1))
			_ = batch.Take(ctx)
		})
		if allocs > 0 {
			t.Errorf("%s: %v allocations", limit, allocs)
		}
	}
}
