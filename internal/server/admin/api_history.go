package admin

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/history"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/internal/server"
	"github.com/weir/weir/policy"
)

// The routes of the history. Each takes a [HistoryRequest] by POST and gives a [HistoryAnswer].
const (
	// HistoryPath lists the fleet's callers by use, in Callers. If no rule has a history, all its lists are empty.
	HistoryPath = "/v1/history"
	// CallerHistoryPath gives one caller's use over time, in Series. The caller is named by
	// attributes, by a rule and its key, or by a rule and the id from any node's listing.
	CallerHistoryPath = "/v1/history/caller"
)

// A HistoryRequest asks for a part of the history. Every field is optional, but for a caller's name.
type HistoryRequest struct {
	// Rule is the one rule meant. It is an error (400) that says what to do if it has no history.
	Rule       string            `json:"rule,omitzero"`
	Key        []string          `json:"key,omitempty"`
	ID         string            `json:"id,omitzero"`
	Attributes map[string]string `json:"attributes,omitempty"`
	// Since is a time ago such as "36h" or "30d", a date, or an RFC 3339 time. It is moved
	// back to the start of its hour or day, in UTC. By default it is all that is kept.
	Since string `json:"since,omitzero"`
	// Until is written as Since is, and moved back alike. That hour or day, and later ones, are left out.
	Until string `json:"until,omitzero"`
	// By is "hour" or "day". A series is by day unless it says otherwise. A listing with
	// By has a row for each of a listed caller's hours or days, and without it one in all.
	By string `json:"by,omitzero"`
	// Order ranks a listing: "cost" (the default), "requests", "refused", "shadowed" or "quota", which is
	// nearest to the limit first. The last three leave out callers who have nothing to rank by.
	Order string `json:"order,omitzero"`
	// Top is how many callers to list: 100 by default, and -1 for all.
	Top int `json:"top,omitzero"`
}

// A HistoryAnswer has the part of the history that was asked for.
type HistoryAnswer struct {
	// Rules names every rule of the policy that has a history.
	Rules []string `json:"rules"`
	// Since is the start of the first hour or day that is counted.
	Since   time.Time       `json:"since,omitzero"`
	Callers []HistoryRow    `json:"callers,omitzero"`
	Series  []HistorySeries `json:"series,omitzero"`
	// More is how many callers the listing has beyond Top.
	More int `json:"more,omitzero"`
	// LeftOut sums, for each rule, the use that is in no caller's row since the history was at its cap.
	LeftOut []LeftOut `json:"left_out,omitzero"`
	// Warning says in words what is missing, if anything is.
	Warning string `json:"warning,omitzero"`
}

// Use counts requests under one rule.
type Use struct {
	Admitted int64 `json:"admitted"`
	Refused  int64 `json:"refused"`  // by this rule
	Shadowed int64 `json:"shadowed"` // admitted, though over this shadow or degrade rule; they are in Admitted too
	Cost     int64 `json:"cost"`     // as settled, in the units of the limit
}

// A HistoryRow is one caller's use under one rule.
type HistoryRow struct {
	Caller `json:",inline"`
	// Start is that of the row's hour or day, in a listing with By.
	Start time.Time `json:"start,omitzero"`
	Use   `json:",inline"`
	// Used and Limit are where the caller stood at their last request. Used is 0
	// once that budget is whole again, and Limit is 0 for a limit that counts nothing.
	Used     int64     `json:"used"`
	Limit    int64     `json:"limit"`
	LastSeen time.Time `json:"last_seen,omitzero"`
	// Unit is "usd" if Cost, Used and Limit are millionths of a dollar, and otherwise absent.
	Unit string `json:"unit,omitzero"`
}

// A HistorySeries is one caller's use under one rule over time.
type HistorySeries struct {
	Caller `json:",inline"`
	By     string `json:"by"`
	Unit   string `json:"unit,omitzero"` // as in a [HistoryRow]
	// Points has the hours or days with any use, oldest first.
	Points []HistoryPoint `json:"points"`
}

// A HistoryPoint is the use in one hour or day.
type HistoryPoint struct {
	Start time.Time `json:"start"`
	Use   `json:",inline"`
}

// LeftOut is the use under one rule whose callers were not kept.
type LeftOut struct {
	Rule string `json:"rule"`
	Use  `json:",inline"`
	Unit string `json:"unit,omitzero"` // as in a [HistoryRow]
}

const defaultTop = 100

// WithHistory adds the history's routes to the admin API. Callers that it names by key are noted in shown.
func WithHistory(api http.Handler, kept *history.History, policies policy.Provider, shown *server.ShownKeys) http.Handler {
	handler := func(serve func(*historyCall, context.Context) error) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			c := &historyCall{kept: kept, policy: policies.Current(), shown: shown}
			err := c.read(w, r)
			if err == nil {
				err = serve(c, r.Context())
			}
			if err != nil {
				writeError(w, err)
				return
			}
			c.answer.Warning = strings.Join(c.warnings, "; ")
			server.WriteJSON(w, c.answer)
		}
	}
	mux := http.NewServeMux()
	mux.Handle("POST "+HistoryPath, handler((*historyCall).list))
	mux.Handle("POST "+CallerHistoryPath, handler((*historyCall).series))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, HistoryPath) {
			mux.ServeHTTP(w, r)
		} else {
			api.ServeHTTP(w, r)
		}
	})
}

// A historyCall is one request, and its answer so far.
type historyCall struct {
	HistoryRequest
	kept   *history.History
	policy *policy.Policy
	shown  *server.ShownKeys

	within   history.Range
	answer   HistoryAnswer
	warnings []string
}

// read takes in a request, and finds the range that it asks for.
func (c *historyCall) read(w http.ResponseWriter, r *http.Request) (err error) {
	body := http.MaxBytesReader(w, r.Body, maxAPIBody)
	if err := json.UnmarshalRead(body, &c.HistoryRequest, json.RejectUnknownMembers(true)); err != nil {
		return fmt.Errorf("%w: the body cannot be read: %w", policy.ErrBadRequest, err)
	}
	for _, rule := range history.Rules(c.policy) {
		c.answer.Rules = append(c.answer.Rules, rule.Name)
		if c.Rule == "" || strings.EqualFold(c.Rule, rule.Name) {
			c.within.Rules = append(c.within.Rules, rule)
		}
	}
	if c.Rule != "" && c.within.Rules == nil {
		if !slices.ContainsFunc(c.policy.Rules(), func(r policy.Rule) bool { return strings.EqualFold(r.Name, c.Rule) }) {
			return badRequestf("the policy has no rule named %.64q", c.Rule)
		}
		return badRequestf("rule %q keeps no history; add `history: 30d` to it in the policy", c.Rule)
	}
	now := c.kept.Now()
	since, err := parseTime("since", c.Since, now)
	until, untilErr := parseTime("until", c.Until, now)
	switch {
	case err != nil || untilErr != nil:
		return cmp.Or(err, untilErr)
	case since.After(now):
		return badRequestf(`"since" is in the future`)
	}
	// Hours are the first to be trimmed, so a listing reads them only where days would say too much.
	needsHours := r.URL.Path == HistoryPath && now.Sub(since) < history.HoursKeptFor && since.Sub(since.Truncate(history.Day)) >= time.Hour
	switch {
	case c.By == "hour", c.By == "" && needsHours:
		c.within.Span = time.Hour
	case c.By == "day", c.By == "":
		c.within.Span = history.Day
	default:
		return badRequestf(`"by" is hour or day, not %.16q`, c.By)
	}
	c.within.Since, c.within.Until = since, until.Truncate(c.within.Span)
	if !until.IsZero() && !c.within.Until.After(since.Truncate(c.within.Span)) {
		return badRequestf(`there is no whole hour or day between "since" and "until"`)
	}
	return nil
}

func parseTime(field, text string, now time.Time) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if ago, err := weir.ParseDuration(text); err == nil {
		return now.Add(-ago), nil
	}
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	return time.Time{}, badRequestf(`%q is a time such as 36h or 30d ago, 2026-01-31 or `+
		`2026-01-31T09:00:00Z, not %.40q`, field, text)
}

// noteCoverage says in the answer what a report on some rules covers, and what it lacks.
func (c *historyCall) noteCoverage(report history.Report, rules ...policy.Rule) {
	for _, rule := range rules {
		from := c.within.From(rule, c.kept.Now())
		if c.answer.Since.IsZero() || from.Before(c.answer.Since) {
			c.answer.Since = from
		}
		if c.Since != "" && from.After(c.within.Since) {
			c.warnings = append(c.warnings, fmt.Sprintf("rule %q keeps this only since %s", rule.Name, from.Format(time.RFC3339)))
		}
		if use, ok := report.LeftOut[rule.Name]; ok {
			c.answer.LeftOut = append(c.answer.LeftOut, LeftOut{rule.Name, Use(use), unitOf(rule.Limit.InDollars())})
			c.warnings = append(c.warnings, fmt.Sprintf("the history was at its cap (--history-max), and under rule %q "+
				"left out the lightest callers' %d admitted and %d refused requests", rule.Name, use.Admitted, use.Refused))
		}
	}
	if report.Lost > 0 {
		c.warnings = append(c.warnings, fmt.Sprintf("the store has lost or damaged %d of the history's records", report.Lost))
	}
}

func (c *historyCall) list(ctx context.Context) error {
	order, top := history.Orders[cmp.Or(c.Order, "cost")], cmp.Or(c.Top, defaultTop)
	switch {
	case c.ID != "" || len(c.Key)+len(c.Attributes) > 0:
		return badRequestf("one caller's history is at %s", CallerHistoryPath)
	case order == nil:
		return badRequestf(`"order" is cost, requests, refused, shadowed or quota, not %.16q`, c.Order)
	case top < -1:
		return badRequestf(`"top" is a number of callers, or -1 for all`)
	case top == -1:
		top = math.MaxInt
	}
	c.answer.Callers = []HistoryRow{}
	if c.within.Rules == nil {
		return nil
	}
	report, err := c.kept.Top(ctx, c.within, order, top, c.By != "")
	for _, e := range report.Entries {
		row := HistoryRow{
			Caller: Caller{Rule: e.Rule, Key: e.Key, ID: e.ID.String()}, Start: e.Start, Use: Use(e.Use),
			Used: e.Used, Limit: e.Limit, Unit: unitOf(e.Dollars),
		}
		if e.SeenMS != 0 { // a row may have only a refund
			row.LastSeen = time.UnixMilli(e.SeenMS).UTC()
		}
		c.answer.Callers = append(c.answer.Callers, row)
	}
	c.answer.More = report.More
	c.noteCoverage(report, c.within.Rules...)
	return err
}

func unitOf(dollars bool) string {
	if dollars {
		return "usd"
	}
	return ""
}

// callers returns the caller that the request names, under each rule that counts them.
func (c *historyCall) callers(ctx context.Context) (callers []Caller, err error) {
	if c.ID != "" {
		if c.Rule == "" || len(c.Key)+len(c.Attributes) > 0 {
			return nil, badRequestf("an id goes with the name of a rule, and with no key or attributes")
		}
		return []Caller{{Rule: c.within.Rules[0].Name, ID: c.ID}}, nil
	}
	counts, err := c.policy.Counts(ctx, policy.Caller{Rule: c.Rule, Key: c.Key, Attributes: c.Attributes})
	for _, count := range counts {
		masked, id := c.shown.Show(c.policy, count.Rule, count.Key)
		callers = append(callers, Caller{Rule: count.Rule, Key: masked, ID: id})
	}
	return callers, err
}

func (c *historyCall) series(ctx context.Context) error {
	if c.Order != "" || c.Top != 0 {
		return badRequestf(`"order" and "top" belong to a listing of all callers`)
	}
	callers, err := c.callers(ctx)
	if err != nil {
		return err
	}
	c.answer.Series = []HistorySeries{}
	for _, who := range callers {
		i := slices.IndexFunc(c.within.Rules, func(r policy.Rule) bool { return r.Name == who.Rule })
		if i < 0 {
			continue
		}
		var id override.ID
		if err := id.UnmarshalText([]byte(who.ID)); err != nil {
			return badRequestf("%v", err)
		}
		rule := c.within.Rules[i]
		within := c.within
		within.Rules = within.Rules[i : i+1]
		report, err := c.kept.Series(ctx, within, id)
		if err != nil {
			return err
		}
		series := HistorySeries{Caller: who, By: cmp.Or(c.By, "day"), Unit: unitOf(rule.Limit.InDollars())}
		for _, e := range report.Entries {
			series.Key, series.Unit = cmp.Or(who.Key, e.Key), unitOf(e.Dollars)
			series.Points = append(series.Points, HistoryPoint{e.Start, Use(e.Use)})
		}
		if report.MayLack {
			c.warnings = append(c.warnings, fmt.Sprintf("the history was at its cap (--history-max), "+
				"so some of this caller's use of rule %q may have been left out", rule.Name))
		}
		c.answer.Series = append(c.answer.Series, series)
		c.noteCoverage(report, rule)
	}
	return nil
}
