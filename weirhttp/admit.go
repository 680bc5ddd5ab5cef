package weirhttp

import (
	"context"
	"errors"
	"net/http"
	"reflect"
	"sync"
	"time"

	"github.com/weir/weir/internal/exchange"
	"github.com/weir/weir/internal/httpdoor"
	"github.com/weir/weir/internal/llmapi"
	"github.com/weir/weir/internal/policyaccess"
)

// Admit runs limit, a middleware from this package, for a framework whose handlers
// keep a ResponseWriter of their own. If the request is admitted, Admit sets the
// headers on w and calls next, holding any concurrency slots until that returns.
// Otherwise it answers on w and reports false.
//
// Under gin and echo, rules see the response as they do under net/http. If it begins only after
// next has returned, as when echo handles an error, the request is settled then, by its status and
// header. Under another framework rules may not see it, which is logged; use [SetCost].
//
// Admit cannot merge next's own rate limit headers with these. A shedder may take the
// whole of next for latency, unless the request asks for an upgrade or an event stream.
func Admit(
	limit func(http.Handler) http.Handler, w http.ResponseWriter, r *http.Request, next func(*http.Request),
) (admitted bool) {
	limit(http.HandlerFunc(func(wrapped http.ResponseWriter, r *http.Request) {
		admitted = true
		watchers, lowest := bypass(wrapped, r) //nolint:bodyclose // these are writers, not responses
		if len(watchers) == 0 {
			next(r)
			return
		}
		moved := moveBeneath(w, wrapped, lowest)
		for _, watcher := range watchers {
			watcher.inFramework, watcher.bypassed = moved, !moved
		}
		next(r)
		if moved {
			return
		}
		reporter, ok := w.(statusReporter)
		if !ok || !reporter.Written() {
			door := contextOf(r.Context()).middleware.reading.Door
			door.LogFailure(r.Context(), "a request was not settled in full; an estimate stands", errUnseen)
			return
		}
		for _, watcher := range watchers {
			watcher.begin(reporter.Status())
		}
	})).ServeHTTP(w, r)
	return admitted
}

var errUnseen = errors.New("rules cannot see this framework's response through Admit; put Enforce around the router")

type statusReporter interface {
	Written() bool
	Status() int
}

// bypass readies this package's wrappers in w for a handler that does not write to them.
// lowest points at the field that holds the writer beneath the last of them.
func bypass(w http.ResponseWriter, r *http.Request) (watchers []*watcher, lowest *http.ResponseWriter) {
	for {
		switch ours := w.(type) {
		case *writer:
			ours.addHeaders(http.StatusOK)
			if ours.permit != nil && asksForStream(r) {
				ours.permit.Abandon()
			}
			lowest = &ours.ResponseWriter
		case *watcher:
			watchers, lowest = append(watchers, ours), &ours.ResponseWriter
		default:
			return watchers, lowest
		}
		w = *lowest
	}
}

// moveBeneath puts this package's wrappers, from top to lowest, between a framework's writer
// and the connection. All of the response then passes through them, whoever writes it.
func moveBeneath(framework, top http.ResponseWriter, lowest *http.ResponseWriter) (moved bool) {
	inner := innerWriterField(framework) //nolint:bodyclose // a writer, not a response
	if inner == nil {
		return false
	}
	*lowest, *inner = *inner, top
	return true
}

// innerWriterField returns the field that holds the writer beneath gin's or echo's, or nil if w is
// neither and wraps neither. It takes reflection, since this package imports no framework.
func innerWriterField(w http.ResponseWriter) *http.ResponseWriter {
	const deepest = 16
	for range deepest {
		fields := reflect.Indirect(reflect.ValueOf(w))
		if fields.Kind() != reflect.Struct {
			return nil
		}
		var inner http.ResponseWriter
		for i := range fields.NumField() {
			field := fields.Field(i)
			if field.Kind() != reflect.Interface || !field.CanInterface() {
				continue
			}
			if field.CanAddr() && isFrameworkWriter(w) {
				if pointer, ok := field.Addr().Interface().(*http.ResponseWriter); ok {
					return pointer
				}
			}
			if writer, ok := field.Interface().(http.ResponseWriter); ok {
				inner = writer
			}
		}
		if wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter }); ok {
			inner = wrapper.Unwrap()
		}
		w = inner
	}
	return nil
}

func isFrameworkWriter(w http.ResponseWriter) bool {
	switch w.(type) {
	case interface{ WriteHeaderNow() }, interface{ Before(func()) }: // gin's, and echo's
		return true
	}
	return false
}

// lateStartTimeout is how long after a request's context has ended its response may still begin.
// A client or an outer middleware can end that context just before an error handler writes.
const lateStartTimeout = 100 * time.Millisecond

// settleLate settles a request whose handler wrote nothing, once its framework or an outer
// middleware does. To take it for a 200 now could refund a wrong password.
// If nothing is ever written, the server sends 200.
func (s *requestState) settleLate(x exchange.Exchange, w *watcher) {
	s.writer.settlesLate = true
	policyaccess.Permit(x.Verdict).Done()
	w.grace.end()
	w.SentHeader = w.Header().Clone()
	silent := &httpdoor.Response{Status: http.StatusOK, SentHeader: w.SentHeader}

	var once sync.Once
	settle := func(r *httpdoor.Response) {
		once.Do(func() {
			s.settleBy(x, r)
			x.End()
		})
	}
	giveUp := func() { time.AfterFunc(lateStartTimeout, func() { settle(silent) }) }
	unwatch := context.AfterFunc(s.ctx.Context, giveUp)
	if s.ctx.Done() == nil {
		giveUp()
	}
	w.onLateStart = func(status int) {
		unwatch()
		late := &httpdoor.Response{Status: status, SentHeader: w.Header()}
		if status >= http.StatusMultipleChoices {
			late.Report = &llmapi.Report{Free: true}
		}
		settle(late)
	}
}
