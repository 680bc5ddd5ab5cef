package weirhttp

import (
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/weir/weir/internal/exchange"
	"github.com/weir/weir/internal/linger"
	"github.com/weir/weir/policy"
)

// A Refusal is an answer of Weir's own, for [WithResponder] to write.
type Refusal struct {
	Status     int           // such as 429, 400 or 503, or a rule's own
	Message    string        // the reason, which is safe to show to the client
	RetryAfter time.Duration // 0 if no wait will help
	Rule       string        // the rule or limiter that refused, if one did
	Err        error         // why the request could not be judged, if so; it is not for the client
}

// fail answers a request for which its exchange returned err.
func (m *middleware) fail(w http.ResponseWriter, r *http.Request, err error) {
	m.refuse(w, r, m.reading.Door.Failure(r.Context(), err), nil)
}

// refuse sends a refusal, or a failure, which has no verdict.
func (m *middleware) refuse(w http.ResponseWriter, r *http.Request, answer exchange.Answer, v *policy.Verdict) {
	if m.respond != nil {
		m.callResponder(w, r, answer, v)
		return
	}
	buffer := buffers.Get().(*[]byte)
	body := m.reading.Render(w.Header(), r, &answer, (*buffer)[:0])
	if needsLinger(r) {
		// With its length declared, a client that reads while it sends has the whole answer at once, and can stop.
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		w.Header().Set("Connection", "close") // the end of the request's body may never be reached
		defer dropUpload(w, r)
	}
	w.WriteHeader(answer.Status)
	if len(body) > 0 {
		_, _ = w.Write(body)
	}
	*buffer = body
	buffers.Put(buffer)
}

// callResponder has the user's function write a refusal or failure.
func (m *middleware) callResponder(w http.ResponseWriter, r *http.Request, answer exchange.Answer, v *policy.Verdict) {
	s := m.newState(m.reading.Door.Current().Policy, w, r) // the function may call ClientIP and VerdictFrom
	defer s.copyBack(r)
	if v != nil {
		s.ctx.verdict.fill(v)
	} else {
		s.ctx.verdict.rare = new(Verdict)
	}
	if m.reading.ForwardAuth && answer.Status/100 == 2 { // a gateway takes any 2xx for admission
		answer.Status = answer.UsualStatus()
	}
	if answer.Status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	if needsLinger(r) {
		w.Header().Set("Connection", "close")
		defer dropUpload(w, r)
	}
	answer.SetHeaders(w.Header())
	s.writer.implicitStatus = int16(answer.Status)
	refusal := Refusal{answer.Status, answer.Message(), answer.RetryAfter, answer.RefusedBy(), answer.Err}
	m.respond(&s.writer, &s.request, refusal)
	s.writer.commit()
}

// buffers hold the bodies of refusals, since a flood is mostly refusals.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

// needsLinger reports whether net/http might reset r's connection before the client has read a refusal.
func needsLinger(r *http.Request) bool {
	isLarge := r.ContentLength < 0 || r.ContentLength > smallBody
	return isLarge && r.ProtoMajor == 1 && r.Body != nil && r.Context().Value(linger.ConnectionKey{}) == nil
}

// dropUpload sends the answer that has been written, and then drops the rest of r's body.
func dropUpload(w http.ResponseWriter, r *http.Request) {
	limit := linger.Time
	if server, ok := r.Context().Value(http.ServerContextKey).(*http.Server); ok && server.ReadTimeout > 0 {
		limit = min(limit, server.ReadTimeout)
	}
	control := http.NewResponseController(w)
	if control.Flush() == nil {
		linger.Drop(r.Body, control.SetReadDeadline, limit)
	}
}

// callOnRefused has the user's function write a refusal.
func (s *requestState) callOnRefused(answer exchange.Answer) {
	w := &s.writer
	w.implicitStatus = int16(answer.Status)
	answer.SetHeaders(w.Header())
	s.ctx.middleware.onRefused(w, &s.request, s.ctx.verdict.expand())
	w.commit()
}
