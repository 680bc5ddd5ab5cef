package weirhttp

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/exchange"
	"github.com/weir/weir/internal/header"
	"github.com/weir/weir/policy"
)

// Checks charges each request the checks that choose returns for it, all or none. With [weir.Limiter.With] their
// limits can come from your own database. A request with no checks passes. choose may call [ClientIP].
//
// If choose fails, the request gets 503, or 400 with the error's text if that wraps [policy.ErrBadRequest].
// A key that is too long or a negative cost gets 400. Any other invalid check, such as one with no limiter or
// no limit, or a second one of the same limiter and key, is logged and gets 503.
// [WithResponder] can answer otherwise. Checks panics if an option is invalid.
func Checks(choose func(*http.Request) ([]weir.Check, error), opts ...LimitOption) func(http.Handler) http.Handler {
	s := settingsOf(opts)
	if s.reading.Key != nil || s.reading.Cost != nil {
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
	switch {
	case err == nil:
		header.ShowEachRuleOnce(x.Verdict)
		blameEachLimiterOnce(x.Verdict.Limits)
	case errors.Is(err, policy.ErrBadRequest) && !slices.ContainsFunc(checks, hasBadInput): // the application's mistake
		err = fmt.Errorf("%w checks%s", weir.ErrInvalid, strings.TrimPrefix(err.Error(), policy.ErrBadRequest.Error()))
	}
	return x, err
}

// blameEachLimiterOnce keeps a limiter that refused under several keys from being named twice in the answer.
func blameEachLimiterOnce(limits []policy.Standing) {
	for i := range limits {
		if s := &limits[i]; s.Refused && !s.Shown {
			s.Refused = false
			s.Refused = !slices.ContainsFunc(limits, func(o policy.Standing) bool { return o.Refused && o.Rule == s.Rule })
		}
	}
}

// hasBadInput reports whether a check is invalid in a part that comes from the request.
func hasBadInput(c weir.Check) bool { return len(c.Key) > weir.MaxKeyLength || c.Cost < 0 }
