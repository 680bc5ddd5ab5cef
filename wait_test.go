package weir_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
)

// A crowd is waiters that have joined a line one after another.
type crowd struct {
	start   time.Time
	wg      sync.WaitGroup
	mu      sync.Mutex
	cancels []context.CancelFunc
	errs    []error
	after   []time.Duration
	order   []int
}

func (c *crowd) join(t *testing.T, lim *weir.Limiter, cost int64) {
	ctx, cancel := context.WithCancel(t.Context())
	c.mu.Lock()
	i := len(c.cancels)
	c.cancels, c.errs, c.after = append(c.cancels, cancel), append(c.errs, nil), append(c.after, -1)
	c.mu.Unlock()
	c.wg.Go(func() {
		err := lim.WaitN(ctx, "k", cost)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.errs[i], c.after[i], c.order = err, time.Since(c.start), append(c.order, i)
	})
	synctest.Wait()
}

func TestCancelledWaitersGiveEverythingBack(t *testing.T) {
	for _, limit := range []string{"1/s", "1/s queue 100", "1/s fixed-window", "1/s sliding-log"} {
		for seed := range uint64(5) {
			synctest.Test(t, func(t *testing.T) {
				lim, c := limiterFor(t, limit), crowd{start: time.Now()}
				passes(t, lim, "k", 1)
				for range 100 {
					c.join(t, lim, 1)
				}
				time.Sleep(500 * time.Millisecond)
				for _, i := range rand.New(rand.NewPCG(seed, 0)).Perm(100) {
					if c.cancels[i](); seed%2 == 0 {
						synctest.Wait()
					}
				}
				c.wg.Wait()
				for i, err := range c.errs {
					if !errors.Is(err, context.Canceled) || c.after[i] != 500*time.Millisecond {
						t.Fatalf("%s, seed %d: waiter %d returned %v after %v", limit, seed, i, err, c.after[i])
					}
				}
				early := passes(t, lim, "k", 5)
				time.Sleep(500 * time.Millisecond)
				if then := passes(t, lim, "k", 5); early != 0 || then != 1 {
					t.Errorf("%s, seed %d: %d passed at 0.5 s and %d at 1 s; want 0 and 1", limit, seed, early, then)
				}
			})
		}
	}
}

func TestCancelledWaitersOfMixedCostsGiveEverythingBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lim, c, random := limiterFor(t, "3/s burst 5"), crowd{start: time.Now()}, rand.New(rand.NewPCG(1, 0))
		passes(t, lim, "k", 5)
		for range 50 {
			c.join(t, lim, 1+random.Int64N(5))
		}
		for _, i := range random.Perm(50) {
			c.cancels[i]()
			synctest.Wait()
		}
		time.Sleep(time.Second)
		if got := passes(t, lim, "k", 9); got != 3 {
			t.Errorf("%d passed a second after all had left; want 3", got)
		}
	})
}

func TestWaitersMoveUpAndNeverShareATurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lim, c := limiterFor(t, "1/s"), crowd{start: time.Now()}
		passes(t, lim, "k", 1)
		for range 10 {
			c.join(t, lim, 1)
		}
		for i := range 9 {
			c.cancels[i]()
		}
		synctest.Wait()
		for range 9 {
			c.join(t, lim, 1)
		}
		c.wg.Wait()
		for i := 9; i < 19; i++ {
			if want := time.Duration(i-8) * time.Second; c.errs[i] != nil || c.after[i] != want {
				t.Errorf("waiter %d: %v after %v; want its turn at %v", i, c.errs[i], c.after[i], want)
			}
		}
	})
}

func TestWaitersAreServedInOrderAtTheLimitsPace(t *testing.T) {
	for limit, last := range map[string]time.Duration{
		"10/s burst 1":        19900 * time.Millisecond,
		"10/s queue 500":      19900 * time.Millisecond,
		"1/100ms sliding-log": 19900 * time.Millisecond,
		"1/s fixed-window":    199 * time.Second,
		"1/s sliding-window":  398 * time.Second,
		"1/day":               199 * 24 * time.Hour,
	} {
		synctest.Test(t, func(t *testing.T) {
			lim, c := limiterFor(t, limit), crowd{start: time.Now()}
			for range 200 {
				c.join(t, lim, 1)
			}
			c.wg.Wait()
			if err := errors.Join(c.errs...); err != nil || !slices.IsSorted(c.order) || c.after[199] != last {
				t.Errorf("%s: error %v, last after %v (want %v), order %v", limit, err, c.after[199], last, c.order)
			}
		})
	}
}

func TestWaitFailsAtOnceWhenItCannotSucceed(t *testing.T) {
	for _, limit := range []string{"2/min", "2/min queue 1", "2/min fixed-window", "2/min sliding-window", "2/min sliding-log", "2/day"} {
		synctest.Test(t, func(t *testing.T) {
			lim, start := limiterFor(t, limit), time.Now()
			if err := lim.WaitN(t.Context(), "k", 3); !errors.Is(err, weir.ErrCostTooHigh) {
				t.Errorf("%s: cost 3: %v", limit, err)
			}
			passes(t, lim, "k", 2)
			before, _ := lim.Peek(t.Context(), "k")
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			if err := lim.Wait(ctx, "k"); !errors.Is(err, weir.ErrDeadline) || !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("%s: a short deadline: %v", limit, err)
			}
			if after, _ := lim.Peek(t.Context(), "k"); after != before || time.Since(start) != 0 {
				t.Errorf("%s: after %v the key went from %+v to %+v", limit, time.Since(start), before, after)
			}
		})
	}
}

func TestQueueRefusesWhenFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lim, c := limiterFor(t, "10/s queue 20"), crowd{start: time.Now()}
		for range 25 {
			c.join(t, lim, 1)
		}
		c.wg.Wait()
		for i, err := range c.errs {
			if i <= 20 && (err != nil || c.after[i] != time.Duration(i)*100*time.Millisecond) ||
				i > 20 && (!errors.Is(err, weir.ErrQueueFull) || c.after[i] != 0) {
				t.Errorf("waiter %d: %v after %v", i, err, c.after[i])
			}
		}
	})
}

func TestPauseHoldsBackThoseAlreadyWaiting(t *testing.T) {
	for _, limit := range []string{"1/s", "1/s queue 10", "1/s sliding-log"} {
		synctest.Test(t, func(t *testing.T) {
			lim, c := limiterFor(t, limit), crowd{start: time.Now()}
			passes(t, lim, "k", 1)
			for range 3 {
				c.join(t, lim, 1)
			}
			if err := lim.Pause(t.Context(), "k", time.Minute); err != nil {
				t.Fatal(err)
			}
			c.wg.Wait()
			if want := []time.Duration{60 * time.Second, 61 * time.Second, 62 * time.Second}; !slices.Equal(c.after, want) {
				t.Errorf("%s: went after %v (%v); want %v", limit, c.after, errors.Join(c.errs...), want)
			}
		})
	}
}

func TestLiveHolderKeepsItsSlotAndReleaseWakesAWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lim, start := limiterFor(t, "1 concurrent"), time.Now()
		first, err := lim.Reserve(t.Context(), "k", 1)
		if err != nil || !first.Allowed {
			t.Fatal(first, err)
		}
		const held = 10*time.Minute + 3*time.Second
		time.AfterFunc(held, func() { _ = first.Release(t.Context()) })
		second, err := lim.Acquire(t.Context(), "k", 1)
		if err != nil || !second.Allowed || time.Since(start) != held {
			t.Errorf("got %+v, %v after %v; want the slot after %v", second.Decision, err, time.Since(start), held)
		}
		_ = first.Release(t.Context())
		if d, _ := lim.Peek(t.Context(), "k"); d.Allowed {
			t.Error("a repeated release freed another holder's slot")
		}
	})
}
