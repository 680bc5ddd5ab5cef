package dashboard

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/server"
	"github.com/weir/weir/internal/server/admin"
	"github.com/weir/weir/policy"
)

const (
	minRules, maxRules = 8, 200 // in one answer
	sparkSeconds       = 60
	listedCallers      = 10
)

// live is all that the page shows, asked for once a second. Its size does not grow with the policy.
type live struct {
	Rule     string          `json:"rule"` // what Series and Callers are about; "" is all traffic
	Series   []counts        `json:"series"`
	Callers  []refusedCaller `json:"callers"`
	Rules    []liveRule      `json:"rules"`
	Matching int             `json:"matching"` // rules that the search found, listed or not
	Example  string          `json:"example"`  // of a lookup that the policy accepts
	Health   Health          `json:"health"`
}

type liveRule struct {
	admin.Rule `json:",inline"`
	Counts     counts   `json:"counts"`
	Series     []counts `json:"series"`
}

type refusedCaller struct {
	admin.Caller `json:",inline"`
	Limit        string `json:"limit"` // at the last refusal
	Refusals     int64  `json:"refusals"`
}

func (d *Dashboard) serveLive(w http.ResponseWriter, r *http.Request) {
	p, query := d.Policy.Current(), r.URL.Query()
	rules, totals := p.Rules(), d.Metrics.Totals()
	rows, _ := strconv.Atoi(query.Get("rows"))
	answer := d.history.view(rules, query.Get("rule"), query.Get("search"), min(max(rows, minRules), maxRules))
	answer.Callers, answer.Health = d.mostRefused(p, answer.Rule), d.Health()
	answer.Health.Shed, answer.Health.Failed, answer.Health.Rules = totals.Shed, totals.Failed, len(rules)
	answer.Example = exampleLookup(rules)
	server.WriteJSON(w, answer)
}

func (d *Dashboard) mostRefused(p *policy.Policy, rule string) (list []refusedCaller) {
	for _, t := range d.refused.top(listedCallers, rule) {
		if t.last.masksAs(p, t.caller) {
			masked, id := d.Shown.Show(p, t.rule, t.key)
			who := admin.Caller{Rule: t.rule, Key: masked, ID: id}
			list = append(list, refusedCaller{who, t.last.limit.String(), t.refusals})
		}
	}
	return list
}

// view returns the chart of rule, and the rules with search in their name: those that refuse most, then the busiest.
func (h *history) view(rules []policy.Rule, rule, search string, rows int) (view live) {
	h.Lock()
	defer h.Unlock()
	search = strings.ToLower(strings.TrimSpace(search))
	charted := h.overall
	for _, r := range rules {
		if r.Name == rule {
			view.Rule, charted = rule, h.tracks[rule]
		}
		if strings.Contains(strings.ToLower(r.Name), search) {
			view.Rules = append(view.Rules, liveRule{Rule: admin.RuleOf(r), Counts: h.tracks[r.Name].recent})
		}
	}
	slices.SortStableFunc(view.Rules, func(a, b liveRule) int {
		byRefusals := cmp.Compare(b.Counts[refusedAt], a.Counts[refusedAt])
		return cmp.Or(byRefusals, cmp.Compare(b.Counts.total(), a.Counts.total()))
	})
	view.Series, view.Matching = charted.series(historySeconds, h.seconds), len(view.Rules)
	view.Rules = view.Rules[:min(rows, view.Matching)]
	for i, r := range view.Rules {
		view.Rules[i].Series = h.tracks[r.Name].series(sparkSeconds, h.seconds)
	}
	return view
}
