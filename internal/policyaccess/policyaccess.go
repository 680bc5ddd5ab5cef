// Package policyaccess lets Weir's own packages ask a policy for what its public API leaves out.
package policyaccess

import (
	"errors"
	"log/slog"
	"net/netip"

	"github.com/weir/weir"
	"github.com/weir/weir/shed"
)

// Of returns the internals of a *policy.Policy, and allocates nothing. Package policy sets it.
var Of func(Policy) Internals

// Permit returns a request's permit from the shedder once Wait has returned, or nil. Done, Settle and
// Cancel give it up. A door tells it when the response begins. Package policy sets this too.
var Permit func(Verdict) *shed.Permit

// ErrBodyPending is the error of a source that can get the request's body, but does not have it yet.
// It ends a decision even under a shadow rule, and no observer hears of it.
var ErrBodyPending = errors.New("a rule reads the request's body")

// Policy stands for *policy.Policy, which cannot be named here: package policy imports this one.
type Policy interface{ Shedder() *shed.Shedder }

// Verdict stands for *policy.Verdict in the same way.
type Verdict interface{ Release() }

// Internals is the part of a policy that only Weir's own packages use.
type Internals interface {
	// Recycle releases a verdict and lets a later decision reuse all of its memory. Neither it nor its
	// slices may be used afterwards, since they belong to another request by then. Its strings stay valid.
	Recycle(Verdict)

	// Trusts reports whether addr is one of the trusted proxies.
	Trusts(addr netip.Addr) bool
	// ClientIPHeader returns the header in which trusted proxies name the client, as http.Header spells it.
	ClientIPHeader() string
	// ReportProxy takes the policy.IdentityFailure of a front door that had to use a proxy's address for its
	// client's. It tells the observers, and warns log, or [slog.Default] if that is nil, at most once a minute.
	ReportProxy(failure error, proxy string, log *slog.Logger)

	// CallerKeys returns the names of the attributes by which clients and tokens are found, if an upstream has SetHeaders.
	CallerKeys() []string

	// MaskKey returns a rule's key as one short line of printable text, with its secrets masked:
	// "alice, 203.0.113.9", "sk-l…(Zk3x9Q)" or "ip 203.0.113.9". If there is no such rule, all is masked.
	MaskKey(rule, key string) string
	// Skips returns how many requests a rule has exempted for lack of its key.
	Skips(rule string) int64
	// MissingCosts returns how many requests a rule has settled at their estimate, for lack of a true cost.
	MissingCosts(rule string) int64
	// OverrideOf returns the limit that overrides a rule for a key, or the zero Limit.
	OverrideOf(rule, key string) weir.Limit
	// StoreErr returns why the policy's shared store is held to be down, or nil.
	StoreErr() error

	// Inputs returns the attributes that the application has to supply.
	Inputs() []Input
	// IsOwnName reports whether a canonical name is an application's own, and not one such as ip or header.accept.
	IsOwnName(name string) bool
	// Reads returns a list for each attribute that a rule reads to judge a request: its index in
	// Policy.Attributes, then the indexes of those that can give it a value, as bearer does for jwt.sub.
	Reads(rule string) [][]int

	// ClientChecker returns a function that says why a client's own values would make its requests bad
	// ones: a limit or a cost that cannot be read, or two values where a rule needs one.
	// The function is not safe for concurrent use.
	ClientChecker() func(Client) error
	// LogUnfoldedOverrides warns of each stored override whose key no request can have.
	LogUnfoldedOverrides(log *slog.Logger)
}

// An Input is an attribute that rules read and that Weir finds in no request, such as user.
// An application or a caller of the decision API has to supply it.
type Input struct {
	Name   string
	Index  int      // in Policy.Attributes
	Names  []string // under which it can be supplied: its own, and any that it is derived from
	InKey  bool     // it is part of some rule's key
	Effect string   // what a rule does with a request that lacks it, in words
}

// A Client is an entry of a clients file. The names of its fields are in lower case.
type Client interface {
	AppendValues(dst []string, field string) []string
}
