package weir_test

import (
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
)

// expectGrants takes pairs of what to ask for and what should be granted.
func expectGrants(t *testing.T, lim *weir.Limiter, pairs ...int64) (last weir.Decision) {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		n, want := pairs[i], pairs[i+1]
		got, d, err := lim.AllowUpTo(t.Context(), "k", n)
		if got != want || err != nil || d.Allowed != (want > 0 || n == 0) || d.Allowed != (d.RetryAfter == 0) {
			t.Errorf("call %d, up to %d: got %d, %+v, %v; want %d", i/2+1, n, got, d, err, want)
		}
		last = d
	}
	return last
}

func TestAllowUpToTakesWhatFits(t *testing.T) {
	modes := map[string][]weir.Option{
		"exact": nil, "lease": {weir.WithLease()}, "periodic": {weir.WithPeriodicSync(100 * time.Millisecond)},
	}
	for name, opts := range modes {
		t.Run(name, func(t *testing.T) {
			inOutageTests(t, limitsUnder[name], func(t *testing.T, limit string, store *link, truth *weir.Limiter) {
				for _, lim := range []*weir.Limiter{
					limiterFor(t, limit), limiterFor(t, limit, append(opts, weir.WithStore(store))...),
				} {
					if d := expectGrants(t, lim, 0, 0, 1, 1, 59, 59); d.Remaining != 40 {
						t.Errorf("%d remain, want 40", d.Remaining)
					}
					expectGrants(t, lim, math.MaxInt64, 40, 5, 0)
				}
				time.Sleep(time.Second)
				if got := used(t, truth, "k"); got != 100 {
					t.Errorf("the store has %d, want 100", got)
				}
			})
		})
	}
}

var limitsUnder = map[string][]string{
	"exact":    hundredADay,
	"lease":    {"100/day burst 100", "100/day fixed-window", "100/day"},
	"periodic": {"100/day burst 100", "100/day fixed-window", "100/day sliding-window", "100/day"},
}

func TestAllowUpToUnderOddLimits(t *testing.T) {
	expectGrants(t, limiterFor(t, "unlimited"), math.MaxInt64, math.MaxInt64)
	expectGrants(t, limiterFor(t, "10/day queue 9"), 50, 10, 1, 0)
	expectGrants(t, limiterFor(t, "10/day queue 9"), 3, 3, 3, 0) // as with AllowN, the queue has to be empty
	for limit, want := range map[string]error{"blocked": weir.ErrBlocked, "5 concurrent": weir.ErrNeedsHold} {
		if n, _, err := limiterFor(t, limit).AllowUpTo(t.Context(), "k", 3); n != 0 || !errors.Is(err, want) {
			t.Errorf("%s: got %d, %v", limit, n, err)
		}
	}
	if n, _, err := limiterFor(t, "5/s").AllowUpTo(t.Context(), "k", -1); n != 0 || !errors.Is(err, weir.ErrInvalid) {
		t.Errorf("a negative n: got %d, %v", n, err)
	}
}

func TestAllowUpToGrantsWhatIsOutOnItsOwnLease(t *testing.T) {
	for _, fault := range []int32{healthy, unreachable} {
		inOutageTests(t, limitsUnder["lease"], func(t *testing.T, limit string, store *link, truth *weir.Limiter) {
			big := weir.MustLimit("100" + limit) // 100,100
			if big.Algorithm() == weir.AlgoTokenBucket {
				big = weir.MustLimit("100/day burst 100100")
			}
			lim := limiterFor(t, big.String(), weir.WithStore(store), weir.WithLease())
			passes(t, lim, "k", 100)
			synctest.Wait()
			if used(t, truth.With(big), "k") <= 100 {
				t.Fatal("nothing is on lease")
			}
			store.fault.Store(fault)
			expectGrants(t, lim, 99_999, 99_999, 50, 1, 50, 0)
			if n := passes(t, lim, "k", 5); n != 0 {
				t.Errorf("%d more passed", n)
			}
		})
	}
}

func TestAllowUpToInAnOutage(t *testing.T) {
	fallback := func(limit string) weir.Option { return weir.WithFallback(weir.MustLimit(limit)) }
	for name, c := range map[string]struct {
		option weir.Option
		grants []int64 // with 70 left
	}{
		"local":             {weir.OnStoreError(weir.FailLocal), []int64{50, 50, 50, 20, 1, 0}},
		"allow":             {weir.OnStoreError(weir.FailAllow), []int64{90, 90, math.MaxInt64, 100}},
		"small fallback":    {fallback("10/hour"), []int64{4, 4, 50, 6, 1, 0}},
		"middling fallback": {fallback("80/hour"), []int64{50, 50, 50, 20, 1, 0}},
		"large fallback":    {fallback("150/hour"), []int64{90, 90, 90, 60, 1, 0}},
		"deny":              {weir.OnStoreError(weir.FailDeny), nil},
	} {
		for mode, sync := range map[string][]weir.Option{"exact": nil, "periodic": {weir.WithPeriodicSync(time.Second)}} {
			t.Run(name+" "+mode, func(t *testing.T) {
				inOutageTests(t, limitsUnder[mode], func(t *testing.T, limit string, store *link, truth *weir.Limiter) {
					lim := limiterFor(t, limit, append(sync, weir.WithStore(store), c.option)...)
					expectGrants(t, lim, 30, 30)
					store.fault.Store(unreachable)
					time.Sleep(5 * time.Second)
					expectGrants(t, lim, c.grants...)
					if c.grants == nil {
						if n, _, err := lim.AllowUpTo(t.Context(), "k", 5); n != 0 || !errors.Is(err, weir.ErrStoreUnavailable) {
							t.Errorf("got %d, %v", n, err)
						}
					}
					want := int64(30)
					for i := 1; i < len(c.grants); i += 2 {
						want += c.grants[i]
					}
					store.fault.Store(healthy)
					time.Sleep(5 * time.Second)
					if got := used(t, truth, "k"); got < min(want, 100) || got > want {
						t.Errorf("the store has %d after %d were granted", got, want)
					}
				})
			})
		}
	}
}
