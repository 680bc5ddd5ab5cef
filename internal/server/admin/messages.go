package admin

import (
	"time"

	"github.com/weir/weir/policy"
)

// A Request is the body of a POST. It names a caller by Caller or Attributes, or by Rule with Key or ID.
type Request struct {
	Rule       string            `json:"rule,omitzero"`
	Key        []string          `json:"key,omitempty"`
	ID         string            `json:"id,omitzero"`
	Attributes map[string]string `json:"attributes,omitempty"`
	// Caller is Attributes as one line that a person typed, such as `client.id="acme", plan=pro`.
	// A value by itself, such as 203.0.113.9, will do where it can mean only one attribute.
	Caller string `json:"caller,omitzero"`
	// Limit is the override to set or, in a removal, the only one to remove. "blocked" sets a block.
	Limit string `json:"limit,omitzero"`
	For   string `json:"for,omitzero"`
	// Note is kept with an override or block, for other operators.
	Note string `json:"note,omitzero"`
	// Change is an earlier [Answer]'s Change, and the whole body of POST /v1/undo.
	Change string `json:"change,omitzero"`
}

// An Answer has the list that was asked for.
type Answer struct {
	Rules     []Rule            `json:"rules,omitzero"`
	Usage     []Usage           `json:"usage,omitzero"`
	Reset     []Caller          `json:"reset,omitzero"`
	Overrides []policy.Override `json:"overrides,omitzero"` // listed, set, or put back by an undo
	Removed   []policy.Override `json:"removed,omitzero"`   // empty if a removal by id finds it gone already
	Blocks    []Block           `json:"blocks,omitzero"`
	// Total is how many entries of a listing match, on all its pages. GET /v1/overrides and GET /v1/blocks take
	// the query parameters search (text in the rule, key, id, limit or note), rule, offset and count.
	// With count, the newest come first.
	Total int `json:"total,omitzero"`
	// Replaced has the overrides whose place the new ones took.
	Replaced []policy.Override `json:"replaced,omitempty"`
	// Change names the setting or removal that was just made. For an hour, POST /v1/undo takes it back,
	// at any node. That gets 409 if the same overrides have been changed again.
	Change  string `json:"change,omitzero"`
	Warning string `json:"warning,omitzero"`
}

// A Rule is what an operator needs to know of one to name a caller.
type Rule struct {
	Name   string        `json:"name"`
	Limit  string        `json:"limit"`
	Key    []string      `json:"key"`
	Action policy.Action `json:"action"`
}

// RuleOf returns r as an operator sees it.
func RuleOf(r policy.Rule) Rule { return Rule{r.Name, r.Limit.String(), r.Key, r.Action} }

// A Caller is one key under one rule.
type Caller struct {
	Rule string `json:"rule"`
	Key  string `json:"key"` // masked
	ID   string `json:"id"`
}

// Usage is where a caller stands under one rule. A limit that counts nothing has no numbers but 0.
type Usage struct {
	Caller       `json:",inline"`
	Limit        string `json:"limit"`
	Source       string `json:"source"`
	Capacity     int64  `json:"capacity"`
	Used         int64  `json:"used"`
	Remaining    int64  `json:"remaining"`
	ResetAfterMS int64  `json:"reset_after_ms"`
	// Cost is that of the request for which Refused and RetryAfterMS hold: the least that the rule charges.
	Cost         int64 `json:"cost"`
	Refused      bool  `json:"refused"`
	RetryAfterMS int64 `json:"retry_after_ms"`
	// Status is the whole answer in words. It starts with "ok" only if the caller has a count and is admitted.
	Status string `json:"status"`
	// NoCount says that nothing is counted for this key: it has not called lately, or is misspelled.
	NoCount bool `json:"no_count,omitzero"`
	// Unknown says that the caller's limit or key is not known, so the numbers are 0. Status says what to add.
	Unknown  bool             `json:"unknown,omitzero"`
	Override *policy.Override `json:"override,omitzero"`
}

// A BlockKind says what has blocked a caller.
type BlockKind string

const (
	// ByOperator is lifted by POST /v1/overrides/remove with its Rule and ID.
	ByOperator BlockKind = "operator"
	// ByBlockFor is a rule's ban on a caller who went over its limit. POST /v1/reset with its Rule and ID lifts it.
	ByBlockFor BlockKind = "block_for"
)

// A Block is an entry of GET /v1/blocks. Its Rule is empty if it holds under every rule.
type Block struct {
	Caller  `json:",inline"`
	Kind    BlockKind `json:"kind"`
	Created time.Time `json:"created,omitzero"`
	Expires time.Time `json:"expires,omitzero"` // zero if it has no end
	Note    string    `json:"note,omitzero"`
}
