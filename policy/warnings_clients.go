package policy

import (
	"maps"
	"slices"
	"strings"
)

// knownClients has the fields and the plans that occur in a list of clients. Both are empty if there is no list.
type knownClients struct{ fields, plans map[string]bool }

func (p *Policy) knownClients() knownClients {
	known := knownClients{map[string]bool{}, map[string]bool{}}
	if p.config.Client == nil || p.config.Client.Fields == nil {
		return known
	}
	var planFields []string
	if p.plan != nil {
		planFields = clientFieldsOf(p.plan)
	}
	for name, value := range p.config.Client.Fields {
		known.fields[name] = true
		if slices.Contains(planFields, name) {
			known.plans[planName(value)] = true
		}
	}
	return known
}

func clientFieldsOf(read *Attribute) (names []string) {
	for _, a := range read.withSources() {
		if a.Kind == KindClient {
			names = append(names, strings.ToLower(a.Field))
		}
	}
	return names
}

// warnOfTypos finds a condition on a field that no client has, and a plan that nobody is on while the rule lacks another.
func (k knownClients) warnOfTypos(r *rule, warn warnFunc) {
	check := func(field string, m matcher) {
		for _, c := range m {
			if c.Kind == KindClient && len(k.fields) > 0 && !k.fields[strings.ToLower(c.Field)] {
				warn(field+"."+c.Name, "reads %s, which no client has", c.Name)
			}
		}
	}
	check("match", r.match)
	for _, e := range r.unless {
		check(e.field, e.matcher)
	}
	unlisted := slices.DeleteFunc(slices.Sorted(maps.Keys(k.plans)), func(plan string) bool { return r.plans[plan] != nil })
	for _, plan := range slices.Sorted(maps.Keys(r.Plans)) {
		if len(unlisted) > 0 && !k.plans[planName(plan)] {
			warn("plans."+plan, "has a plan that no client is on, and lacks the clients' plan %.64q", unlisted[0])
		}
	}
}
