package weirhttp

import (
	"context"
	"fmt"
	"math"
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
}

// VerdictFrom returns the verdict in a request's context: under nested middleware,
// the innermost's. It reports false if there is none.
func VerdictFrom(ctx context.Context) (Verdict, bool) {
	if c := contextOf(ctx); c != nil {
		return c.verdict, true
	}
	return Verdict{}, false
}

// fill copies what a handler may keep, since a policy's verdict is reused.
func (v *Verdict) fill(from *policy.Verdict, tightest *policy.Standing) {
	v.Allowed, v.Name, v.RetryAfter = from.Allowed, from.RefusedBy, from.RetryAfter
	v.Delay, v.Never = from.Delay, from.Never
	if tightest != nil {
		v.Name, v.Limit = tightest.Rule, tightest.Limit.Capacity()
		v.Remaining, v.ResetAfter = tightest.Remaining, tightest.ResetAfter
	} else if v.Allowed {
		v.Remaining = math.MaxInt64
	}
}

// requestContext is context.WithValue without an allocation of its own.
type requestContext struct {
	context.Context
	policy  *policy.Policy
	verdict Verdict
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
