package admin

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/weir/weir/internal/header"
	"github.com/weir/weir/internal/server"
)

// A guard keeps out strangers, and the web pages that an operator visits.
type guard struct {
	token   *header.Token // nil if there is none
	metrics *header.Token // likewise
	hosts   []string
	origins http.CrossOriginProtection
}

func newGuard(c *Config) *guard {
	g := &guard{hosts: []string{"localhost"}}
	for _, host := range c.Hosts {
		g.hosts = append(g.hosts, hostName(host))
	}
	if c.Token != "" {
		g.token = new(header.NewToken(c.Token))
	}
	if c.MetricsToken != "" {
		g.metrics = new(header.NewToken(c.MetricsToken))
	}
	return g
}

func hostName(hostPort string) string {
	name := (&url.URL{Host: strings.TrimSpace(hostPort)}).Hostname()
	return strings.ToLower(strings.TrimSuffix(name, "."))
}

func (g *guard) requireOwnOrigin(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("X-Frame-Options", "DENY")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		switch {
		case !g.isOwnHost(r.Host) && !g.bearsToken(r):
			server.WriteProblem(w, http.StatusForbidden,
				"the admin listener does not go by this host name; use its address, or add the name to --admin-hosts")
		case g.isFromOtherOrigin(r) && !followsLinkToDashboard(r):
			server.WriteProblem(w, http.StatusForbidden, "the admin listener takes no request from a page on another origin")
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// isOwnHost stops DNS rebinding, by which a page points its own name at this
// listener and so shares its origin. An address cannot be rebound.
func (g *guard) isOwnHost(hostPort string) bool {
	name := hostName(hostPort)
	_, err := netip.ParseAddr(name)
	return err == nil || name != "" && slices.Contains(g.hosts, name)
}

// bearsToken reports whether the caller knows a token for the path. A browser never adds a bearer token by itself.
func (g *guard) bearsToken(r *http.Request) bool {
	given := r.Header["Authorization"]
	return g.token != nil && g.token.Authorizes(given) ||
		g.metrics != nil && r.URL.Path == "/metrics" && g.metrics.Authorizes(given)
}

func (g *guard) isFromOtherOrigin(r *http.Request) bool {
	asWrite := *r // the library lets every GET through
	asWrite.Method = http.MethodPost
	return g.origins.Check(&asWrite) != nil
}

// followsLinkToDashboard is true of a link in a runbook, say, whose page gets to see nothing.
func followsLinkToDashboard(r *http.Request) bool {
	return r.Method == http.MethodGet && r.URL.Path == "/" &&
		r.Header["Origin"] == nil && r.Header.Get("Sec-Fetch-Dest") == "document"
}

func (g *guard) requireToken(next http.Handler) http.Handler {
	if g.token == nil {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, ok := r.BasicAuth(); ok && g.token.Is(password) || g.bearsToken(r) {
			next.ServeHTTP(w, r)
			return
		}
		w.Header()["Www-Authenticate"] = []string{`Basic realm="Weir", charset="UTF-8"`, "Bearer"}
		server.WriteProblem(w, http.StatusUnauthorized,
			`the admin token is missing or wrong; send "Authorization: Bearer <token>" `+
				`or, in a browser, give it as the password`)
	})
}
