package weirhttp

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/exchange"
	"github.com/weir/weir/internal/header"
	"github.com/weir/weir/policy"
)

// Checks charges each request the checks that choose returns for it, all or none. With [weir.Limiter.With] their
// limits can come from your own database. A request with no checks passes. choose may call [ClientIP].
//
// If choose fails, the request gets 503, or 400 with the error's text if that wraps [policy.ErrBadRequest].
// [WithResponder] can answer otherwise. Checks panics if an option is invalid.
func Checks(choose func(*http.Request) ([]weir.Check, error), opts ...LimitOption) func(http.Handler) http.Handler {
	s := settingsOf(opts)
	if s.Key != nil || s.Cost != nil {
		panic("weirhttp: each check has its own key and cost, so Checks takes neither WithKey nor WithCost")
	}
	s.checks = choose
	standIn, _ := weir.New("checks", weir.Unlimited()) // the arguments are valid
	maxDelay := s.rule.MaxDelay
	if maxDelay > 0 {
		s.checks = func(r *http.Request) ([]weir.Check, error) {
			checks, err := choose(r)
			checks = slices.Clone(checks)
			for i := range checks {
				checks[i].MaxWait = cmp.Or(checks[i].MaxWait, maxDelay)
			}
			return checks, err
		}
	}
	pol := exchange.PolicyFor("weirhttp", standIn, s.config, policy.Rule{})
	m := newMiddleware(pol, s, exchange.Config{Name: "weirhttp", Abilities: fullAbilities})
	m.marksDegraded = true // by an advisory check
	return m.wrap
}

func (m *middleware) decideChecks(decider *exchange.Decider, r *http.Request) (exchange.Exchange, error) {
	checks, err := m.checks(r)
	if err != nil {
		return exchange.Exchange{}, err
	}
	x, err := decider.Decide(r.Context(), policy.Map{}, policy.Request{Checks: append([]weir.Check{}, checks...)})
	if err == nil {
		header.ShowEachRuleOnce(x.Verdict)
	}
	return x, err
}
