package admin

import "time"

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
	LastSeen time.Time `json:"last_seen"`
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
}
