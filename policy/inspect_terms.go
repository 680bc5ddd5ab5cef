package policy

import (
	"slices"
)

// This file finds the limit and the costs that a caller's own requests meet, from the little that an operator gives.

// supplyKey adds to src what a count's key tells of its caller, since a part may be what the plan is found by.
func (p *Policy) supplyKey(src Map, r *rule, parts []string) {
	for i, o := range r.key {
		if src[o.Name] == "" {
			src[o.Name] = spellAsDerived(o.Attribute, parts[i])
		}
		for _, a := range o.withSources() {
			standsForClient := a.Name == "client.id" && a.resolver != nil && a.resolver.ByID != nil
			if standsForClient && src[a.Name] == "" && o.Kind == KindPlain && a.resolver.ByID(src[o.Name]) != nil {
				src[a.Name] = src[o.Name]
			}
		}
	}
}

// knows reports whether the caller's own requests have the value of a that q has, be that none.
func (q *request) knows(a *Attribute) bool {
	switch {
	case anyPresent(q.values(a)):
		return true
	case a.resolver != nil:
		return q.resolve(a.resolver) != nil || anyPresent(q.values(a.resolver.from))
	}
	return slices.ContainsFunc(a.firstOf, q.knows) // a caller comes by one of these ways
}

// openLimit returns the attribute that chooses r's limit, if q does not tell its value.
func (p *Policy) openLimit(r *rule, q *request) *Attribute {
	own := r.limitFrom.Attribute
	switch {
	case own != nil && anyPresent(q.values(own)):
	case r.plans != nil && !q.knows(p.plan):
		return p.plan
	case own != nil && !q.knows(own):
		return own
	}
	return nil
}

// needsCredential reports whether a's value is found by a key or token, and in no other way.
func (a *Attribute) needsCredential() bool {
	if a.resolver != nil {
		return a.Kind == KindJWT || a.Kind == KindClient && a.resolver.ByID == nil
	}
	return slices.ContainsFunc(a.firstOf, (*Attribute).needsCredential)
}

// possibleCosts returns what r may charge the caller, in rising order. varies says that a request can set its own.
func (r *rule) possibleCosts(q *request) (costs []int64, varies bool) {
	open := func(c condition) bool { return !q.knows(c.Attribute) }
	fails := func(c condition) bool { return !open(c) && c.test(q) == holdsForNone }
	certain := false
	for i := 0; i < len(r.costs) && !certain; i++ {
		c := &r.costs[i]
		if slices.ContainsFunc(c.match, fails) {
			continue
		}
		certain = !slices.ContainsFunc(c.match, open)
		if c.from.Attribute != nil && (c.from.llm != nil || !q.knows(c.from.Attribute)) {
			costs, varies = append(costs, 1), true
		} else {
			costs = append(costs, c.cost(q))
		}
	}
	if !certain {
		costs = append(costs, 1)
	}
	slices.Sort(costs)
	return slices.Compact(costs), varies
}
