package weir_test

import (
	"testing"

	"github.com/weir/weir"
)

func limiterFor(tb testing.TB, limit string, opts ...weir.Option) *weir.Limiter {
	tb.Helper()
	return namedLimiter(tb, "test", limit, opts...)
}

func namedLimiter(tb testing.TB, name, limit string, opts ...weir.Option) *weir.Limiter {
	tb.Helper()
	lim, err := weir.New(name, weir.MustLimit(limit), opts...)
	if err != nil {
		tb.Fatal(err)
	}
	return lim
}

// passes sends n requests, holding any slots, and returns how many were admitted.
func passes(tb testing.TB, lim *weir.Limiter, key string, n int) (admitted int) {
	tb.Helper()
	for range n {
		var d weir.Decision
		var err error
		if lim.Limit().Algorithm() == weir.AlgoConcurrent {
			var b weir.Batch
			b.Add(lim.Check(key, 1))
			err = b.Take(tb.Context())
			d.Allowed = b.Allowed()
		} else {
			d, err = lim.Allow(tb.Context(), key)
		}
		if err != nil {
			tb.Fatal(err)
		}
		if d.Allowed {
			admitted++
		}
	}
	return admitted
}
