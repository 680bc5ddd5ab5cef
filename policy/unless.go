package policy

import (
	"fmt"
	"slices"
)

// exemptions are a rule's unless. Any one of them exempts a request.
type exemptions []exemption

type exemption struct {
	matcher
	field string // within the rule, as a policy file spells it
}

// Exemptions returns Unless, if it is not empty, and then UnlessAny.
func (r Rule) Exemptions() []Match {
	if len(r.Unless) == 0 {
		return r.UnlessAny
	}
	return append([]Match{r.Unless}, r.UnlessAny...)
}

func (c *compiler) exemptions(ruleField string, r *rule) error {
	add := func(field string, written Match) error {
		m, err := c.matcher(ruleField+"."+field, written, r.match)
		if len(m) > 0 {
			r.unless = append(r.unless, exemption{m, field})
		}
		return err
	}
	if err := add("unless", r.Unless); err != nil {
		return err
	}
	for i, written := range r.UnlessAny {
		field := fmt.Sprintf("unless[%d]", i)
		if len(written) == 0 {
			return configErrorf(ruleField+"."+field, "the entry is empty; say what it exempts, or remove it")
		}
		if err := add(field, written); err != nil {
			return err
		}
	}
	return nil
}

func (all exemptions) exempts(q *request) bool {
	for i := range all {
		if all[i].exempts(q) {
			return true
		}
	}
	return false
}

// mustExempt reports whether q is exempt whichever way the conditions that are open go.
func (all exemptions) mustExempt(q *request, open func(condition) bool) bool {
	return slices.ContainsFunc(all, func(e exemption) bool {
		return !slices.ContainsFunc(e.matcher, open) && e.exempts(q)
	})
}

// exemptsAllWithout reports whether every request that lacks a is exempt.
func (all exemptions) exemptsAllWithout(a *Attribute) bool {
	return slices.ContainsFunc(all, func(e exemption) bool {
		return len(e.matcher) == 1 && e.matcher[0].Attribute == a && e.matcher[0].absent
	})
}
