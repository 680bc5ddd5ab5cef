// Package proxy is the reverse proxy: a policy, enforced in front of an upstream.
package proxy

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/history/own"
	"github.com/weir/weir/internal/llmapi"
	"github.com/weir/weir/internal/policyaccess"
	"github.com/weir/weir/internal/server"
	"github.com/weir/weir/internal/throttle"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/weirhttp"
)

// Config says where admitted requests go, and how long each side may take.
type Config struct {
	// Upstream, if set, gets the requests that match none of the policy's upstreams.
	Upstream Upstream
	// UpstreamCAs, if set, replaces the system's certificate authorities.
	UpstreamCAs *x509.CertPool
	// UpstreamTimeout bounds the wait for a response's headers; 0 is no bound.
	UpstreamTimeout time.Duration
	HostHeader      HostHeader
	// ClientTimeout bounds each read from and write to a client. It must be positive.
	ClientTimeout time.Duration
	// MaxBody, if positive, is the size of the largest body that a rule reads.
	MaxBody int64
	// History, if set, lets clients read their own at weirhttp.UsagePath.
	History own.Reader
	Log     *slog.Logger
}

// HostHeader says whose name the upstream gets in the Host header: "client", "upstream" or "auto".
// "auto" is "upstream" for https, where Host has to agree with the certificate, and otherwise "client".
type HostHeader string

// HostClient is the name that the client asked for.
const HostClient HostHeader = "client"

// statusClientGone is nginx's code for a client that left. No client sees it;
// it keeps the layers above from blaming the upstream.
const statusClientGone = 499

type proxy struct {
	Config
	policies policy.Provider
	// transports outlive every policy, so a reload keeps the connections. rerouting guards the map.
	transports map[Upstream]http.RoundTripper // by scheme and host

	routes    atomic.Pointer[routes]
	rerouting sync.Mutex
}

// New returns a handler that sends each request that the policy admits to its
// upstream. Serve it as a [server.Endpoint] with Streams set.
func New(policies policy.Provider, c Config) http.Handler {
	c.Log = throttle.Logger(c.Log)
	p := &proxy{Config: c, policies: policies, transports: map[Upstream]http.RoundTripper{}}
	p.reroute()
	return withStallTimeout(c.ClientTimeout, onlyPaths(withHistory(c.History, p)))
}

// withHistory gives the handler of weirhttp.UsagePath a way to read the history.
func withHistory(read own.Reader, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == weirhttp.UsagePath {
			r = r.WithContext(own.With(r.Context(), read))
		}
		next.ServeHTTP(w, r)
	})
}

// A route forwards to one upstream under one policy.
type route struct {
	policy       *policy.Policy
	upstream     Upstream
	upstreamHost bool // send the upstream's name as Host
	log          *slog.Logger
}

func (p *proxy) reverseProxy(pol *policy.Policy, upstream Upstream) *httputil.ReverseProxy {
	to := &route{
		policy:       pol,
		upstream:     upstream,
		upstreamHost: p.HostHeader == "upstream" || p.HostHeader != HostClient && upstream.scheme == "https",
		log:          p.Log,
	}
	reverse := to.reverseProxy(p.transportTo(upstream))
	if mask := maskOf(pol); mask != nil {
		reverse.ModifyResponse = func(res *http.Response) error { return cmp.Or(restoreResponse(res), hideSecrets(res, mask)) }
	}
	return reverse
}

// reverseProxy returns what sends requests along the route.
func (to *route) reverseProxy(transport http.RoundTripper) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Rewrite:        to.rewrite,
		ModifyResponse: restoreResponse,
		Transport:      transport,
		FlushInterval:  10 * time.Millisecond, // for a body of declared length; others are flushed at once
		BufferPool:     bufferPool{},
		ErrorHandler:   to.fail,
		ErrorLog:       slog.NewLogLogger(to.log.Handler(), slog.LevelWarn),
	}
}

func (p *proxy) transportTo(u Upstream) http.RoundTripper {
	u.basePath = ""
	if t := p.transports[u]; t != nil {
		return t
	}
	var t http.RoundTripper = newTransport(p.Config, u.scheme == "h2c")
	if u.scheme == "http" {
		t = directTransport{newPool(u.host), p.UpstreamTimeout, t}
	}
	p.transports[u] = t
	return t
}

// onlyPaths refuses a request that is not for a path: CONNECT would open a
// tunnel that no rule sees into.
func onlyPaths(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodConnect:
			server.WriteProblem(w, http.StatusNotImplemented, "CONNECT is not supported")
		case r.URL.Opaque != "" || r.URL.Path == "*":
			server.WriteProblem(w, http.StatusBadRequest, "the request's target must be a path that starts with /")
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func (to *route) rewrite(r *httputil.ProxyRequest) {
	to.upstream.rewriteURL(r.Out.URL, r.In.URL)
	if to.upstreamHost {
		r.Out.Host = ""
	}
	setForwarded(r.Out.Header, r.In, to.policy)
	upgradeOnlyToWebSocket(r)
	passTrailers(r, policyaccess.Of(to.policy).ClientIPHeader())
}

// upgradeOnlyToWebSocket drops other upgrades, which, h2c above all, would carry further requests past the limits.
func upgradeOnlyToWebSocket(r *httputil.ProxyRequest) {
	if !strings.EqualFold(r.Out.Header.Get("Upgrade"), "websocket") || r.In.ContentLength != 0 {
		delete(r.Out.Header, "Upgrade")
		delete(r.Out.Header, "Connection")
	}
}

// fail answers a request that got no response from the upstream. The cause goes
// to the log only, and the URL, which may hold a key, nowhere.
func (to *route) fail(w http.ResponseWriter, r *http.Request, err error) {
	ctx := r.Context()
	llmapi.NoteFailure(ctx, err)
	uploadErr := uploadError(ctx)
	switch {
	case errors.Is(uploadErr, os.ErrDeadlineExceeded):
		server.WriteProblem(w, http.StatusRequestTimeout, "the request's body stopped arriving")
	case errors.Is(ctx.Err(), context.Canceled):
		w.WriteHeader(statusClientGone)
		// Abort, or a client that closed only its sending side would read that status.
		if ctx.Value(http.ServerContextKey) != nil { // only a server recovers from the panic
			panic(http.ErrAbortHandler)
		}
	case uploadErr != nil:
		server.WriteProblem(w, http.StatusBadRequest, "the request's body is malformed")
	default:
		to.log.Error("upstream failed", "upstream", to.upstream.String(), "error", err)
		if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() {
			server.WriteProblem(w, http.StatusGatewayTimeout, "the upstream did not answer in time")
		} else {
			server.WriteProblem(w, http.StatusBadGateway, "the upstream could not be reached, or gave no valid answer")
		}
	}
}

// bufferPool spares every response a copy buffer of its own.
type bufferPool struct{}

type buffer = [32 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

func (bufferPool) Get() []byte  { return buffers.Get().(*buffer)[:] }
func (bufferPool) Put(b []byte) { buffers.Put((*buffer)(b)) }
