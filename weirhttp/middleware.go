package weirhttp

import (
	"math"
	"net/http"
	"sync"

	"github.com/weir/weir/internal/exchange"
	"github.com/weir/weir/internal/header"
	"github.com/weir/weir/internal/httpdoor"
	"github.com/weir/weir/internal/llmapi"
	"github.com/weir/weir/internal/policyaccess"
	"github.com/weir/weir/policy"
)

// A middleware translates between net/http and a door's exchanges.
type middleware struct {
	settings
	marksDegraded bool // it owns the Weir-Degraded header
}

// fullAbilities are those of a middleware, which stands around the handler.
var fullAbilities = exchange.Abilities{SeesBody: true, SeesEnd: true, SeesResponse: true, CanHold: true}

func newMiddleware(provider policy.Provider, s settings, config exchange.Config) *middleware {
	config.Logger, config.OmittedHeaders = s.logger, s.omitted
	s.reading.Door = exchange.NewDoor(provider, config)
	return &middleware{settings: s}
}

var sources = sync.Pool{New: func() any { return new(httpdoor.Source) }}

// decide also returns what replaces r's body, if a rule had it read.
func (m *middleware) decide(decider *exchange.Decider, r *http.Request) (exchange.Exchange, *httpdoor.BufferedBody, error) {
	if m.checks != nil {
		x, err := m.decideChecks(decider, r)
		return x, nil, err
	}
	s := sources.Get().(*httpdoor.Source)
	s.Config, s.Decider, s.Request = &m.reading, decider, r
	x, err := decider.Decide(r.Context(), s, policy.Request{Forward: !m.reading.ForwardAuth, Upstream: m.upstream})
	buffered := s.Buffered
	*s = httpdoor.Source{}
	sources.Put(s)
	return x, buffered, err
}

func (m *middleware) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { m.serve(w, r, next) })
}

// A requestState is what the user's code is given for one request, in one allocation. It is
// never pooled, since a handler may keep its request, context or headers for ever.
// Past 512 bytes, Go allocates it in a slower way.
type requestState struct {
	ctx     requestContext
	writer  writer
	request http.Request
}

func (m *middleware) newState(pol *policy.Policy, w http.ResponseWriter, r *http.Request) *requestState {
	s := new(requestState)
	s.ctx.Context, s.ctx.middleware, s.ctx.policy = r.Context(), m, pol
	s.writer.ResponseWriter = w
	s.request = *r.WithContext(&s.ctx)
	return s
}

func (m *middleware) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	decider := m.reading.Door.Current()
	// The state is made only when the user's code needs it, so a flood is refused without one.
	var s *requestState
	judged := r
	awaitsBody := r.ContentLength > 0 && decider.Policy.Shedder() != nil
	if awaitsBody || m.asksApplication() {
		s = m.newState(decider.Policy, w, r)
		judged = &s.request
		if m.skip != nil && m.skip(judged) {
			s.pass(w, r, next)
			return
		}
		if awaitsBody && r.ContentLength <= smallBody && r.Header.Get("Expect") == "" {
			newReadAhead(judged).fill() // before the request asks the shedder for a permit
		}
	}
	x, buffered, err := m.decide(decider, judged)
	if s != nil {
		s.copyBack(r)
	}
	if err != nil {
		m.fail(w, r, err)
		return
	}
	v := x.Verdict
	if !v.Allowed && (m.onRefused == nil || m.respond != nil || v.Response != nil) {
		m.refuse(w, r, x.Answer(), v)
		x.End()
		return
	}
	if err := checkForwarding(v, r); err != nil {
		x.Settle(r.Context(), exchange.Outcome{Response: &httpdoor.Response{Status: http.StatusUnauthorized, Report: &llmapi.Report{Free: true}}})
		x.End()
		m.fail(w, r, err)
		return
	}
	if s == nil {
		s = m.newState(decider.Policy, w, r)
	}
	defer s.end(x, r)
	if buffered != nil && (len(buffered.Data) > 0 || buffered.Err != nil) {
		s.request.Body = buffered
	}
	s.ctx.verdict.fill(v)
	if m.marksDegraded {
		s.markDegraded(v.Degraded)
	}
	if !v.Allowed {
		s.callOnRefused(x.Answer())
		return
	}
	x.LimitHeaders(&s.writer.fields)
	if v.Delay > 0 {
		release := watchForHangUp(&s.request)
		defer release()
	}
	if err := x.Wait(r.Context()); err != nil {
		s.writer.fields, s.writer.degraded = header.Fields{}, nil // they count a charge that was given back
		m.fail(w, r, err)
		return
	}
	if permit := policyaccess.Permit(v); permit != nil {
		s.holdPermit(permit)
	}
	if v.SetHeaders != nil {
		s.swapCredentials(v.SetHeaders)
	}
	if needed := v.ResponseAttributes(); len(needed) > 0 {
		s.serveWatched(x, s.watch(needed, buffered, decider.LLM), next)
		return
	}
	next.ServeHTTP(&s.writer, &s.request)
}

// asksApplication reports whether a decision calls the user's functions, which may call ClientIP.
func (m *middleware) asksApplication() bool {
	return m.reading.Key != nil || m.reading.Cost != nil || m.reading.Attributes != nil || m.checks != nil || m.skip != nil
}

// pass serves a request that the application skips.
func (s *requestState) pass(w http.ResponseWriter, r *http.Request, next http.Handler) {
	s.ctx.verdict.remaining = math.MaxInt64
	if s.ctx.middleware.marksDegraded {
		s.markDegraded(nil)
	}
	defer s.copyBack(r)
	next.ServeHTTP(w, &s.request)
}

// serveWatched settles x by the response, even if next panics, as a reverse proxy
// does when its upstream breaks off.
func (s *requestState) serveWatched(x exchange.Exchange, w *watcher, next http.Handler) {
	returned := false
	defer func() {
		if returned && w.inFramework && w.SentHeader == nil {
			s.settleLate(x, w)
			return
		}
		w.finish(returned)
		if w.err != nil {
			s.ctx.middleware.reading.Door.LogFailure(s.ctx.Context, "a response could not be read for its cost", w.err)
		}
		s.settleBy(x, &w.Response)
	}()
	next.ServeHTTP(&s.writer, &s.request)
	returned = true
}

func (s *requestState) settleBy(x exchange.Exchange, r *httpdoor.Response) {
	succeeded := r.Status < http.StatusMultipleChoices
	x.Settle(s.ctx.Context, exchange.Outcome{Response: r, Cost: &s.ctx.cost, Succeeded: succeeded})
}

// end runs however the request ends, by a panic too.
func (s *requestState) end(x exchange.Exchange, original *http.Request) {
	if !s.writer.settlesLate {
		x.Settle(s.ctx.Context, exchange.Outcome{Cost: &s.ctx.cost}) // only the first settlement counts
		x.End()
	}
	if !s.writer.hijacked {
		s.writer.addHeaders(http.StatusOK)
	}
	s.copyBack(original)
}

// copyBack is needed because the server deletes an upload's temporary files, and
// outer middleware reads the route, through the request that they passed in.
func (s *requestState) copyBack(original *http.Request) {
	if s.request.MultipartForm != original.MultipartForm {
		original.MultipartForm = s.request.MultipartForm
	}
	if s.request.Pattern != original.Pattern {
		original.Pattern = s.request.Pattern
	}
}
