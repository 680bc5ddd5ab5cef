package policy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/internal/rulekey"
	"github.com/weir/weir/store"
)

// An Inspection says where one of a caller's counts stands, and why.
type Inspection struct {
	// Standing is that of the caller's cheapest request, judged by this rule alone.
	Standing
	// Dearer has the same for each higher cost that the rule may charge them, in rising order.
	Dearer []Standing
	// CostVaries says that a request can set its own cost, which is judged here as 1.
	CostVaries bool
	// Assumed names an attribute, such as plan, that would choose another limit and is taken to be absent.
	Assumed string
	// Unknown says that only the caller's key or token tells Assumed, so that Standing may well not be theirs.
	Unknown bool
	// Source says in words where the limit comes from.
	Source string
	// Paused is what is left of a block_for.
	Paused time.Duration
	// Override is the override or block on the caller, or nil.
	Override *Override
}

// NoCount reports whether nothing stands against a caller's key: they have not called lately, or it is misspelled.
func (in *Inspection) NoCount() bool {
	return in.Key != "" && keepsCount(&in.Limit) && in.Used == 0 && in.Paused == 0 && !in.Unknown
}

// Inspect peeks at a caller's counts, and at those of the rules with no key that they may meet. Attributes
// such as plan choose the limit. A caller who has no count but is blocked gets one Inspection, with no Rule.
func (p *Policy) Inspect(ctx context.Context, c Caller) ([]Inspection, error) {
	counts, err := p.findCounts(ctx, c, countsMet)
	if err != nil && c.byAttributesAlone() {
		named, blockErr := p.blockOn(ctx, c.Attributes)
		if block := p.overrides.Block(named.ID); blockErr == nil && block != nil {
			return []Inspection{p.blockedBy(block, Standing{})}, nil
		}
	}
	if err != nil {
		return nil, err
	}
	var all []Inspection
	for i, count := range counts {
		in, err := p.inspect(ctx, count, c.Attributes)
		if err != nil {
			return nil, err
		}
		// Of the two readings of an address that is given as a key, one with nothing to show is left out.
		bothReadings := i > 0 && counts[i-1] == Count{count.Rule, p.addressMeant(c, count)}
		switch {
		case bothReadings && in.NoCount() && in.Override == nil:
		case bothReadings && all[len(all)-1].NoCount() && all[len(all)-1].Override == nil:
			all[len(all)-1] = in
		default:
			all = append(all, in)
		}
	}
	return all, nil
}

func (p *Policy) inspect(ctx context.Context, c Count, attributes map[string]string) (Inspection, error) {
	src, rules, err := p.readCaller(Caller{Rule: c.Rule, Attributes: attributes})
	if err != nil {
		return Inspection{}, err
	}
	r := rules[0]
	if parts, byIP := rulekey.Parts(c.Key); byIP && src["ip"] == "" {
		src["ip"] = withoutPrefixLength(parts[0])
	} else if !byIP && len(parts) == len(r.key) {
		p.supplyKey(src, r, parts)
	}
	v := p.newVerdict(ctx, src)
	defer v.recycle()
	q := &v.request
	costs, varies := r.possibleCosts(q)
	in := Inspection{CostVaries: varies}
	for i, cost := range costs {
		s, err := v.peekAlone(ctx, r, c.Key, cost)
		if err != nil {
			return Inspection{}, err
		}
		if i == 0 {
			in.Standing, in.Source, in.Paused = s, p.whichLimit(&s, q), v.batch.Result(0).Paused
		} else {
			in.Dearer = append(in.Dearer, s)
		}
	}
	if block := v.findBlock((*Verdict).valuesOrStandIns); block != nil {
		return p.blockedBy(block, in.Standing), nil
	}
	if e := p.overrides.Find(override.Ref{Rule: c.Rule, ID: override.IDOf(c.Key)}); e != nil {
		in.Override = new(p.describeOverride(e))
	}
	if a := p.openLimit(r, q); a != nil && !in.Overridden {
		identified := slices.ContainsFunc(r.key, operand.needsCredential) && !strings.HasPrefix(c.Key, rulekey.IPPrefix)
		in.Assumed, in.Unknown = a.Name, identified && a.needsCredential() && in.Paused == 0
	}
	return in, q.err
}

// peekAlone returns the standing of a request under one rule. v may have been used for another.
func (v *Verdict) peekAlone(ctx context.Context, r *rule, key string, cost int64) (Standing, error) {
	v.resetAnswer()
	v.batch.Reset()
	v.Limits = v.Limits[:0]
	v.add(r, key, cost, 0)
	if v.request.err != nil {
		return Standing{}, v.request.err
	}
	if err := v.apply(ctx, &Request{Peek: true}); err != nil {
		return Standing{}, err
	}
	return v.Limits[0], nil
}

func (p *Policy) blockedBy(block *override.Entry, s Standing) Inspection {
	return Inspection{
		Standing: Standing{
			Rule: s.Rule, Index: s.Index, Key: s.Key,
			Limit: weir.Blocked(), Action: ActionReject, Over: true, Refused: true,
		},
		Source:   "an override",
		Override: new(p.describeOverride(block)),
	}
}

// Usage returns where a caller stands under each keyed rule whose key the request has (or that counts it
// by ip), whatever the rule's match on path or method. Only standings that are Shown are returned. It charges nothing.
func (p *Policy) Usage(ctx context.Context, src Source) ([]Standing, error) {
	v := p.newVerdict(ctx, src)
	defer v.recycle()
	q := &v.request
	for _, r := range p.rules {
		if r.visible && r.concernsCaller(q) {
			if key, ok := p.keyFor(r, q); ok {
				v.add(r, key, 1, 0)
			}
		}
		if q.err != nil && !errors.Is(q.err, ErrBadRequest) {
			return nil, q.err
		}
		q.err = nil
	}
	if err := v.apply(ctx, &Request{Peek: true}); err != nil {
		return nil, err
	}
	shown := slices.DeleteFunc(slices.Clone(v.Limits), func(s Standing) bool { return !s.Shown })
	if v.findBlock((*Verdict).valuesBeforeRules) != nil || v.findBlock((*Verdict).valuesAfterRules) != nil {
		for i := range shown {
			shown[i].Limit, shown[i].Remaining, shown[i].Refused = weir.Blocked(), 0, true
		}
	}
	return shown, nil
}

// describesCall reports whether o tells one call from another, rather than one caller from another.
func (o operand) describesCall() bool {
	return o.comesFrom(KindPath) || o.comesFrom(KindPathParam) || o.comesFrom(KindMethod) ||
		o.comesFrom(KindBody) || o.comesFrom(KindLLM)
}

// concernsCaller reports whether r keeps a count for the caller, and would apply to some call of theirs.
func (r *rule) concernsCaller(q *request) bool {
	return len(r.key) > 0 && !slices.ContainsFunc(r.key, operand.describesCall) && r.mayApply(q, condition.describesCall)
}

// Reset gives a count its whole budget back, and ends a block_for. An override stays.
// An error says whether the count was left as it was, or may have been reset.
func (p *Policy) Reset(ctx context.Context, c Count) error {
	r, err := p.ruleNamed(c.Rule)
	if err != nil {
		return err
	}
	if err := (internals{p}).StoreErr(); err != nil {
		return fmt.Errorf("%w, so the count was left as it was", store.ErrUnavailable)
	}
	switch err := r.reset(ctx, c.Key); { // which takes several calls for a rule with blocks
	case errors.Is(err, store.ErrUnavailable) && (r.blocks != nil || !errors.Is(err, store.ErrNotApplied)):
		return fmt.Errorf("the count may have been reset, so look it up once the store answers: %w", err)
	case err != nil:
		return fmt.Errorf("the count was left as it was: %w", err)
	}
	if err := p.unlistBan(ctx, Count{r.Name, c.Key}); err != nil {
		return fmt.Errorf("the count was reset, but a ban on it may still be listed, so reset it again: %w", err)
	}
	return nil
}

func (p internals) StoreErr() error {
	if health, ok := store.As[store.Health](p.store); ok {
		return health.Err()
	}
	return nil
}
