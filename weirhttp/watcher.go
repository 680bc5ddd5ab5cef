package weirhttp

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"slices"

	"github.com/weir/weir/internal/httpdoor"
	"github.com/weir/weir/internal/httpdoor/body"
	"github.com/weir/weir/internal/inflate"
	"github.com/weir/weir/internal/llmapi"
	"github.com/weir/weir/llm"
	"github.com/weir/weir/policy"
)

// A watcher passes a response on as it comes, and notes what rules need of it.
// It lies beneath a [writer], and only if a rule needs it.
type watcher struct {
	http.ResponseWriter
	httpdoor.Response
	grace    *graceContext
	fields   []string // of the body
	needsEnd bool     // the body or a trailer is needed
	body     *body.Response
	err      error // why the fields could not be read

	// For a call to a model.
	call     *llmapi.Call
	answer   *llmapi.Answer
	delivery llmapi.Delivery
	cancels  bool // it ends when its client leaves

	// For [Admit].
	bypassed    bool             // the handler writes elsewhere
	inFramework bool             // the response may begin after the handler has returned
	onLateStart func(status int) // called if it does
}

// watch puts a watcher between the handler and the client.
func (s *requestState) watch(needed []*policy.Attribute, buffered *httpdoor.BufferedBody, section *policy.LLM) *watcher {
	w := &watcher{ResponseWriter: s.writer.ResponseWriter}
	w.HasDeadline = s.request.Header["Grpc-Timeout"] != nil
	for _, a := range needed {
		if a.Part == "body" {
			w.fields = append(w.fields, a.Field)
		}
		if a.Kind == policy.KindLLM && buffered != nil {
			w.call = buffered.Call
		}
		w.needsEnd = w.needsEnd || a.Part == "body" || a.Part == "trailer" || w.call != nil
	}
	if len(w.fields) > 0 {
		inflate.Restrict(s.copyHeader())
	}
	w.grace = newGraceContext(&s.ctx, cmp.Or(s.ctx.middleware.hangUpGrace, defaultHangUpGrace))
	ctx := context.Context(w.grace)
	if w.call != nil {
		s.copyHeader()
		w.call.Prepare(&s.request)
		ctx, w.cancels = llmapi.WithDelivery(ctx, &w.delivery), section.CancelOnHangUp
	}
	if w.cancels {
		w.grace.waive()
	}
	s.request = *s.request.WithContext(ctx)
	s.writer.ResponseWriter = w
	return w
}

// begin notes the status and header, once.
func (w *watcher) begin(status int) {
	if w.onLateStart != nil {
		w.onLateStart(status)
		w.onLateStart = nil
	}
	// What a handler says once it has been cut off, such as a proxy's 499 or 502, is not its answer.
	if w.SentHeader != nil || errors.Is(context.Cause(w.grace), errGraceOver) {
		return
	}
	w.Status, w.SentHeader = status, w.Header().Clone()
	if w.call != nil && !w.delivery.Failed.Load() && w.grace.Err() == nil {
		w.answer, w.err = w.call.NewAnswer(status, w.Header())
	}
	if len(w.fields) > 0 {
		w.body, w.err = body.NewResponse(w.SentHeader, w.fields)
	}
	if !w.needsEnd || status == http.StatusSwitchingProtocols {
		w.grace.waive()
	}
}

func (w *watcher) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		w.begin(status)
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *watcher) Write(p []byte) (int, error) {
	w.begin(http.StatusOK)
	passed := p
	if w.answer != nil {
		passed = w.answer.Feed(p)
	}
	n, err := w.ResponseWriter.Write(passed)
	if w.body != nil {
		w.body.Feed(p)
	}
	if err == nil || w.hides(err) {
		return len(p), nil
	}
	return min(n, len(p)), err
}

func (w *watcher) FlushError() error {
	w.begin(http.StatusOK)
	if err := http.NewResponseController(w.ResponseWriter).Flush(); !w.hides(err) {
		return err
	}
	return nil
}

// handlerErrors are the write errors that a handler causes itself.
var handlerErrors = []error{http.ErrBodyNotAllowed, http.ErrContentLength, http.ErrHijacked, http.ErrNotSupported}

// hides reports whether err means that the client is gone while the rest of the
// response is still needed. A handler that saw the error would stop.
func (w *watcher) hides(err error) bool {
	is := func(misuse error) bool { return errors.Is(err, misuse) }
	if err == nil || !w.needsEnd || slices.ContainsFunc(handlerErrors, is) {
		return false
	}
	w.grace.clientLeft()
	return w.grace.Err() == nil
}

func (w *watcher) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.begin(http.StatusSwitchingProtocols)
	}
	return conn, buffered, err
}

func (w *watcher) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// finish comes after the handler, which either returned or panicked.
func (w *watcher) finish(returned bool) {
	switch {
	case w.bypassed:
	case returned:
		w.begin(http.StatusOK)
	default:
		if !w.delivery.Failed.Swap(true) { // its panic is no answer of a model's
			w.delivery.Reached.Store(true)
		}
		w.begin(http.StatusInternalServerError)
	}
	if w.call != nil {
		w.Report = w.closeAnswer(returned)
	}
	if w.body != nil {
		w.Values, w.body = w.body.Close(), nil
	}
	w.Trailer = w.Header()
	w.grace.end()
}

// closeAnswer returns what to charge for a call to a model, or nil to let its estimate stand.
func (w *watcher) closeAnswer(returned bool) *llmapi.Report {
	switch {
	case w.answer != nil:
		if rest := w.answer.Rest(); len(rest) > 0 {
			_, _ = w.ResponseWriter.Write(rest)
		}
		return new(w.answer.Close(returned && w.grace.Err() == nil))
	case w.delivery.Failed.Load() && !w.delivery.Reached.Load():
		return &llmapi.Report{Free: true}
	case w.cancels && errors.Is(w.grace.Err(), context.Canceled):
		return &llmapi.Report{Usage: llm.TextUsage(w.call.Estimate.InputTokens(), 0), Guessed: true}
	}
	return nil
}
