package policy

import (
	"cmp"
	"context"
	"slices"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/recharge"
)

// A Part is a piece of a request with its own attributes and cost. See [Request.Parts].
type Part struct {
	Source Source
	// Cost is [Request.Cost] for this part.
	Cost int64
	// Peek requires room for this part under its rules, and charges it nothing.
	Peek bool
	// Spent, if positive, is a cost that was already incurred, for [Verdict.SettleParts].
	Spent int64
	// Rank decides which part pays when several have the same key under a rule, given by
	// its place in [Policy.Rules]. The highest pays, or of equals the first. Nil ranks 0.
	Rank func(rule int) int64
}

// A partCheck is the check of one part under one rule.
type partCheck struct {
	standing Standing
	check    weir.Check
	rank     int64
}

// gatherParts gives v one check for each rule and key of the request's parts, unless a part's caller is blocked.
func (p *Policy) gatherParts(ctx context.Context, v *Verdict, req *Request) error {
	whole := v.request.src
	var checks []partCheck
	for i := range req.Parts {
		part := &req.Parts[i]
		v.request.reset()
		v.request.start(ctx, part.Source, p.slotCount)
		one := *req
		one.Cost = part.Cost
		if err := p.gatherUnlessBlocked(v, &one); err != nil || v.BlockedCaller != "" {
			return err
		}
		for j, standing := range v.Limits {
			standing.Part = i
			checks = append(checks, part.checkOf(standing, v.batch.Check(j)))
		}
		v.Limits = v.Limits[:0]
		v.batch.Reset()
	}
	v.request.reset()
	v.request.start(ctx, whole, p.slotCount)

	for _, c := range payers(checks) {
		v.Limits = append(v.Limits, c.standing)
		v.batch.Add(c.check)
	}
	slices.SortFunc(v.Skipped, func(a, b string) int { return cmp.Compare(p.byName[a].index, p.byName[b].index) })
	v.Skipped = slices.Compact(v.Skipped)
	return nil
}

func (part *Part) checkOf(standing Standing, check weir.Check) partCheck {
	if part.Peek {
		// To leave the cost in reserve takes the same room as to spend it.
		standing.Cost = min(standing.Cost, weir.MaxCost+1)
		check.Cost, check.Reserve = 0, check.Reserve+standing.Cost
	}
	c := partCheck{standing: standing, check: check}
	if part.Rank != nil {
		c.rank = part.Rank(standing.Index)
	}
	return c
}

// payers keeps the check of highest rank for each rule and key, in the order of the rules.
func payers(checks []partCheck) []partCheck {
	slices.SortStableFunc(checks, func(a, b partCheck) int {
		return cmp.Or(
			cmp.Compare(a.standing.Index, b.standing.Index),
			cmp.Compare(a.standing.Key, b.standing.Key),
			cmp.Compare(b.rank, a.rank),
		)
	})
	return slices.CompactFunc(checks, func(a, b partCheck) bool {
		return a.standing.Index == b.standing.Index && a.standing.Key == b.standing.Key
	})
}

// finishParts counts as remaining what the parts that only peek left in reserve, and names each rule once.
func (v *Verdict) finishParts(parts []Part) {
	for i := range v.Limits {
		s := &v.Limits[i]
		if parts[s.Part].Peek && keepsCount(&s.Limit) && v.batch.Result(i).Paused == 0 {
			reserve := v.batch.Check(i).Reserve - s.Cost
			s.Remaining = max(s.Limit.Capacity()-reserve-s.Used, 0)
		}
	}
	v.Degraded, v.Shadowed = slices.Compact(v.Degraded), slices.Compact(v.Shadowed)
}

// SettleParts is [Verdict.Done] for a request that was decided with these parts. Rules that have Settle
// charge a part's Spent in place of their estimate, even if the request was refused, and Limits shows that.
func (v *Verdict) SettleParts(ctx context.Context, parts []Part) error {
	if v.workspace == nil {
		return nil
	}
	due := func(i int) (int64, bool) {
		s := &v.Limits[i]
		spent := min(parts[s.Part].Spent, weir.MaxCost)
		if spent <= 0 || v.policy.rules[s.Index].Settle == "" || !keepsCount(&s.Limit) {
			return 0, false
		}
		if v.Allowed && !s.Over {
			v.reportCorrection(i, spent-v.batch.Check(i).Cost)
			s.Remaining = min(s.Remaining+s.Cost, s.Limit.Capacity())
		}
		if !v.Allowed {
			v.reportCorrection(i, spent)
		}
		s.Remaining = max(s.Remaining-spent, 0)
		return spent, !v.Allowed || !s.Over // a degrade or shadow rule takes only what fits
	}
	return cmp.Or(recharge.To(ctx, &v.batch, due, func(int, weir.Result) bool { return true }), v.Done(ctx))
}
