package policytest

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/exchange"
	"github.com/weir/weir/internal/roundup"
	"github.com/weir/weir/internal/yamlfile"
	"github.com/weir/weir/policy"
)

// An outcome is what became of one request. Its Status is the one that the client sees.
type outcome struct {
	exchange.Answer
	verdict *policy.Verdict // empty if the request could not be judged
}

func (o *outcome) allowed() bool { return o.Kind == exchange.Admitted }

func (o *outcome) String() string {
	switch {
	case o.allowed():
		return "allowed"
	case o.Detail != "":
		return fmt.Sprintf("%d: %s", o.Status, o.Detail)
	case o.RetryAfter > 0:
		return fmt.Sprintf("refused by %s for %s", o.verdict.RefusedBy, inMillis(o.RetryAfter))
	}
	return "refused by " + o.verdict.RefusedBy
}

// An expectation is one thing that a step says of each outcome. The two are compared as they are printed.
type expectation struct {
	name string
	want string
	got  func(*outcome) string
}

// check says how o differs from what is expected, if it does.
func check(expected []expectation, o *outcome) error {
	var wrong []string
	for _, e := range expected {
		if got := e.got(o); got != e.want {
			wrong = append(wrong, fmt.Sprintf("%s is %s, want %s", e.name, cmp.Or(got, none), cmp.Or(e.want, none)))
		}
	}
	if len(wrong) == 0 {
		return nil
	}
	return fmt.Errorf("%s (%v)", strings.Join(wrong, "; "), o)
}

const none = "none"

func expectAllowed(want bool) []expectation {
	got := func(o *outcome) string { return strconv.FormatBool(o.allowed()) }
	return []expectation{{"allowed", strconv.FormatBool(want), got}}
}

// expectations reads allowed, refused, or fields. Unless those say otherwise, the request is to be allowed.
func (p parser) expectations(v value) (all []expectation) {
	if v.Node.Kind == yaml.ScalarNode {
		word := strings.ToLower(p.Text(v))
		if word != "allowed" && word != "refused" {
			p.Failf(v, "%.64q is not allowed, refused, or fields such as {refused_by: login}", word)
		}
		return expectAllowed(word == "allowed")
	}
	known, saysWhether := fields{}, false
	add := func(name string, want func(value) string, got func(*outcome) string) {
		known[name] = func(v value) {
			all = append(all, expectation{name, want(v), got})
			saysWhether = saysWhether || slices.Contains([]string{"status", "refused_by", "retry_after"}, name)
		}
	}
	addByRule := func(name string, want func(value) string, got func(*policy.Standing) string) {
		known[name] = func(v value) {
			for _, e := range p.Entries(v, strings.Clone) {
				field := p.Child(v, e)
				rule := p.known(field, "rule", e.Name, p.rules)
				all = append(all, expectation{name + " of " + rule, want(field), underRule(rule, got)})
			}
		}
	}
	known["allowed"] = func(v value) { all, saysWhether = append(all, expectAllowed(p.Boolean(v))...), true }
	add("status", p.statusText, func(o *outcome) string { return strconv.Itoa(o.Status) })
	add("refused_by", p.rule, func(o *outcome) string { return o.verdict.RefusedBy })
	add("retry_after", p.durationText, func(o *outcome) string { return inMillis(o.RetryAfter) })
	add("delay", p.durationText, func(o *outcome) string { return inMillis(o.verdict.Delay) })
	add("degraded", p.ruleList, func(o *outcome) string { return inOrder(o.verdict.Degraded) })
	add("shadowed", p.ruleList, func(o *outcome) string { return inOrder(o.verdict.Shadowed) })
	add("upstream", p.Text, func(o *outcome) string { return o.verdict.Upstream })
	addByRule("limit", p.limitText, func(s *policy.Standing) string { return s.Limit.String() })
	addByRule("used", p.amountText, func(s *policy.Standing) string { return amount(s, s.Used) })
	addByRule("remaining", p.amountText, func(s *policy.Standing) string { return amount(s, s.Remaining) })
	p.Object(v, known)
	if !saysWhether {
		all = append(expectAllowed(true), all...)
	}
	return all
}

// underRule reads a rule's standing, or gives "" if the rule did not apply.
func underRule(rule string, got func(*policy.Standing) string) func(*outcome) string {
	return func(o *outcome) string {
		for i := range o.verdict.Limits {
			if s := &o.verdict.Limits[i]; s.Rule == rule {
				return got(s)
			}
		}
		return ""
	}
}

func inMillis(d time.Duration) string {
	return (time.Duration(roundup.Millis(d)) * time.Millisecond).String()
}

func inOrder(names []string) string { return strings.Join(slices.Sorted(slices.Values(names)), ", ") }

func amount(s *policy.Standing, units int64) string {
	if s.Limit.InDollars() {
		return dollars(float64(units) / 1e6)
	}
	return strconv.FormatInt(units, 10)
}

func dollars(n float64) string { return "$" + strconv.FormatFloat(n, 'f', -1, 64) }

func (p parser) rule(v value) string         { return p.known(v, "rule", p.Text(v), p.rules) }
func (p parser) ruleList(v value) string     { return inOrder(yamlfile.OneOrList(p.Decoder, v, p.rule)) }
func (p parser) statusText(v value) string   { return strconv.Itoa(p.status(v)) }
func (p parser) durationText(v value) string { return inMillis(p.duration(v)) }

func (p parser) limitText(v value) string {
	if strings.EqualFold(p.Text(v), none) {
		return ""
	}
	limit, err := weir.ParseLimit(p.Text(v))
	p.Check(v, err)
	return limit.String()
}

func (p parser) amountText(v value) string {
	number, inDollars := strings.CutPrefix(p.Text(v), "$")
	if n, err := strconv.ParseFloat(number, 64); inDollars && err == nil {
		return dollars(n)
	}
	n, ok := wholeNumber(number)
	if !ok || inDollars {
		p.Failf(v, "%.64q is not a whole number, or an amount such as $0.25", v.Node.Value)
	}
	return strconv.FormatInt(n, 10)
}
