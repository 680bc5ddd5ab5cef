package weirhttp

import (
	"net/http"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/exchange"
	"github.com/weir/weir/internal/history/own"
	"github.com/weir/weir/internal/httpdoor"
	"github.com/weir/weir/internal/ipaddr"
	"github.com/weir/weir/internal/roundup"
	"github.com/weir/weir/policy"
)

// UsagePath is where clients expect [UsageHandler].
const UsagePath = "/.well-known/ratelimit"

// UsageHandler shows a client where it stands under each rule that counts it, and
// charges nothing. Give it the options of [Enforce], and serve it outside that
// middleware, so that a client who is over a limit can still ask. Each address may ask
// 60 times a minute, since the answer tells a real API key from a guessed one.
func UsageHandler(provider policy.Provider, opts ...Option) http.Handler {
	m := newMiddleware(provider, settingsOf(opts), exchange.Config{Name: "weirhttp", Abilities: fullAbilities})
	store := weir.NewMemoryStore(weir.WithMaxMemory(16 << 20))
	askers, _ := weir.New("usage", weir.MustLimit("60/min"), weir.WithStore(store)) // the arguments are valid
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			w.Header().Set("Allow", "GET, HEAD")
			m.refuse(w, r, exchange.Problem(http.StatusMethodNotAllowed, "Usage is read with GET.", 0), nil)
			return
		}
		decider := m.reading.Door.Current()
		client, _ := m.reading.FindClient(decider.Policy, r)
		addr, _ := ipaddr.Parse(client)
		if d, _ := askers.Allow(r.Context(), ipaddr.ClientRange(addr).String()); !d.Allowed {
			const detail = "Usage may be read 60 times a minute."
			m.refuse(w, r, exchange.Problem(http.StatusTooManyRequests, detail, max(d.RetryAfter, time.Second)), nil)
			return
		}
		m.showUsage(decider, w, r)
	})
}

type usage struct {
	Rule         string `json:"rule"`
	Limit        int64  `json:"limit"`
	Used         int64  `json:"used"`
	Remaining    int64  `json:"remaining"`
	ResetAfterMS int64  `json:"reset_after_ms"`
	Blocked      bool   `json:"blocked,omitzero"`
	// History is there if it was asked for, and the rule has one.
	History []own.Point `json:"history,omitzero"`
}

// historySpans has the values of the parameter history.
var historySpans = map[string]time.Duration{"hour": time.Hour, "day": 24 * time.Hour}

func (m *middleware) showUsage(decider *exchange.Decider, w http.ResponseWriter, r *http.Request) {
	query, readHistory := r.URL.Query(), own.From(r.Context())
	span := historySpans[query.Get("history")]
	if query.Has("history") && (span == 0 || readHistory == nil) {
		detail := "Ask for history=day or history=hour."
		if readHistory == nil {
			detail = "This server keeps no history."
		}
		m.refuse(w, r, exchange.Problem(http.StatusBadRequest, detail, 0), nil)
		return
	}
	state := m.newState(decider.Policy, w, r)
	src := &httpdoor.Source{Config: &m.reading, Decider: decider, Request: &state.request, IgnoreBody: true}
	standings, err := decider.Policy.Usage(r.Context(), src)
	if err != nil {
		m.fail(w, r, err)
		return
	}
	limits := make([]usage, len(standings))
	for i, s := range standings {
		limits[i] = usage{s.Rule, s.Limit.Capacity(), s.Used, s.Remaining, roundup.Millis(s.ResetAfter), s.Limit == weir.Blocked(), nil}
		if span == 0 {
			continue
		}
		limits[i].History, err = readHistory(r.Context(), decider.Policy.Rules()[s.Index], s.Key, span)
		if err != nil {
			m.fail(w, r, err)
			return
		}
	}
	h := w.Header()
	h.Set("Content-Type", "application/json")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	_ = json.MarshalEncode(jsontext.NewEncoder(w), map[string][]usage{"limits": limits})
}
