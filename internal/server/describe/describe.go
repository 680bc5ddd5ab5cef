// Package describe says in words what a policy does.
package describe

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

// Rules returns a paragraph for each of pol's rules, each after a blank line.
func Rules(pol *policy.Policy) string {
	var b strings.Builder
	for _, r := range pol.Rules() {
		fmt.Fprintf(&b, "\n%s: %s\n", r.Name, r.Limit)
		for _, line := range rule(r) {
			fmt.Fprintf(&b, "  %s\n", line)
		}
	}
	return b.String()
}

func rule(r policy.Rule) []string {
	scope := "applies to every request"
	if len(r.Match) > 0 {
		scope = "applies when " + match(r.Match)
	}
	if len(r.Unless) > 0 {
		scope += ", unless " + match(r.Unless)
	}
	lines := []string{scope, r.Limit.Describe()}
	if a := r.Limit.Algorithm(); a == weir.AlgoBlocked || a == weir.AlgoUnlimited {
		return lines
	}
	lines = append(lines, budgets(r))
	if len(r.Cost) > 0 {
		lines = append(lines, costs(r))
	}
	if r.MaxDelay > 0 {
		lines = append(lines, fmt.Sprintf("holds a request for up to %s rather than refuse it", r.MaxDelay))
	}
	return lines
}

func match(m policy.Match) string {
	var tests []string
	for _, name := range slices.Sorted(maps.Keys(m)) {
		tests = append(tests, name+" is "+strings.Join(m[name], " or "))
	}
	return strings.Join(tests, " and ")
}

func budgets(r policy.Rule) string {
	if len(r.Key) == 0 {
		return "all requests share one budget"
	}
	each := "each " + r.Key[0] + " has its own budget"
	if len(r.Key) > 1 {
		each = "each combination of " + strings.Join(r.Key, " and ") + " has its own budget"
	}
	switch {
	case r.OnMissing == policy.MissingSkip:
		return each + "; a request without one is exempt"
	case r.OnMissing == policy.MissingReject:
		return each + "; a request without one gets 400"
	case slices.Equal(r.Key, []string{"ip"}):
		return each
	}
	return each + "; a request without one is counted under its ip"
}

func costs(r policy.Rule) string {
	var cases []string
	for _, c := range r.Cost {
		amount := fmt.Sprint(c.Amount)
		if c.Attribute != "" {
			amount = "the value of " + c.Attribute + " (1 if absent)"
		} else if c.Amount > r.Limit.Capacity() {
			amount += " (which never fits)"
		}
		if len(c.Match) == 0 {
			return "a request costs " + strings.Join(append(cases, amount), ", otherwise ")
		}
		cases = append(cases, amount+" when "+match(c.Match))
	}
	return "a request costs " + strings.Join(append(cases, "1"), ", otherwise ")
}
