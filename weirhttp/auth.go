package weirhttp

import (
	"net/http"
	"time"

	"github.com/weir/weir/internal/exchange"
	"github.com/weir/weir/internal/header"
	"github.com/weir/weir/policy"
)

// AuthHandler judges a request that a gateway will serve, given as the client sent
// it but without its body. An admitted request gets an empty 200 with the rate limit
// headers, after any delay. Any other gets the answer of [Enforce], but never a 2xx.
//
// A request gets 500, and is charged nothing, if a rule needs its body or its end:
// body.*, settle, refund_if or a concurrent limit. Such rules are logged when a policy
// is first used. [OnRefused] does not apply, and no load is shed.
func AuthHandler(provider policy.Provider, opts ...Option) http.Handler {
	s := settingsOf(opts)
	s.reading.ForwardAuth = true
	config := exchange.Config{Name: "forward auth", Abilities: exchange.Abilities{CanHold: true}, Inputs: s.inputs()}
	return http.HandlerFunc(newMiddleware(provider, s, config).authorize)
}

// answerTimeout bounds the writing of an answer that was delayed.
const answerTimeout = 10 * time.Second

func (m *middleware) authorize(w http.ResponseWriter, r *http.Request) {
	decider := m.reading.Door.Current()
	if m.asksApplication() {
		r = &m.newState(decider.Policy, w, r).request
	}
	if m.skip != nil && m.skip(r) {
		w.WriteHeader(http.StatusOK)
		return
	}
	x, _, err := m.decide(decider, r)
	if err != nil {
		m.fail(w, r, err)
		return
	}
	defer x.End()
	answer := x.Answer()
	if answer.Kind != exchange.Admitted {
		m.refuse(w, r, answer, x.Verdict)
		return
	}
	h := w.Header()
	answer.SetHeaders(h) // before the wait, since their times count from the decision
	if delay := x.Verdict.Delay; delay > 0 {
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(delay + answerTimeout))
		if err := x.Wait(r.Context()); err != nil {
			for _, name := range append(header.FieldNames[:], HeaderDegraded) {
				delete(h, name) // they count a charge that was given back
			}
			m.fail(w, r, err)
			return
		}
	}
	w.WriteHeader(answer.Status)
}
