package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/scalar"
)

func (c *compiler) settlement(field string, r *rule) (err error) {
	c.stage = settling
	defer func() { c.stage = judging }()
	r.refundIf, err = c.matcher(field+".refund_if", r.RefundIf, nil)
	if err != nil {
		return err
	}
	for i := range r.refundIf {
		r.needs = append(r.needs, r.refundIf[i].Attribute)
	}
	culprit := ".refund_if"
	switch {
	case r.llmCost != nil:
		r.settle, r.needs = [][]operand{{{Attribute: r.llmCost}}}, append(r.needs, r.llmCost)
	case r.Settle != "":
		culprit = ".settle"
		for sum := range strings.SplitSeq(r.Settle, ",") {
			var terms []operand
			for name := range strings.SplitSeq(sum, "+") {
				term, err := c.operand(field+culprit, strings.TrimSpace(name))
				if err != nil {
					return err
				}
				terms, r.needs = append(terms, term), append(r.needs, term.Attribute)
			}
			r.settle = append(r.settle, terms)
		}
	}
	if r.needs != nil && r.Limit.Algorithm() == weir.AlgoConcurrent {
		return configErrorf(field+culprit, "a concurrent limit frees its slots whatever the response; "+
			"use it on a limit over time")
	}
	return nil
}

// ResponseAttributes returns what [Verdict.Settle] will ask its source for. If there
// is none, the response need not be watched. The slice is read-only, and v's own.
func (v *Verdict) ResponseAttributes() []*Attribute {
	if !v.settles || !v.charged || len(v.needed) > 0 {
		return v.needed
	}
	for i := range v.Limits {
		if s := &v.Limits[i]; s.holdsCharge() {
			for _, a := range v.policy.rules[s.Index].needs {
				if !slices.Contains(v.needed, a) && (a.Kind != KindLLM || s.estimated) {
					v.needed = append(v.needed, a)
				}
			}
		}
	}
	return v.needed
}

// holdsCharge reports whether an admitted request left anything under this rule.
func (s *Standing) holdsCharge() bool {
	return keepsCount(&s.Limit) && (!s.Over || s.Action == ActionReject)
}

// SetCost reports the request's true cost, for Settle or Done to charge. It applies to
// the rules that have Settle, in place of that attribute, or to every rate rule if none has.
// Those must then have had equal estimates: otherwise the estimates stand, and Settle or Done says so.
func (v *Verdict) SetCost(cost int64) { v.cost, v.reported = cost, true }

// Settle is [Verdict.Done] with the attributes of the response, by which rules correct or
// refund their charge. If a cost cannot be read, its estimate stands, the rest is
// settled all the same, and the error says why. response may be nil.
func (v *Verdict) Settle(ctx context.Context, response Source) error {
	if v.admission.permit != nil {
		v.admission.permit.Done()
	}
	if !v.charged {
		return nil
	}
	v.charged = false
	v.endHold()
	if !v.reported && (!v.settles || response == nil) {
		return v.batch.Settle(ctx)
	}
	var err error
	if v.reported {
		err = v.setReportedCost()
	}
	return errors.Join(err, v.setTrueCosts(ctx, response), v.settleBatch(ctx))
}

func (v *Verdict) setReportedCost() error {
	if v.cost < 0 {
		v.reported = false
		return badRequestf("the reported cost is negative")
	}
	rules := v.policy.rules
	// A shadow rule has no say in what the others are charged.
	toAll := !slices.ContainsFunc(v.Limits, func(s Standing) bool {
		return rules[s.Index].Settle != "" && s.Action != ActionShadow
	})
	var (
		model *Standing // the rules that have its estimate get the cost too
		err   error
	)
	if toAll {
		model, err = v.commonEstimate()
	}
	for i := range v.Limits {
		s := &v.Limits[i]
		if rules[s.Index].Settle != "" || toAll && err == nil && (model == nil || s.Cost == model.Cost) {
			v.batch.SetCost(i, min(v.cost, weir.MaxCost))
		}
	}
	return err
}

// commonEstimate returns the first enforced rate rule, if any. It fails if another had a different
// estimate: they then count different things, such as requests and tokens.
func (v *Verdict) commonEstimate() (*Standing, error) {
	var first *Standing
	for i := range v.Limits {
		s := &v.Limits[i]
		if s.Action == ActionShadow || s.Limit.Algorithm() == weir.AlgoConcurrent {
			continue
		}
		first = cmp.Or(first, s)
		if s.Cost != first.Cost {
			return nil, fmt.Errorf("%w SetCost: rule %q charged %d and %q charged %d, so one cost cannot be for both; "+
				"give settle to the rules that it is for", weir.ErrInvalid, first.Rule, first.Cost, s.Rule, s.Cost)
		}
	}
	return first, nil
}

// setTrueCosts corrects each check of v's batch by its rule's Settle and RefundIf.
func (v *Verdict) setTrueCosts(ctx context.Context, response Source) (err error) {
	if response == nil {
		return nil
	}
	q := &v.request
	answer := llmCall{asked: q.llm.model, provider: q.llm.provider, providerKnown: true}
	q.reset()
	q.start(ctx, response, len(v.policy.attributes))
	q.settling = true
	if v.policy.llm != nil {
		q.llm = answer
	}
	for i := range v.batch.Len() {
		r := v.policy.byLimiter[v.batch.Check(i).Limiter.Name()]
		if r == nil { // a ticket has outlived its rule
			continue
		}
		if len(r.refundIf) > 0 && r.refundIf.test(q) == holdsForAll && q.err == nil {
			v.batch.SetCost(i, 0)
		} else if r.Settle != "" && !v.reported && (r.llmCost == nil || len(v.Limits) == 0 || v.Limits[i].estimated) {
			cost, ok := r.trueCost(q)
			if ok {
				v.batch.SetCost(i, cost)
			}
			if !ok || r.llmCost != nil && q.llm.guessed {
				v.noteMissingCost(r, i)
			}
		}
		if !r.shadow {
			err = cmp.Or(err, q.err)
		}
		q.err = nil
	}
	return err
}

// noteMissingCost records that the response did not give the true cost of the i-th check, if that was charged.
func (v *Verdict) noteMissingCost(r *rule, i int) {
	limit := v.batch.Limit(i)
	if keepsCount(&limit) && v.batch.Result(i).OK {
		r.missingCosts.Add(1)
		v.MissingCosts = append(v.MissingCosts, r.Name)
	}
}

func (r *rule) trueCost(q *request) (cost int64, ok bool) {
	for _, terms := range r.settle {
		for i := range terms {
			text := terms[i].value(q)
			if text == "" {
				continue
			}
			text, _ = scalar.Number(text)
			if !isDigits(text) {
				q.fail(badRequestf("the attribute %s must be a whole number and not negative, "+
					"since it sets what the request cost", terms[i].Name))
			}
			n, _ := strconv.ParseInt(text, 10, 64) // out of range, it is the largest int64
			cost, ok = min(cost+min(n, weir.MaxCost), weir.MaxCost), true
		}
		if ok {
			break
		}
	}
	return cost, ok && q.err == nil
}
