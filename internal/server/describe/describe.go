// Package describe says in words what a policy does.
package describe

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/policyaccess"
	"github.com/weir/weir/policy"
)

// Policy returns a paragraph on who is calling, one on address lists, one for each of pol's rules, one for
// its upstreams, one on shedding, one for its inputs and one for its warnings, each after a blank line.
func Policy(pol *policy.Policy) string {
	var b strings.Builder
	paragraph := func(heading string, lines []string) {
		if len(lines) > 0 {
			fmt.Fprintf(&b, "\n%s\n  %s\n", heading, strings.Join(lines, "\n  "))
		}
	}
	paragraph("Who is calling:", identity(pol))
	paragraph("Address lists:", lists(pol.Config().Lists))
	for _, r := range pol.Rules() {
		paragraph(r.Name+": "+r.Limit.String(), rule(r, pol.Config()))
	}
	paragraph("Upstreams, of which the first that matches wins:", upstreams(pol.Config().Upstreams))
	if pol.Shedder() != nil {
		paragraph("Load shedding:", []string{
			"while the service is overloaded, some requests get 503 and are not charged",
			"the lowest priority goes first and, within a priority, the heaviest caller",
			"only the proxy, the middleware and the gRPC interceptors shed; /v1/check, /v1/auth, --grpc and replay do not",
		})
	}
	paragraph("Supplied only by an application or a caller of the API:", inputs(pol))
	var warnings []string
	for _, w := range pol.Warnings() {
		warnings = append(warnings, w.String())
	}
	paragraph("Warnings:", warnings)
	return b.String()
}

func lists(all map[string]*policy.AddressList) (lines []string) {
	for _, name := range slices.Sorted(maps.Keys(all)) {
		size := fmt.Sprintf("%d ranges", all[name].Len())
		if all[name].Len() == 1 {
			size = "1 range"
		}
		lines = append(lines, "list."+name+" has "+size)
	}
	return lines
}

func inputs(pol *policy.Policy) (lines []string) {
	for _, in := range policyaccess.Of(pol).Inputs() {
		lines = append(lines,
			fmt.Sprintf("the proxy has no source for %s, nor has forward auth; there, %s", in.Name, in.Effect))
	}
	return lines
}

func upstreams(list []policy.Upstream) (lines []string) {
	for _, u := range list {
		line := u.URL + " for every request"
		if len(u.Match) > 0 {
			line = u.URL + " when " + match(u.Match)
		}
		if len(u.SetHeaders) > 0 {
			line += ", with its own " + strings.Join(slices.Sorted(maps.Keys(u.SetHeaders)), " and ")
		}
		if u.Anonymous {
			line += ", even for callers who are not identified"
		} else if len(u.SetHeaders) > 0 {
			line += "; a caller who is not identified gets 401"
		}
		lines = append(lines, line)
	}
	return lines
}

func rule(r policy.Rule, id policy.Config) []string {
	scope := "applies to every request"
	if len(r.Match) > 0 {
		scope = "applies when " + match(r.Match)
	}
	joint := ", unless "
	for _, m := range r.Exemptions() {
		scope += joint + match(m)
		joint = ", or "
	}
	lines := []string{scope, r.Limit.Describe()}
	for _, plan := range slices.Sorted(maps.Keys(r.Plans)) {
		lines = append(lines, fmt.Sprintf("on the plan %s, %s: %s", plan, r.Plans[plan], r.Plans[plan].Describe()))
	}
	if r.LimitFrom != "" {
		lines = append(lines, r.LimitFrom+", if present, is the limit instead")
	}
	if hasBudget(r.Limit) || len(r.Plans) > 0 || r.LimitFrom != "" {
		lines = slices.Concat(lines, charging(r, id), sharing(r))
	}
	return slices.Concat(lines, whenOver(r), reporting(r))
}

// reporting says what a server records of a rule, and when it sends an alert.
func reporting(r policy.Rule) (lines []string) {
	const day = 24 * time.Hour
	if r.History > 0 {
		kept := r.History.String()
		if r.History > day && r.History%day == 0 {
			kept = fmt.Sprintf("%d days", r.History/day)
		}
		lines = append(lines, "a server keeps each caller's history for "+kept)
	}
	var shares []string
	for _, percent := range r.AlertAt {
		shares = append(shares, fmt.Sprintf("%g%%", percent))
	}
	if len(shares) > 0 {
		lines = append(lines, "a server sends an alert, once a window, when a key has used "+strings.Join(shares, " and "))
	}
	return lines
}

var priorities = []policy.Priority{
	policy.PriorityLow, policy.PriorityNormal, policy.PriorityHigh, policy.PriorityCritical,
}

// charging says whose budget pays how much.
func charging(r policy.Rule, id policy.Config) []string {
	lines := []string{budgets(r, id)}
	if r.Normalize != "" {
		lines = append(lines, "spellings of the key are made one as "+r.Normalize)
	}
	if len(r.Cost) > 0 {
		lines = append(lines, costs(r))
	}
	if strings.HasPrefix(r.Settle, "llm.") {
		lines = append(lines, "afterwards the charge is corrected to the usage in the answer",
			"listing models and counting tokens are free; any other call whose usage cannot be read gets 400")
	} else if r.Settle != "" {
		lines = append(lines, "afterwards the charge is corrected to "+strings.ReplaceAll(r.Settle, ", ", ", or else ")+", if present")
	}
	if len(r.RefundIf) > 0 {
		lines = append(lines, "the charge is given back if "+match(r.RefundIf))
	}
	for _, p := range priorities {
		if share := r.Reserve[p]; share > 0 {
			lines = append(lines, fmt.Sprintf("keeps %g%% of the budget for priority %s and above", share, p))
		}
	}
	return lines
}

// whenOver says what becomes of a request that does not fit, and what the client sees.
func whenOver(r policy.Rule) (lines []string) {
	if r.MaxDelay > 0 {
		lines = append(lines, fmt.Sprintf("holds a request for up to %s rather than refuse it", r.MaxDelay))
	}
	switch r.Action {
	case policy.ActionDegrade:
		lines = append(lines, "never refuses: a request that does not fit passes, marked as degraded")
	case policy.ActionShadow:
		lines = append(lines, "never refuses: a request that does not fit is only reported")
	case policy.ActionReject:
	}
	if r.BlockFor > 0 {
		line := fmt.Sprintf("a key that goes over is shut out for %s", r.BlockFor)
		for _, length := range r.ThenBlockFor {
			line += fmt.Sprintf(", then %s", length)
		}
		if len(r.ThenBlockFor) > 0 {
			line += ", until a day has passed with no block"
		}
		lines = append(lines, line)
	}
	if r.Response != nil && r.Response.Status != 0 {
		lines = append(lines, fmt.Sprintf("a refusal has the status %d", r.Response.Status))
	}
	if r.Response != nil && r.Response.Body != "" {
		lines = append(lines, fmt.Sprintf("a refusal has the body %q", r.Response.Body))
	}
	if r.HideHeaders {
		lines = append(lines, "its numbers are kept from the client")
	}
	return lines
}

// longestList is how many values of one attribute are spelled out.
const longestList = 10

func match(m policy.Match) string {
	var tests []string
	for _, name := range slices.Sorted(maps.Keys(m)) {
		values := m[name]
		if len(values) > longestList {
			rest := fmt.Sprintf("one of %d more", len(values)-longestList+1)
			values = append(slices.Clone(values[:longestList-1]), rest)
		}
		tests = append(tests, name+" is "+strings.Join(values, " or "))
	}
	return strings.Join(tests, " and ")
}

func budgets(r policy.Rule, id policy.Config) string {
	if len(r.Key) == 0 {
		return "all requests share one budget"
	}
	each := "each " + r.Key[0] + " has its own budget"
	if len(r.Key) > 1 {
		each = "each combination of " + strings.Join(r.Key, " and ") + " has its own budget"
	}
	if r.OnMissing == policy.MissingReject {
		return each + "; a request without one gets 400"
	}
	without, others := "; a request without one", false
	for _, name := range r.Key {
		if inBody(name, id) {
			each, without = each+"; a request without "+name+" gets 400", "; one without another part"
		} else {
			others = others || !slices.Contains([]string{"ip", "network"}, policy.CanonicalName(name))
		}
	}
	switch {
	case r.OnMissing == policy.MissingSkip:
		return each + without + " is exempt"
	case others:
		return each + without + " is counted under its ip"
	}
	return each
}

// inBody says whether the named attribute may be a field of the body.
func inBody(name string, id policy.Config) bool {
	return strings.HasPrefix(policy.CanonicalName(name), "body.") || strings.HasPrefix(policy.CanonicalName(name), "llm.") ||
		slices.ContainsFunc(id.Attributes[name], func(other string) bool { return inBody(other, id) })
}

func costs(r policy.Rule) string {
	var cases []string
	for _, c := range r.Cost {
		amount := r.Limit.Amount(c.Amount)
		switch {
		case strings.HasPrefix(policy.CanonicalName(c.Attribute), "llm."):
			amount = "an estimate of " + c.Attribute
		case c.Attribute != "":
			amount = "the value of " + c.Attribute + " (1 if absent)"
		case c.Amount > r.Limit.Capacity() && len(r.Plans) == 0 && r.LimitFrom == "":
			amount += " (which never fits)"
		}
		if len(c.Match) == 0 {
			return "a request costs " + strings.Join(append(cases, amount), ", otherwise ")
		}
		cases = append(cases, amount+" when "+match(c.Match))
	}
	return "a request costs " + strings.Join(append(cases, "1"), ", otherwise ")
}
