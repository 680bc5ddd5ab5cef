package weir_test

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
)

func remaining(t *testing.T, lim *weir.Limiter, key string) int64 {
	t.Helper()
	d, err := lim.Peek(t.Context(), key)
	if err != nil {
		t.Fatal(err)
	}
	return d.Remaining
}

func TestFailureModes(t *testing.T) {
	for _, limit := range fivePerWhile {
		synctest.Test(t, func(t *testing.T) {
			store := newLink()
			store.fault.Store(unreachable)
			on := weir.WithStore(store)
			if got := passes(t, namedLimiter(t, "local", limit, on), "k", 20); got != 5 {
				t.Errorf("%s, local: %d passed", limit, got)
			}
			if got := passes(t, namedLimiter(t, "allow", limit, on, weir.OnStoreError(weir.FailAllow)), "k", 20); got != 20 {
				t.Errorf("%s, allow: %d passed", limit, got)
			}
			if got := passes(t, namedLimiter(t, "less", limit, on, weir.WithFallback(weir.MustLimit("2"+limit[1:]))), "k", 20); got != 2 {
				t.Errorf("%s, with a fallback of 2: %d passed", limit, got)
			}
			other, deny := namedLimiter(t, "other", limit, on), namedLimiter(t, "deny", limit, on, weir.OnStoreError(weir.FailDeny))
			if h, err := weir.ReserveAll(t.Context(), other.Check("k", 1), deny.Check("k", 1)); h.Allowed || !errors.Is(err, weir.ErrStoreUnavailable) {
				t.Errorf("%s, deny: %+v, %v", limit, h.Decision, err)
			}
			if got, stats := passes(t, other, "k", 20), weir.StatsOf(store); got != 5 || stats.Fallbacks != 81 {
				t.Errorf("%s: %d passed beside a denial; %+v", limit, got, stats)
			}
		})
	}
}

func TestLocalCountsOutliveTheirLimiters(t *testing.T) {
	store, admitted := newLink(), 0
	store.fault.Store(unreachable)
	for range 4 {
		admitted += passes(t, limiterFor(t, "5/400days", weir.WithStore(store)), "k", 2)
		runtime.GC()
	}
	if admitted != 5 {
		t.Errorf("%d passed in an outage, want 5", admitted)
	}
}

func TestDecisionWaitsNoLongerThanTheTimeoutOrItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := newLink(), newLink()
		a.fault.Store(silent)
		b.fault.Store(silent)
		first, second := namedLimiter(t, "a", "5/hour", weir.WithStore(a)), namedLimiter(t, "b", "5/hour", weir.WithStore(b))
		for _, ctx := range []context.Context{t.Context(), context.Background()} {
			start := time.Now()
			if d, err := weir.AllowAll(ctx, first.Check("k", 1), second.Check("k", 1)); err != nil || !d.Allowed || time.Since(start) != weir.DefaultTimeout {
				t.Errorf("%+v, %v after %v", d, err, time.Since(start))
			}
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if d, err := first.Allow(ctx, "k"); d.Allowed || !errors.Is(err, context.DeadlineExceeded) || remaining(t, first, "k") != 3 {
			t.Errorf("past the caller's deadline: %+v, %v", d, err)
		}
	})
}

func TestKeyLastSeenRefusedStaysRefusedInAnOutage(t *testing.T) {
	for _, limit := range fivePerWhile {
		synctest.Test(t, func(t *testing.T) {
			store := newLink()
			lim := limiterFor(t, limit, weir.WithStore(store))
			passes(t, lim, "offender", 6)
			passes(t, lim, "pardoned", 6)
			if err := limiterFor(t, limit, weir.WithStore(store.shared)).Reset(t.Context(), "pardoned"); err != nil || passes(t, lim, "pardoned", 1) != 1 {
				t.Fatal(err)
			}
			before, _ := lim.Peek(t.Context(), "offender")
			store.fault.Store(unreachable)
			time.Sleep(before.RetryAfter - time.Microsecond)
			if offender, pardoned := passes(t, lim, "offender", 1), passes(t, lim, "pardoned", 1); offender != 0 || pardoned != 1 {
				t.Errorf("%s: the offender got %d and the pardoned key %d", limit, offender, pardoned)
			}
			if time.Sleep(time.Microsecond); passes(t, lim, "offender", 1) != 1 {
				t.Errorf("%s: still refused at its retry time", limit)
			}
		})
	}
}

func TestQuotaUseIsWrittenBackOnce(t *testing.T) {
	for _, mode := range []weir.FailureMode{weir.FailLocal, weir.FailAllow} {
		synctest.Test(t, func(t *testing.T) {
			store := newLink()
			lim := limiterFor(t, "100/month", weir.WithStore(store), weir.OnStoreError(mode))
			truth := limiterFor(t, "100/month", weir.WithStore(store.shared))
			early, _ := lim.Reserve(t.Context(), "k", 10)
			store.fault.Store(losesReply)
			passes(t, lim, "k", 1) // charged by the store, so not owed
			store.fault.Store(unreachable)
			passes(t, lim, "k", 7)
			flood(t, lim, "", 1000)
			during, _ := lim.Reserve(t.Context(), "k", 20)
			if err := errors.Join(during.Settle(t.Context(), 5), early.Settle(t.Context(), 12)); err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Minute)
			store.fault.Store(healthy)
			for _, wait := range []time.Duration{2 * time.Second, time.Hour} {
				time.Sleep(wait)
				if got := remaining(t, truth, "k"); got != 100-12-1-7-5 || weir.StatsOf(store).Owed != 0 {
					t.Errorf("%s: %d remain after %v; %+v", mode, got, wait, weir.StatsOf(store))
				}
			}
			for i := range 1000 {
				if got := remaining(t, truth, strconv.Itoa(i)); got != 99 {
					t.Fatalf("%s: key %d has %d left", mode, i, got)
				}
			}
		})
	}
}

func TestUseOfAPastWindowIsNotWrittenBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newLink()
		lim := limiterFor(t, "100/day", weir.WithStore(store))
		time.Sleep(24*time.Hour - time.Second)
		store.fault.Store(unreachable)
		passes(t, lim, "k", 7)
		time.Sleep(2 * time.Second)
		passes(t, lim, "k", 2)
		store.fault.Store(healthy)
		if err := weir.Flush(t.Context(), store); err != nil || remaining(t, lim, "k") != 98 {
			t.Errorf("%d remain; %v", remaining(t, lim, "k"), err)
		}
	})
}

func TestRefundFromAPastWindowLeavesTodaysUseOwed(t *testing.T) {
	for _, mode := range []weir.FailureMode{weir.FailLocal, weir.FailAllow} {
		synctest.Test(t, func(t *testing.T) {
			store := newLink()
			lim := limiterFor(t, "100/day", weir.WithStore(store), weir.OnStoreError(mode))
			time.Sleep(24*time.Hour - time.Second)
			store.fault.Store(unreachable)
			yesterday, _ := lim.Reserve(t.Context(), "k", 50)
			time.Sleep(2 * time.Second)
			passes(t, lim, "k", 7)
			cancelled := yesterday.Cancel(t.Context())
			store.fault.Store(healthy)
			if err := errors.Join(cancelled, weir.Flush(t.Context(), store)); err != nil || remaining(t, lim, "k") != 93 {
				t.Errorf("%s: %d remain; %v", mode, remaining(t, lim, "k"), err)
			}
		})
	}
}

func TestSlotsGoBackWhereTheyCameFrom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newLink()
		lim := limiterFor(t, "1 concurrent", weir.WithStore(store))
		store.fault.Store(losesReply)
		local, _ := lim.Reserve(t.Context(), "k", 1)
		store.fault.Store(healthy)
		time.Sleep(time.Second)
		shared, _ := lim.Reserve(t.Context(), "k", 1)
		if !local.Allowed || !shared.Allowed {
			t.Fatalf("a slot whose reply was lost was not freed: %+v, %+v", local.Decision, shared.Decision)
		}
		if err := local.Release(t.Context()); err != nil || remaining(t, lim, "k") != 0 {
			t.Errorf("releasing the local slot freed the shared one: %v", err)
		}
		_ = shared.Release(t.Context())
	})
}

func TestPauseAndResetInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newLink()
		store.fault.Store(unreachable)
		lim := limiterFor(t, "5/hour", weir.WithStore(store))
		if err := lim.Pause(t.Context(), "k", time.Minute); err != nil || passes(t, lim, "k", 1) != 0 {
			t.Errorf("the pause did not hold here: %v", err)
		}
		if err := lim.Reset(t.Context(), "k"); !errors.Is(err, weir.ErrStoreUnavailable) {
			t.Errorf("a reset that reached no other process: %v", err)
		}
	})
}

func TestDenyRefusesAKeyThatAFullMemoryStoreCannotKeep(t *testing.T) {
	lim := limiterFor(t, "1/hour", weir.WithStore(weir.NewMemoryStore(weir.WithMaxMemory(4096))), weir.OnStoreError(weir.FailDeny))
	var err error
	for i := 0; i < 1000 && err == nil; i++ {
		_, err = lim.Allow(t.Context(), strconv.Itoa(i))
	}
	if !errors.Is(err, weir.ErrStoreFull) {
		t.Errorf("got %v", err)
	}
}

func TestContradictoryOptionsAreRefused(t *testing.T) {
	for limit, opts := range map[string][]weir.Option{
		"1/s":             {weir.OnStoreError("open")},
		"2/s":             {weir.WithTimeout(0)},
		"1/s sliding-log": {weir.WithLease()},
		"3/s":             {weir.WithFallback(weir.Blocked())},
		"4/s":             {weir.WithFallback(weir.MustLimit("1/s")), weir.OnStoreError(weir.FailDeny)},
		"1 concurrent":    {weir.WithFallback(weir.MustLimit("1/s"))},
	} {
		if _, err := weir.New("x", weir.MustLimit(limit), opts...); !errors.Is(err, weir.ErrInvalid) {
			t.Errorf("%s: %v", limit, err)
		}
	}
}
