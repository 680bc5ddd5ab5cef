package exchange

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

// Abilities are what a door can see and do. A request is refused, rather than counted wrongly,
// if it meets a rule that needs more.
type Abilities struct {
	SeesBody     bool // for body.*
	SeesEnd      bool // for concurrent limits and shedding
	SeesResponse bool // for settle and refund_if
	CanHold      bool // it can delay a request, or have its caller do so

	// ByTicket says that the door hears of the end and the response only later, by ticket.
	// That is too late for shedding.
	ByTicket bool
	// SomeReportCost says that some requests bring their true cost, which is enough for settle.
	SomeReportCost bool
}

func (a *Abilities) canShed() bool { return a.SeesEnd && !a.ByTicket }

// lacks returns why a door cannot serve r, or "". concurrent says that r's limit is of that kind.
func (a *Abilities) lacks(r *policy.Rule, concurrent, knowsCost bool) string {
	switch {
	case concurrent && !a.SeesEnd:
		return "it never sees a request end, which a concurrent limit needs"
	case len(r.RefundIf) > 0 && !a.SeesResponse:
		return "it never sees the response, which refund_if needs"
	case r.Settle == "" || a.SeesResponse || knowsCost:
		return ""
	case a.SomeReportCost:
		return "the request does not report its true cost, which settle needs"
	}
	return "it never sees the response, which settle needs"
}

// ErrUnservable is wrapped by the error for a request that needs more than its door can do.
var ErrUnservable = errors.New("cannot be enforced")

// Unservable returns the error for a request that needs what, a rule or an attribute, which cannot work here.
func (d *Door) Unservable(what, why string) error {
	return fmt.Errorf("%s %w by %s: %s", what, ErrUnservable, d.Name, d.withAdvice(why))
}

func (d *Door) withAdvice(why string) string {
	if d.Advice == "" {
		return why
	}
	return why + "; " + d.Advice
}

// checkServable returns an error if the door cannot serve a rule in v, the verdict on a request with these parts.
func (d *Decider) checkServable(v *policy.Verdict, parts []policy.Part) error {
	if d.door.SeesEnd && d.door.SeesResponse {
		return nil
	}
	for i := range v.Limits {
		s := &v.Limits[i]
		algorithm := s.Limit.Algorithm()
		if s.Action == policy.ActionShadow || s.Limit.Capacity() == 0 {
			continue
		}
		knowsCost := parts != nil && (parts[s.Part].Peek || parts[s.Part].Spent > 0)
		if why := d.door.lacks(&d.rules[s.Index], algorithm == weir.AlgoConcurrent, knowsCost); why != "" {
			return d.door.Unservable(fmt.Sprintf("rule %q", s.Rule), why)
		}
	}
	return nil
}

// warnOfUnservable logs what the policy asks for that the door cannot do.
func (d *Decider) warnOfUnservable() {
	door := d.door
	for i := range d.rules {
		if r := &d.rules[i]; door.Exempt == nil || !door.Exempt(r) {
			door.warnOfRule(r)
		}
	}
	if d.Policy.Shedder() != nil && !door.canShed() {
		door.logger().Warn(door.Name + " does not shed load, since it never sees a request end")
	}
	for _, a := range d.Policy.Attributes() {
		if a.Kind == policy.KindBody && !door.SeesBody {
			door.Warn("the policy reads a field of the request's body, which is not seen here", "attribute", a.Name)
		}
	}
}

func (d *Door) warnOfRule(r *policy.Rule) {
	why := d.lacks(r, uses(r, weir.AlgoConcurrent), d.SomeReportCost)
	delays := r.MaxDelay > 0 || uses(r, weir.AlgoLeakyBucket)
	switch {
	case why != "" && r.Action == policy.ActionShadow:
		d.Warn("a shadow rule does not count as written", "rule", r.Name, "why", why)
	case why != "":
		d.Warn("a request that meets this rule is refused", "rule", r.Name, "why", d.withAdvice(why))
	case delays && !d.CanHold && r.Action != policy.ActionShadow:
		d.Warn("a request cannot be held here, so one that would wait is refused", "rule", r.Name)
	}
}

// uses reports whether r has a limit of the given algorithm, under any plan.
func uses(r *policy.Rule, algorithm weir.Algorithm) bool {
	matches := func(l weir.Limit) bool { return l.Algorithm() == algorithm }
	return matches(r.Limit) || slices.ContainsFunc(slices.Collect(maps.Values(r.Plans)), matches)
}
