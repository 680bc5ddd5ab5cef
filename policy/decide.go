package policy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/policyaccess"
	"github.com/weir/weir/internal/rulekey"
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
	// Cost, if positive, is what the rules that have no Cost charge in place of 1.
	Cost int64
	// Shed puts the request through the policy's shedder, if it has one. It is for a caller
	// that serves the request and so sees it end. Decide and [Verdict.Wait] may then
	// fail with shed.ErrOverloaded. It does not apply to a Peek or a Force.
	Shed bool
	// Forward is for a caller that sends an admitted request on, with [Verdict.SetHeaders]. It has to heed [Verdict.Unidentified].
	Forward bool
	// Upstream is the URL that gets a request which matches none of the policy's upstreams. It tells the provider of [LLM].
	Upstream string
	// Parts, if not empty, are what the rules read, in place of the source and Cost.
	// All of them are charged in one step, or none, and each budget only once.
	Parts []Part
	// Checks, if not nil, are charged in place of the rules. Their standings are those
	// of the first rule, which the policy must have, under their limiters' names.
	Checks []weir.Check
}

// Decide judges a request and charges every rule that applies to it, or none.
// A refusal is not an error. With an error, which wraps [ErrBadRequest] or comes
// from src, the store or the shedder, the verdict is nil and nothing is charged.
// src is not used after Decide returns.
func (p *Policy) Decide(ctx context.Context, src Source, req Request) (*Verdict, error) {
	v := p.newVerdict(ctx, src)
	var err error
	if p.observers == nil || req.Peek {
		err = p.judge(ctx, v, &req)
	} else {
		err = p.judgeObserved(ctx, v, &req)
	}
	if err != nil {
		v.recycle()
		return nil, err
	}
	if !req.Peek {
		p.countSkips(v.Skipped)
		p.countSkips(v.shadowsSkipped)
	}
	return v, nil
}

func (p *Policy) countSkips(rules []string) {
	for _, name := range rules {
		p.byName[name].skips.Add(1)
	}
}

func (p *Policy) judge(ctx context.Context, v *Verdict, req *Request) error {
	q := &v.request
	q.upstream = req.Upstream
	if p.guarded && req.Forward {
		q.unidentified = p.lacksIdentity(q, p.upstreamFor(q, nil))
	}
	var err error
	switch {
	case req.Checks != nil:
		err = v.addChecks(req.Checks)
	case len(req.Parts) > 0:
		err = p.gatherParts(ctx, v, req)
	default:
		err = p.gatherUnlessBlocked(v, req)
	}
	switch {
	case err != nil, v.BlockedCaller != "":
	case p.shedder != nil && req.Shed && !req.Peek && !req.Force:
		err = v.chargeOrShed(ctx, req)
	default:
		err = v.charge(ctx, req)
	}
	if err == nil && len(req.Parts) > 0 {
		v.finishParts(req.Parts)
	}
	if err == nil && v.Allowed && len(p.upstreams) > 0 {
		err = p.route(v, req)
		if err != nil {
			_ = v.Cancel(ctx) // if the store fails at that, the charge stands, which never admits more
		}
	}
	return err
}

func (p *Policy) newVerdict(ctx context.Context, src Source) *Verdict {
	v := verdicts.Get().(*Verdict)
	v.policy = p
	v.request.start(ctx, src, p.slotCount)
	return v
}

// usualRules is the most standings that a verdict makes room for before it knows which rules apply.
const usualRules = 8

// gather gives v a check for each rule that applies to its request.
func (p *Policy) gather(v *Verdict, req *Request) error {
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
		if p.shadows != nil && q.err == nil {
			p.collectShadows(q)
		}
	}
	if len(q.candidates) > 1 {
		slices.Sort(q.candidates)
		q.candidates = slices.Compact(q.candidates)
	}
	v.Limits = slices.Grow(v.Limits, min(len(q.candidates), usualRules))
	for _, i := range q.candidates {
		if q.err != nil {
			break
		}
		r := p.rules[i]
		if r.applies(q, named) && (!r.readsLLM || !p.llm.passesOver(q)) {
			key, ok := p.keyFor(r, q)
			switch {
			case ok:
				cost := req.Cost
				if cost <= 0 || len(r.costs) > 0 {
					cost = r.costOf(q)
				}
				v.add(r, key, cost, req.MaxWait)
			case !r.shadow:
				v.Skipped = append(v.Skipped, r.Name)
			default:
				v.shadowsSkipped = append(v.shadowsSkipped, r.Name)
			}
		}
		if r.shadow && !errors.Is(q.err, policyaccess.ErrBodyPending) {
			q.err = nil // a shadow rule's error only leaves that rule out
		}
	}
	return q.err
}

// collectShadows adds the shadow rules to q's candidates, and leaves no error behind.
func (p *Policy) collectShadows(q *request) {
	p.shadows.collect(q)
	if q.err == nil {
		return
	}
	q.err = nil
	for _, r := range p.rules { // the error cut the search short
		if r.shadow {
			q.candidates = append(q.candidates, r.index)
		}
	}
}

// add gives v a check under r, unless the request has failed.
func (v *Verdict) add(r *rule, key string, cost int64, maxWait time.Duration) {
	var overriding *weir.Limiter
	if r.overrideCount.Load() > 0 {
		overriding = v.policy.overriding(r, key)
	}
	q, limiter := &v.request, r.limiter
	if overriding != nil {
		limiter = overriding
	} else if r.varies {
		limiter = v.policy.limiterFor(r, q)
	}
	var reserve int64
	if len(r.Reserve) > 0 {
		reserve = r.reserveFor(priorityOf(v.policy.priority, q), limiter.Limit())
	}
	estimated := q.estimated
	q.estimated = false
	if q.err != nil {
		return
	}
	if estimated && limiter.Limit().Capacity() > reserve { // or a high max_tokens would be refused for ever
		cost = min(cost, limiter.Limit().Capacity()-reserve)
	}
	check := limiter.Check(key, cost)
	check.MaxWait, check.Reserve, check.BlockFor, check.Advisory = r.maxWait(maxWait), reserve, r.BlockFor, r.advisory
	v.batch.Add(check)
	v.settles = v.settles || r.needs != nil
	v.Limits = append(v.Limits, Standing{})
	s := &v.Limits[len(v.Limits)-1]
	s.Rule, s.Index, s.Key, s.Cost, s.Action, s.Overridden = r.Name, r.index, key, cost, r.Action, overriding != nil
	s.estimated, s.Identified = estimated, r.History > 0 && r.identifies(q)
}

// addChecks gives v the caller's own checks.
func (v *Verdict) addChecks(checks []weir.Check) error {
	for i, c := range checks {
		if c.Limiter == nil || len(v.policy.rules) == 0 {
			return fmt.Errorf("%w checks: each needs a Limiter, and the policy a rule", weir.ErrInvalid)
		}
		v.batch.Add(c)
		s := Standing{Rule: rulekey.NameOf(c.Limiter), Key: c.Key, Cost: v.batch.Check(i).Cost, Action: ActionReject}
		if c.Advisory {
			s.Action = ActionDegrade
		}
		v.Limits = append(v.Limits, s)
	}
	return nil
}

// charge is apply, tried again without the shadow rules if they could have made it fail.
func (v *Verdict) charge(ctx context.Context, req *Request) error {
	err := v.apply(ctx, req)
	if err != nil && v.dropShadows(err) {
		return v.apply(ctx, req)
	}
	return err
}

// dropShadows takes the shadow rules out of v if they could have caused err, and
// reports whether there were any. Nothing is charged after these errors.
func (v *Verdict) dropShadows(err error) bool {
	if !errors.Is(err, weir.ErrInvalid) && !errors.Is(err, weir.ErrStoreFull) {
		return false
	}
	all := v.Limits
	var checks []weir.Check
	v.Limits = all[:0]
	for i := range all {
		if all[i].Action != ActionShadow {
			v.Limits, checks = append(v.Limits, all[i]), append(checks, v.batch.Check(i))
		}
	}
	v.batch.Reset()
	for _, c := range checks {
		v.batch.Add(c)
	}
	return len(v.Limits) < len(all)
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
		v.Delay, v.charged = v.batch.Delay(), !req.Peek
	}
	for i := range v.Limits {
		s, res := &v.Limits[i], v.batch.Result(i)
		r := v.policy.rules[s.Index]
		advisory := s.Action != ActionReject
		if !res.OK && r.blocks.seemsToStart(&res) && !req.Peek && req.Checks == nil {
			s.BlockedFor = r.blocks.start(ctx, v.batch.Check(i), &res)
		}
		s.Limit = v.batch.Limit(i)
		s.Over, s.Refused = !res.OK, !res.OK && !v.Allowed && !advisory
		s.Used, s.Remaining, s.RetryAfter, s.ResetAfter = res.Used, res.Remaining, res.RetryAfter, res.ResetAfter
		s.Shown = r.visible && !advisory && (len(r.key) > 0 || s.Refused) &&
			(r.alwaysCounts && !s.Overridden || keepsCount(&s.Limit))
		switch {
		case res.OK:
		case s.Refused:
			v.noteRefusal(s, v.batch.Never(i))
		case v.Allowed && r.shadow:
			v.Shadowed = append(v.Shadowed, s.Rule)
		case v.Allowed && advisory:
			v.Degraded = append(v.Degraded, s.Rule)
		}
	}
	return nil
}

// keepsCount reports whether l keeps a count, as all but blocked and unlimited do.
func keepsCount(l *weir.Limit) bool {
	algorithm := l.Algorithm()
	return algorithm != weir.AlgoBlocked && algorithm != weir.AlgoUnlimited
}

// noteRefusal makes s the reason for the refusal if it is the most severe so far:
// blocked, then a cost that never fits, then the longest wait.
func (v *Verdict) noteRefusal(s *Standing, never error) {
	response := v.policy.rules[s.Index].Response
	switch {
	case v.Blocked():
	case never != nil:
		if v.Never == nil || errors.Is(never, weir.ErrBlocked) {
			v.RefusedBy, v.Never, v.RetryAfter, v.Response = s.Rule, never, 0, response
		}
	case v.Never == nil && (v.RefusedBy == "" || s.RetryAfter > v.RetryAfter):
		v.RefusedBy, v.RetryAfter, v.Response = s.Rule, s.RetryAfter, response
	}
}
