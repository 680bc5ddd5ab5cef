package policy

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/shed"
)

// Config is a policy as written. [New] checks and compiles it.
type Config struct {
	// TrustedProxies are the peers whose word on the client's address is taken: addresses, CIDR
	// ranges, "loopback", or "private" (RFC 1918, RFC 4193 and loopback). By default there are none.
	TrustedProxies []string
	// ClientIPHeader is where those proxies put the address; X-Forwarded-For by default.
	ClientIPHeader string
	// Attributes defines plain names, each as the first of a list of attributes that is
	// present. With Client set, plan and priority default to client.plan and client.priority.
	Attributes map[string][]string
	// Lists are what a match on ip names as list.NAME. A name in lower case is found in any letter case.
	Lists map[string]*AddressList
	// JWT, Client and Country supply jwt.*, client.* and country.
	JWT, Client, Country *Resolver
	// Normalizers returns the normalizer that a rule's Normalize names, such as "phone GB".
	Normalizers func(name string) (Normalizer, error)
	// LLM, if set, supplies llm.*.
	LLM *LLM
	// Upstreams is searched for the first entry that an admitted request matches.
	Upstreams []Upstream
	// Rules all apply to a request that they match, and are charged all or none.
	Rules []Rule
	// Shed, if set, turns requests away while the service is overloaded; see [Request.Shed].
	// Give the next version of a policy the same one, to keep what it has learned.
	Shed *shed.Shedder
	// Alerts says where a server sends the events of rules that have AlertAt.
	Alerts *Alerts
}

// Alerts is a receiver of Standard Webhooks.
type Alerts struct {
	URL    string
	Secret string // signs each event; "whsec_" and base64, or any other text
}

// A Resolver supplies a family of attributes from the value of another. A value
// that the request's [Source] has for one of them, or for a name in Config.Attributes, wins.
type Resolver struct {
	// From names the attribute to resolve, such as bearer, header.x-api-key or ip.
	// Of several, with commas between them, the first that is present counts.
	From string
	// Resolve is called at most once a decision, and only if a rule needs it and From is present.
	// For ip, value is the whole address, unwrapped. The result is asked for each attribute that is needed;
	// nil has none. An error ends the decision, unless it is an [IdentityFailure].
	Resolve func(ctx context.Context, value string) (Source, error)
	// ResolveWithIP, in place of Resolve, is also told the request's ip as a key
	// has it, so IPv6 by its /64. That is empty if the request has none.
	ResolveWithIP func(ctx context.Context, value, ip string) (Source, error)
	// ByID, if set for Config.Client, returns the client of a request that has client.id and lacks From, or nil.
	ByID func(id string) Source
	// Fields, if set for Config.Client, has the name, in lower case, and the value of every field of every client.
	// [Policy.Warnings] compares them with what the rules expect.
	Fields iter.Seq2[string, string]
	// About says for people where the answers come from, such as "the file clients.yaml". It holds no secret.
	About string
	// Remote says that it asks over the network.
	Remote bool
	// Unusable, if set, hears of an answer with a value that a rule cannot use, such as a quota that
	// is no limit. The request, which is not at fault, is then judged as if that value were absent,
	// except that unlimited never stands in for a quota. Otherwise it fails with [ErrBadRequest].
	Unusable func(answer Source, why error)
}

// A Normalizer returns the one spelling of a value. An error makes the request a
// bad one; its text goes to the client, so it must not quote the value.
type Normalizer func(value string) (string, error)

// An Upstream is where a proxy sends the requests that match. Its Match may use
// the attribute degraded, whose values are the names in [Verdict.Degraded].
type Upstream struct {
	Match Match
	URL   string // http://, https:// or h2c://; it may have a path, but no user, query or fragment
	// Provider names it among the prices of [LLM]. By default its URL does, or else each model's name.
	Provider string
	// SetHeaders are the operator's own credentials, which replace the caller's key. Unless Anonymous
	// is set, they are only for callers that Config.Client or Config.JWT has identified.
	SetHeaders map[string]string
	Anonymous  bool
}

// A Rule gives each key among the requests that it matches a budget.
type Rule struct {
	// Name identifies the rule's counts in the store. It is printable ASCII with no
	// " or \, since it goes out in headers, and unique whatever the letter case.
	Name   string
	Match  Match // empty: every request
	Unless Match // empty: no exception
	// UnlessAny has further exceptions, of which any one exempts a request.
	UnlessAny []Match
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
	// Fallback is a limit that each process then enforces as well; see [weir.WithFallback].
	Fallback weir.Limit
	// Sync says how the rule uses a shared store; [SyncExact] by default.
	Sync Sync
	// SyncEvery is the time between syncs under [SyncPeriodic]; [weir.DefaultSyncEvery] by default.
	SyncEvery time.Duration

	// Normalize names a normalizer for the key's first body.* part or, with none, its first part other than ip.
	Normalize string
	// Plans replaces Limit by the value of the attribute plan, in any letter case.
	Plans map[string]weir.Limit
	// LimitFrom names an attribute that, if present, replaces Limit and Plans. Its value
	// is a limit, or a bare number that keeps the period and algorithm.
	LimitFrom string
	// Settle names the attribute that holds the true cost once the request is served:
	// a response.* one, or a plain name. If it is absent the estimate stands.
	// It may be a sum, "a + b", and a list of which the first that is present counts, "a + b, c".
	Settle string
	// RefundIf gives the charge back if it holds for the response. In response.status, 5xx is any of 500 to 599.
	RefundIf Match
	// Action says what happens to a request that does not fit; [ActionReject] by default.
	Action Action
	// BlockFor refuses a key for this long once it is over. Refusals meanwhile do not extend it.
	BlockFor time.Duration
	// ThenBlockFor has the lengths of a key's second and later blocks, of which the last repeats.
	// A day after the end of its last block, a key starts again at BlockFor.
	ThenBlockFor []time.Duration
	// Reserve keeps a percentage of the budget for each priority and those above it. The shares add up.
	Reserve map[Priority]float64
	// Response replaces the HTTP answer to a request that this rule refuses.
	Response *Response
	// HideHeaders keeps the rule's numbers from the client.
	HideHeaders bool
	// History is for how long a server keeps each caller's use of the rule. If it is 0, none is kept.
	History time.Duration
	// AlertAt lists the percentages of a window or a quota at which a server sends an event to Config.Alerts.
	AlertAt []float64
}

// Action says what a rule does with a request that does not fit it.
type Action string

// Degrade and shadow rules never refuse or delay, and are charged only if the request fits and is admitted.
const (
	ActionReject  Action = "reject"
	ActionDegrade Action = "degrade" // admit it, and name the rule in Verdict.Degraded
	ActionShadow  Action = "shadow"  // name the rule in Verdict.Shadowed, and change nothing else
)

// Priority is a value of the attribute priority. Any other value, or none, is normal.
type Priority string

// The priorities, from the lowest.
const (
	PriorityLow      Priority = "low"
	PriorityNormal   Priority = "normal"
	PriorityHigh     Priority = "high"
	PriorityCritical Priority = "critical"
)

// A Response is a rule's own answer to the requests that it refuses.
type Response struct {
	Status  int               // from 200 to 599; 0 keeps the usual one
	Body    string            // empty keeps the usual one
	Headers map[string]string // set on top of the usual ones
}

// Sync says how a rule uses a shared store.
type Sync string

// The ways to use a shared store. If a plan, LimitFrom or an override brings
// a limit whose algorithm the rule's way cannot serve, the store decides under that limit.
const (
	SyncExact    Sync = "exact"    // ask the store about every request
	SyncLease    Sync = "lease"    // spend slices of a busy key's budget locally; see [weir.WithLease]
	SyncPeriodic Sync = "periodic" // decide locally, and send the charges in batches; see [weir.WithPeriodicSync]
)

// Match maps attribute names to values. It holds if every attribute has one of
// its values. In a value, * is any text; [Present] and [Absent] test for a value;
// ip takes address ranges and list.NAME; and in a path, {name} is one segment, which
// the rule can then use as path.name.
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

// Under each of these, a CORS preflight that lacks the key is skipped, and any
// other request that lacks a body.* part of it is a bad one.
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
