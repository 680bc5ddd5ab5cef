package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/weir/weir/internal/policyaccess"
)

// Inputs leaves out the key and cost of a SingleLimit, which are optional.
func (p internals) Inputs() []policyaccess.Input {
	if p.isSingleLimit() {
		return nil
	}
	var inputs []policyaccess.Input
	seen := map[*Attribute]bool{}
	for _, inKey := range []bool{true, false} {
		for _, r := range p.rules {
			read := r.key
			if !inKey {
				read = p.operands(r)
			}
			for _, o := range read {
				if names := o.inputNames(); names != nil && !seen[o.Attribute] {
					seen[o.Attribute] = true
					inputs = append(inputs, policyaccess.Input{
						Name: o.Name, Index: o.Index, Names: names, InKey: inKey, Effect: r.effectOfLacking(inKey),
					})
				}
			}
		}
	}
	return inputs
}

func (p *Policy) isSingleLimit() bool {
	if len(p.rules) != 1 {
		return false
	}
	r := p.rules[0]
	single := SingleLimit(r.Limit).Rules[0]
	return r.Name == single.Name && slices.Equal(r.Key, single.Key) && len(r.Match)+len(r.unless) == 0
}

// operands returns all that r reads to judge a request. An attribute may be there more than once.
func (p *Policy) operands(r *rule) []operand {
	read := []operand{r.limitFrom}
	conditions := slices.Clone(r.match)
	for _, e := range r.unless {
		for _, c := range e.matcher {
			if c.Name != "domain" { // this keeps a rule from Envoy's calls, and is meant to be absent elsewhere
				conditions = append(conditions, c)
			}
		}
	}
	for _, cost := range r.costs {
		read = append(read, cost.from)
		conditions = append(conditions, cost.match...)
	}
	for _, c := range conditions {
		read = append(read, c.operand)
	}
	if r.plans != nil {
		read = append(read, operand{Attribute: p.plan})
	}
	if len(r.Reserve) > 0 {
		read = append(read, operand{Attribute: p.priority})
	}
	return slices.DeleteFunc(append(read, r.key...), func(o operand) bool { return o.Attribute == nil })
}

func (p internals) Reads(rule string) (lists [][]int) {
	for _, o := range p.operands(p.byName[rule]) {
		if !slices.ContainsFunc(lists, func(list []int) bool { return list[0] == o.Index }) {
			var indexes []int
			for _, source := range o.withSources() {
				indexes = append(indexes, source.Index)
			}
			lists = append(lists, indexes)
		}
	}
	return lists
}

// withSources returns a, and then all that it is derived from at any depth.
func (a *Attribute) withSources() []*Attribute {
	all := []*Attribute{a}
	if a.resolver != nil {
		all = append(all, a.resolver.from.withSources()...)
	}
	for _, other := range a.firstOf {
		all = append(all, other.withSources()...)
	}
	return all
}

// inputNames returns the names under which a can be supplied, or nil if Weir can find it in a request.
func (a *Attribute) inputNames() (names []string) {
	for _, source := range a.withSources() {
		if source.Kind != KindPlain && source.resolver == nil {
			return nil
		}
		names = append(names, source.Name)
	}
	return names
}

func (r *rule) effectOfLacking(inKey bool) string {
	effect := "takes it for absent"
	switch {
	case !inKey:
	case r.OnMissing == MissingSkip:
		effect = "limits nobody"
	case r.OnMissing == MissingReject:
		effect = "refuses each request as a bad one"
	default:
		effect = "counts by ip, so all callers at one address share a budget"
	}
	return fmt.Sprintf("rule %q %s", r.Name, effect)
}

func (internals) IsOwnName(name string) bool {
	if prefix, _, dotted := strings.Cut(name, "."); dotted {
		return kindOfPrefix[prefix] == KindPlain
	}
	return kindOfName[name] == KindPlain
}
