// Package weirhttp limits HTTP requests.
//
// [PerIP], [Limit], [Checks] and [Enforce] return net/http middleware, for a limit's text, a
// limiter, checks of your own choosing and a policy. [Admit] runs any of them in a framework such as gin or echo.
//
// A refused request gets 429 with Retry-After and an RFC 9457 problem body, or 403
// if it is blocked. One that the rules cannot judge gets 400 or 413, and 503 means that the
// store failed or the request was shed.
// Answers carry the X-RateLimit-* headers and the IETF RateLimit fields.
package weirhttp

import (
	"net/http"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/exchange"
	"github.com/weir/weir/policy"
)

// PerIP gives each client address a limit, such as "100/min", counted in memory.
// Behind a proxy, add [WithTrustedProxies]. It panics if limit or an option is
// invalid: for text from a user, call [weir.ParseLimit] and [Limit].
func PerIP(limit string, opts ...LimitOption) func(http.Handler) http.Handler {
	lim, err := weir.New("per-ip", weir.MustLimit(limit))
	if err != nil {
		panic(err)
	}
	return Limit(lim, opts...)
}

// Limit charges each request to lim: by default 1, under the client's address.
// It panics if an option is invalid.
func Limit(lim *weir.Limiter, opts ...LimitOption) func(http.Handler) http.Handler {
	s := settingsOf(opts)
	pol := exchange.PolicyFor("weirhttp", lim, s.config, s.rule)
	return newMiddleware(pol, s, exchange.Config{Name: "weirhttp", Abilities: fullAbilities}).wrap
}

// Enforce judges each request by the policy in force, which also says which proxies
// to trust. provider is a [*policy.Policy], or something that reloads one.
func Enforce(provider policy.Provider, opts ...Option) func(http.Handler) http.Handler {
	s := settingsOf(opts)
	m := newMiddleware(provider, s, exchange.Config{Name: "weirhttp", Abilities: fullAbilities, Inputs: s.inputs()})
	m.marksDegraded = true
	if _, fixed := provider.(*policy.Policy); fixed {
		m.reading.Door.Current() // so that its warnings are logged at the start
	}
	return m.wrap
}
