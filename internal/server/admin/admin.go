// Package admin is the operator's listener: the dashboard, the admin API,
// metrics, health and profiles, behind one guard.
package admin

import (
	"net/http"
	"net/http/pprof"

	"github.com/weir/weir/internal/server"
)

// Config says what the listener serves, and to whom.
type Config struct {
	// Token, if not empty, is asked for on every path but /healthz and /readyz: as a
	// bearer token or, from a browser, as the password of Basic authentication.
	Token string
	// MetricsToken, if not empty, does for Token as a bearer token on /metrics, and on no other path.
	MetricsToken string
	// Hosts are the names by which the listener may be called, besides localhost and addresses.
	Hosts []string

	Metrics   http.Handler // gets /metrics
	API       http.Handler // gets /v1/...
	Dashboard http.Handler // gets every other path

	// Draining is closed when the server begins to shut down.
	Draining <-chan struct{}
	// StoreHealth returns why limits are not shared, or nil.
	StoreHealth func() error
}

// New returns the listener's handler.
func New(c Config) http.Handler {
	private := http.NewServeMux()
	private.Handle("/", c.Dashboard)
	private.Handle("/v1/", c.API)
	private.Handle("/metrics", c.Metrics)
	// pprof.Cmdline is left out: the command line may hold tokens and Redis's password.
	// So is pprof.Symbol, which reads a body of any size, and which Go's profiles do not need.
	private.HandleFunc("/debug/pprof/", pprof.Index)
	private.HandleFunc("/debug/pprof/profile", pprof.Profile)
	private.HandleFunc("/debug/pprof/trace", pprof.Trace)

	g := newGuard(&c)
	all := http.NewServeMux()
	all.Handle("/", g.requireToken(private))
	all.HandleFunc("GET /healthz", c.live)
	all.HandleFunc("GET /readyz", c.ready)
	return g.requireOwnOrigin(all)
}

func (c *Config) live(w http.ResponseWriter, _ *http.Request) { server.WriteHealth(w, c.StoreHealth()) }

// ready fails only in a drain. An outage of the store hits every node at
// once, and to take them all out of service would make it the service's outage.
func (c *Config) ready(w http.ResponseWriter, r *http.Request) {
	select {
	case <-c.Draining:
		server.WriteProblem(w, http.StatusServiceUnavailable, "the server is draining")
	default:
		c.live(w, r)
	}
}
