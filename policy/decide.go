package policy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir"
)

// ErrBadRequest is wrapped by every error that is the request's fault, which
// over HTTP is 400. Such an error names the attribute but never its value, so
// it is safe to log and to send to the client.
var ErrBadRequest = errors.New("bad request")

func badRequestf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrBadRequest, fmt.Sprintf(format, args...))
}

// Request says how to judge one request. The zero value is the usual way.
type Request struct {
	// Rules, if not empty, are the only rules to consider. Naming a rule waives
	// the parts of its Match for which the request has no attribute.
	Rules []string
	// Peek judges the request and charges nothing.
	Peek bool
	// Force charges the request even if it does not fit.
	Force bool
	// MaxWait, if positive, is the longest Delay that the caller accepts: any bucket
	// may then hold the request that long, or for its rule's MaxDelay if that is
	// shorter. [weir.NoWait] forbids any delay.
	MaxWait time.Duration
}

// Decide judges a request and charges every rule that applies to it, or none.
// A refusal is not an error. With an error, which wraps [ErrBadRequest] or comes
// from src or the store, the verdict is nil and nothing is charged.
// src is not used after Decide returns.
func (p *Policy) Decide(ctx context.Context, src Source, req Request) (*Verdict, error) {
	v := verdicts.Get().(*Verdict)
	v.request.start(src, len(p.attributes))
	err := p.plan(v, &req)
	if err == nil {
		err = v.apply(ctx, &req)
	}
	if err != nil {
		v.Release()
		return nil, err
	}
	if !req.Peek {
		for _, name := range v.Skipped {
			p.byName[name].skips.Add(1)
		}
	}
	return v, nil
}

// plan gives v a check for each rule that applies to its request.
func (p *Policy) plan(v *Verdict, req *Request) error {
	if req.Peek && req.Force {
		return badRequestf("peek charges nothing and force always charges; ask for one of them")
	}
	q := &v.request
	named := len(req.Rules) > 0
	for _, name := range req.Rules {
		r := p.byName[name]
		if r == nil {
			return badRequestf("the policy has no rule named %.64q", name)
		}
		q.candidates = append(q.candidates, r.index)
	}
	if !named {
		p.index.collect(q)
	}
	if len(q.candidates) > 1 {
		slices.Sort(q.candidates)
		q.candidates = slices.Compact(q.candidates)
	}
	for _, i := range q.candidates {
		r := p.rules[i]
		if !r.applies(q, named) {
			continue
		}
		key, ok := p.keyFor(r, q)
		if !ok {
			v.Skipped = append(v.Skipped, r.Name)
			continue
		}
		cost := r.costOf(q)
		v.batch.Add(weir.Check{Limiter: r.limiter, Key: key, Cost: cost, MaxWait: r.maxWait(req.MaxWait)})
		v.Limits = append(v.Limits, Standing{})
		s := &v.Limits[len(v.Limits)-1]
		s.Rule, s.Index, s.Key, s.Cost, s.Shown = r.Name, i, key, cost, len(r.key) > 0
	}
	return q.err
}

// apply has the store judge v's checks, and fills in the answer.
func (v *Verdict) apply(ctx context.Context, req *Request) error {
	if len(v.Limits) == 0 {
		v.Allowed = true
		return nil
	}
	var err error
	switch {
	case req.Peek:
		err = v.batch.Peek(ctx)
	case req.Force:
		err = v.batch.Force(ctx)
	default:
		err = v.batch.Take(ctx)
	}
	if err != nil {
		if errors.Is(err, weir.ErrInvalid) {
			return fmt.Errorf("%w: %w", ErrBadRequest, err)
		}
		return err
	}
	v.Allowed = v.batch.Allowed()
	if v.Allowed {
		v.Delay = v.batch.Delay()
	}
	for i := range v.Limits {
		s, res := &v.Limits[i], v.batch.Result(i)
		s.Limit, s.Refused = v.batch.Limit(i), !res.OK && !v.Allowed
		s.Used, s.Remaining, s.RetryAfter, s.ResetAfter = res.Used, res.Remaining, res.RetryAfter, res.ResetAfter
		algorithm := s.Limit.Algorithm()
		s.Shown = (s.Shown || s.Refused) && algorithm != weir.AlgoBlocked && algorithm != weir.AlgoUnlimited
		if s.Refused {
			v.blame(s, v.batch.Never(i))
		}
	}
	return nil
}

// blame makes s the reason for the refusal if it is the gravest so far:
// blocked, then a cost that never fits, then the longest wait.
func (v *Verdict) blame(s *Standing, never error) {
	switch {
	case v.Blocked():
	case never != nil:
		if v.Never == nil || errors.Is(never, weir.ErrBlocked) {
			v.RefusedBy, v.Never, v.RetryAfter = s.Rule, never, 0
		}
	case v.Never == nil && (v.RefusedBy == "" || s.RetryAfter > v.RetryAfter):
		v.RefusedBy, v.RetryAfter = s.Rule, s.RetryAfter
	}
}
