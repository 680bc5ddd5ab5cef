package weirhttp

import (
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

// A Verdict is what the middleware decided about a request.
type Verdict struct {
	// Decision has the numbers that the X-RateLimit-* headers show. If they show
	// none, Limit is 0, and an admitted request's Remaining is math.MaxInt64.
	weir.Decision
	// Delay is how long the request was held.
	Delay time.Duration
	// Never is [weir.ErrBlocked] or [weir.ErrCostTooHigh], to errors.Is, if the
	// request is refused and no wait will help.
	Never error
	// Degraded names the degrade rules that the request did not fit.
	Degraded []string
	// Upstream is the URL that the policy's upstreams choose for the request, or "".
	Upstream string
}

// VerdictFrom returns the verdict in a request's context: under nested middleware,
// the innermost's. It reports false if there is none.
func VerdictFrom(ctx context.Context) (Verdict, bool) {
	if c := contextOf(ctx); c != nil {
		return c.verdict.whole(), true
	}
	return Verdict{}, false
}

// SetCost reports a request's true cost, which replaces the estimate when the handler
// returns: for the rules that have settle or, if none has, for every rate rule. Under
// nested middleware it goes to the innermost. It reports false, and does nothing,
// if cost is negative or ctx is not that of a limited request.
func SetCost(ctx context.Context, cost int64) bool {
	c := contextOf(ctx)
	if c == nil || cost < 0 {
		return false
	}
	c.cost.Store(uint64(cost) + 1)
	return true
}

// keptVerdict is a [Verdict] as every request carries it, with the rare parts set aside.
type keptVerdict struct {
	weir.Decision
	delay time.Duration
	never error
	route *route // nil unless there is an upstream or a degraded rule
}

type route struct {
	upstream string
	degraded []string
}

// fill copies what a handler may keep, since a policy's verdict is reused.
func (v *keptVerdict) fill(from *policy.Verdict, tightest *policy.Standing) {
	v.Allowed, v.Name, v.RetryAfter = from.Allowed, from.RefusedBy, from.RetryAfter
	v.delay, v.never = from.Delay, from.Never
	if tightest != nil {
		v.Name, v.Limit = tightest.Rule, tightest.Limit.Capacity()
		v.Remaining, v.ResetAfter = tightest.Remaining, tightest.ResetAfter
	} else if v.Allowed {
		v.Remaining = math.MaxInt64
	}
	if from.Upstream != "" {
		v.route = &route{upstream: from.Upstream}
	}
}

func (v *keptVerdict) whole() Verdict {
	whole := Verdict{Decision: v.Decision, Delay: v.delay, Never: v.never}
	if v.route != nil {
		whole.Upstream, whole.Degraded = v.route.upstream, v.route.degraded
	}
	return whole
}

// requestContext is context.WithValue without an allocation of its own.
type requestContext struct {
	context.Context
	gate    *gate
	verdict keptVerdict
	cost    atomic.Uint64 // what SetCost reported, plus 1
}

type contextKey struct{}

func contextOf(ctx context.Context) *requestContext {
	c, _ := ctx.Value(contextKey{}).(*requestContext)
	return c
}

func (c *requestContext) Value(key any) any {
	if key == (contextKey{}) {
		return c
	}
	return c.Context.Value(key)
}

func (c *requestContext) String() string { return fmt.Sprintf("%v.WithVerdict", c.Context) }
