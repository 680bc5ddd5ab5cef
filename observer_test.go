package weir_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
)

func TestObserverHearsOfEachDecisionOnce(t *testing.T) {
	limits := []string{"2/min", "2/min fixed-window", "2/min sliding-log"}
	inOutageTests(t, limits, func(t *testing.T, limit string, store *link, _ *weir.Limiter) {
		for _, opts := range [][]weir.Option{nil, {weir.WithStore(store)}} {
			var heard []string
			observer := weir.WithObserver(func(name string, fits bool, err error) {
				heard = append(heard, fmt.Sprintf("%s %t %t", name, fits, err != nil))
			})
			expect := func(call, want string) {
				t.Helper()
				if got := strings.Join(heard, ", "); got != want {
					t.Errorf("%s: heard %q, want %q", call, got, want)
				}
				heard = nil
			}
			ctx, lim := t.Context(), limiterFor(t, limit, append(opts, observer)...)
			passes(t, lim, "k", 3)
			expect("Allow", "test true false, test true false, test false false")
			_, _ = lim.Peek(ctx, "k")
			expect("Peek", "")
			_, _ = weir.AllowAll(ctx, namedLimiter(t, "roomy", "9/s", observer).Check("k", 1), lim.Check("k", 1))
			expect("AllowAll", "test false false")
			_, _ = lim.AllowN(ctx, "k", -1)
			expect("a negative cost", "test false true")
			short, cancel := context.WithTimeout(ctx, time.Second)
			_ = lim.Wait(short, "k")
			cancel()
			expect("a wait with too little time", "test false false")
			_ = lim.Wait(ctx, "k")
			expect("Wait", "test true false")
			_ = weir.WaitAll(ctx, lim.Check("k", 2))
			expect("WaitAll", "test true false")
		}
	})
}
