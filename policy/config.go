package policy

import (
	"fmt"
	"time"

	"github.com/weir/weir"
)

// Config is a policy as written. [New] checks and compiles it.
type Config struct {
	// TrustedProxies are the peers whose word on the client's address is taken,
	// in the forms that [ParseAddrSet] reads. By default there are none.
	TrustedProxies []string
	// ClientIPHeader is where those proxies put the address; X-Forwarded-For by default.
	ClientIPHeader string
	// Rules all apply to a request that they match, and are charged all or none.
	Rules []Rule
}

// A Rule gives each key among the requests that it matches a budget.
type Rule struct {
	// Name identifies the rule's counts in the store. It is printable ASCII with no
	// " or \, since it goes out in headers, and unique whatever the letter case.
	Name   string
	Match  Match // empty: every request
	Unless Match // empty: no exception
	// Key lists the attributes whose values name a budget. With none, all
	// requests share one.
	Key       []string
	OnMissing OnMissing
	Limit     weir.Limit
	// Limiter, in place of Limit, has the rule count on an existing limiter, with
	// that limiter's limit and store. Name is then only a label, by default the limiter's.
	Limiter *weir.Limiter
	// Cost is searched for the first entry that matches. With none, a request costs 1.
	Cost []Cost
	// MaxDelay has a bucket hold a request up to this long rather than refuse it.
	MaxDelay time.Duration
	// OnStoreError says what the rule does while a shared store cannot answer; [weir.FailLocal] by default.
	OnStoreError weir.FailureMode
	// Fallback is the limit that each process then enforces by itself, in place of Limit.
	Fallback weir.Limit
	// Sync says how the rule uses a shared store; [SyncExact] by default.
	Sync Sync
}

// Sync says how a rule uses a shared store.
type Sync string

const (
	SyncExact Sync = "exact" // ask the store about every request
	SyncLease Sync = "lease" // spend slices of a busy key's budget locally; see [weir.WithLease]
)

// Match maps attribute names to values. It holds if every attribute has one of
// its values. In a value, * is any text; [Present] and [Absent] test for a value;
// ip takes address ranges; and in a path, {name} is one segment, which the rule
// can then use as path.name.
type Match map[string][]string

// Values in a [Match] that test whether an attribute has a value. Empty is absent.
const (
	Present = "present"
	Absent  = "absent"
)

// Cost is what a request costs if Match holds: Amount or, if Attribute is set,
// that attribute's value (1 if it is absent).
type Cost struct {
	Match     Match
	Amount    int64
	Attribute string
}

// OnMissing says what a rule does with a request that lacks a part of its key.
type OnMissing string

// A CORS preflight that lacks the key is skipped under each of these.
const (
	MissingIP     OnMissing = "ip"     // the default: count it under its ip, apart from every real key
	MissingSkip   OnMissing = "skip"   // exempt it, and count the exemption
	MissingReject OnMissing = "reject" // fail with ErrBadRequest
)

// SingleLimit returns the policy that one limit stands for: a rule named
// "default", keyed on the attribute key, else ip, and costing the attribute cost, else 1.
func SingleLimit(l weir.Limit) Config {
	return Config{Rules: []Rule{{Name: "default", Key: []string{"key"}, Limit: l, Cost: []Cost{{Attribute: "cost"}}}}}
}

// A ConfigError is a fault in a [Config].
type ConfigError struct {
	Field string // as a policy file spells it, such as rules[2].match.path
	Err   error
	// Unknown, if set, is a word that should have been one of Known.
	Unknown string
	Known   []string
}

func (e *ConfigError) Error() string { return e.Field + ": " + e.Err.Error() }
func (e *ConfigError) Unwrap() error { return e.Err }

func configErrorf(field, format string, args ...any) *ConfigError {
	return &ConfigError{Field: field, Err: fmt.Errorf(format, args...)}
}
