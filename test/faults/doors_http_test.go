package faults

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/server/api"
	"github.com/weir/weir/internal/server/proxy"
	"github.com/weir/weir/weirhttp"
)

var (
	upload   = strings.Repeat("0123456789abcdef", 64)
	uploads  atomic.Int64
	attempts sync.Map // the X-Upload of each request that the service has refused
)

// serveHTTP is the service behind the doors.
func serveHTTP(w http.ResponseWriter, r *http.Request) {
	// An idle connection has a reader, which would keep a bubble's clock from moving; and Date would be from another clock.
	w.Header().Set("Connection", "close")
	w.Header()["Date"] = nil
	if refusal := r.Header.Get("X-Refusal"); refusal != "" {
		if body, _ := io.ReadAll(r.Body); string(body) != upload {
			w.WriteHeader(http.StatusUnprocessableEntity)
		} else if _, again := attempts.LoadOrStore(r.Header.Get("X-Upload"), true); !again {
			w.Header().Set("Retry-After", refusal)
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}
	if r.Header.Get("X-Endless") != "" {
		w.Header().Set("Content-Length", "1000") // without one, a proxy flushes under a lock, which stops that clock too
		_, _ = io.WriteString(w, "the start")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}
}

func startService(t *testing.T) *httptest.Server {
	service := httptest.NewServer(http.HandlerFunc(serveHTTP))
	t.Cleanup(service.Close)
	return service
}

func (v visit) request(ctx context.Context) *http.Request {
	method, body := http.MethodGet, io.Reader(nil)
	if v.preflight {
		method = http.MethodOptions
	} else if v.refusal != "" {
		method, body = http.MethodPost, strings.NewReader(upload)
	}
	r, _ := http.NewRequestWithContext(ctx, method, "http://shop.test"+v.path, body)
	if r.RemoteAddr, r.RequestURI = v.peer, v.path; body == nil {
		r.Body = http.NoBody
	}
	for name, value := range v.headers() {
		r.Header.Set(name, value)
	}
	switch {
	case v.preflight:
		r.Header.Set("Origin", "https://app.test")
		r.Header.Set("Access-Control-Request-Method", http.MethodPost)
	case v.refusal != "":
		r.Header.Set("X-Refusal", v.refusal)
		r.Header.Set("X-Upload", fmt.Sprint(uploads.Add(1)))
	case v.while != nil:
		r.Header.Set("X-Endless", "1")
	}
	return r
}

// A recorder keeps a response, and tells when the body of a 200 begins.
type recorder struct {
	*httptest.ResponseRecorder
	begun func()
}

func (recorder) SetReadDeadline(time.Time) error  { return nil }
func (recorder) SetWriteDeadline(time.Time) error { return nil }

func (r recorder) Write(p []byte) (int, error) {
	if r.Code == http.StatusOK {
		r.begun()
	}
	return r.ResponseRecorder.Write(p)
}

func (r recorder) WriteString(s string) (int, error) { return r.Write([]byte(s)) }

func asking(handler http.Handler) func(visit) answer {
	return func(v visit) answer {
		ctx, leave := context.WithCancel(v.ctx)
		defer leave()
		w := recorder{httptest.NewRecorder(), sync.OnceFunc(func() { defer leave(); v.serve() })}
		if handler.ServeHTTP(w, v.request(ctx)); v.ctx.Err() != nil && w.Code != http.StatusOK {
			return answer{outcome: abandoned}
		}
		return answerOf(w.Code, w.Header())
	}
}

func answerOf(status int, header http.Header) answer {
	number := func(name string) int64 {
		n, _ := strconv.ParseInt(header.Get(name), 10, 64)
		return n
	}
	a := answer{passed, time.Duration(number("Retry-After")) * time.Second, number("X-RateLimit-Limit"), number("X-RateLimit-Remaining")}
	switch timed := header.Get("Retry-After") != ""; {
	case status == http.StatusOK:
	case status == http.StatusTooManyRequests && timed:
		a.outcome = later
	case (status == http.StatusTooManyRequests || status == http.StatusForbidden) && !timed:
		a.outcome = never
	case status == http.StatusBadRequest:
		a.outcome = invalid
	case status == http.StatusServiceUnavailable:
		a.outcome = unavailable
	default:
		a.outcome = outcome(fmt.Sprint("answered with ", status))
	}
	return a
}

func userOf(r *http.Request) string { return r.Header.Get("X-User") }

func costOf(r *http.Request) int64 {
	cost, _ := strconv.ParseInt(r.Header.Get("X-Cost"), 10, 64)
	return cost
}

func openMiddleware(n *node) sender {
	return oneByOne(asking(weirhttp.Enforce(n, weirhttp.WithLogger(discard))(http.HandlerFunc(serveHTTP))))
}

func openLimiterMiddleware(n *node) sender {
	return onLimiters(n, func(limiters []*weir.Limiter) func(visit) answer {
		opts := []weirhttp.LimitOption{
			weirhttp.WithTrustedProxies(trustedProxy), weirhttp.WithCost(costOf), weirhttp.WithMaxDelay(n.maxDelay(n.rules[0])), weirhttp.WithLogger(discard),
		}
		if n.rules[0].key == byUser {
			opts = append(opts, weirhttp.WithKey(userOf))
		}
		return asking(weirhttp.Limit(limiters[0], opts...)(http.HandlerFunc(serveHTTP)))
	})
}

func (n *node) proxyConfig() proxy.Config {
	upstream, err := proxy.ParseUpstream(n.service.URL)
	must(n.T, err)
	return proxy.Config{Upstream: upstream, ClientTimeout: time.Hour, Log: discard}
}

func openProxy(n *node) sender { return oneByOne(asking(proxy.New(n, n.proxyConfig()))) }

func noOverride(string) weir.Limit { return weir.Limit{} }

func openEgress(n *node) sender {
	return onLimiters(n, func(limiters []*weir.Limiter) func(visit) answer {
		return asking(proxy.NewEgress(limiters[0], noOverride, n.maxWait, weirhttp.LLMLimits{}, n.proxyConfig()))
	})
}

func (n *node) api() http.Handler { return api.New(n, "", 0, func() error { return nil }, discard) }

// openAuth puts a gateway before /v1/auth.
func openAuth(n *node) sender {
	handler := n.api()
	return oneByOne(asking(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		question, _ := http.NewRequestWithContext(r.Context(), http.MethodGet, "http://weir.test/v1/auth", http.NoBody)
		question.Header = r.Header
		question.Header.Add("X-Forwarded-For", r.RemoteAddr)
		question.Header.Set("X-Forwarded-Method", r.Method)
		question.Header.Set("X-Forwarded-Uri", r.RequestURI)
		handler.ServeHTTP(w, question)
	})))
}

// inProcess is the service, with no connection to it.
type inProcess struct{}

func (inProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	if r.Header.Get("X-Endless") == "" { // a stream is open until its body is closed
		serveHTTP(w, r)
	}
	return w.Result(), nil
}

func openTransport(n *node) sender {
	return onLimiters(n, func(limiters []*weir.Limiter) func(visit) answer {
		transport := weirhttp.NewTransport(limiters[0], weirhttp.WithBase(inProcess{}), weirhttp.WithRequestKey(userOf), weirhttp.WithRequestCost(costOf))
		return func(v visit) answer {
			ctx, cancel := context.WithTimeout(v.ctx, n.maxWait)
			defer cancel()
			resp, err := transport.RoundTrip(v.request(ctx))
			if err != nil {
				return answer{outcome: outcomeOf(err)}
			}
			defer resp.Body.Close()
			v.serve()
			return answerOf(resp.StatusCode, resp.Header)
		}
	})
}
