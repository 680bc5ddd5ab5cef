// Package gateways tests forward auth, by itself and behind real gateways with the configurations under deploy/.
package gateways

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/server/api"
	"github.com/weir/weir/policy"
)

const (
	token    = "sesame"
	balancer = "127.0.0.9" // a trusted proxy before the gateway
)

// newAPI returns the API on a policy with a rule for each path.
func newAPI(t testing.TB, log *slog.Logger) http.Handler {
	on := func(path, limit string, r policy.Rule) policy.Rule {
		r.Name, r.Limit = path, weir.MustLimit(limit)
		if r.Match == nil {
			r.Match = policy.Match{}
		}
		r.Match["path"] = []string{"/" + path}
		if r.Key == nil {
			r.Key = []string{"ip"}
		}
		return r
	}
	pol, err := policy.New(policy.Config{TrustedProxies: []string{balancer}, Rules: []policy.Rule{
		on("two", "2/min", policy.Rule{}),
		on("fallback", "2/min", policy.Rule{}),
		on("blocked", "blocked", policy.Rule{Match: policy.Match{"method": {"POST"}, "host": {"shop.test"}, "query.q": {"a b"}}}),
		on("keyed", "1/hour", policy.Rule{Key: []string{"bearer"}, OnMissing: policy.MissingReject}),
		on("heavy", "1/hour", policy.Rule{Action: policy.ActionDegrade}),
		on("slow", "4/s burst 1", policy.Rule{MaxDelay: time.Minute}),
		on("polite", "1/hour", policy.Rule{Response: &policy.Response{Status: 200, Body: `{"sent":true}`}}),
		on("body", "9/hour", policy.Rule{Key: []string{"body.user"}}),
		on("slots", "9 concurrent", policy.Rule{}),
		on("settle", "9/hour", policy.Rule{Settle: "response.header.x-cost"}),
		on("refund", "9/hour", policy.Rule{RefundIf: policy.Match{"response.status": {"200"}}}),
		on("trial", "1 concurrent", policy.Rule{Action: policy.ActionShadow}),
	}})
	if err != nil {
		t.Fatal(err)
	}
	return api.New(pol, token, 0, func() error { return nil }, log)
}

// echo is the service. It shows what reached it.
func echo(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/forbidden" {
		w.WriteHeader(http.StatusForbidden)
	}
	body, _ := io.ReadAll(r.Body)
	fmt.Fprintf(w, "%s %s degraded=%s token=%s body=%s", r.Method, r.RequestURI, r.Header.Get("Weir-Degraded")+r.Header.Get("Weir_Degraded"), r.Header.Get("Weir-Token"), body)
}

// A visitor is a client of a gateway, at one address.
type visitor struct {
	t         *testing.T
	url, from string
}

// want sends a request such as "GET /", with pairs of header names and values, and checks its status.
func (v visitor) want(status int, request string, headers ...string) (http.Header, string) {
	v.t.Helper()
	method, uri, _ := strings.Cut(request, " ")
	var payload io.Reader
	if method == http.MethodPost {
		payload = strings.NewReader("payload")
	}
	r, err := http.NewRequest(method, v.url+uri, payload)
	if err != nil {
		v.t.Fatal(err)
	}
	r.Host = "shop.test"
	for i := 0; i < len(headers); i += 2 {
		r.Header.Add(headers[i], headers[i+1])
	}
	resp, err := clientAt(v.from).Do(r)
	if err != nil {
		v.t.Fatal(err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	if resp.StatusCode != status {
		v.t.Errorf("%s %q: got %d %s, want %d", request, headers, resp.StatusCode, body, status)
	}
	return resp.Header, string(body)
}

func equal(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestGateways(t *testing.T) {
	gateways := map[string]func(*testing.T, site) string{
		"nginx": startNginx, "caddy": startCaddy, "haproxy": startHAProxy, "envoy-shape": startEnvoyShape,
	}
	if os.Getenv("WEIR_TEST_TRAEFIK") != "" { // see scripts/test-traefik
		gateways["traefik"] = startTraefik
	}
	for name, start := range gateways {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			limiter, app := httptest.NewServer(newAPI(t, slog.New(slog.DiscardHandler))), httptest.NewServer(http.HandlerFunc(echo))
			t.Cleanup(limiter.Close)
			t.Cleanup(app.Close)
			url := start(t, site{limiter.Listener.Addr().String(), app.Listener.Addr().String()})
			testGateway(t, name, url)

			limiter.Close()
			resp, err := clientAt("127.0.0.1").Get(url)
			if err != nil {
				t.Fatal(err)
			}
			resp.Body.Close()
			if resp.StatusCode < 500 {
				t.Errorf("with Weir down: got %d, want 5xx", resp.StatusCode)
			}
		})
	}
}

func testGateway(t *testing.T, gateway, url string) {
	check := func(name, from string, test func(*testing.T, visitor)) {
		t.Run(name, func(t *testing.T) { test(t, visitor{t, url, from}) })
	}
	showsHeaders := gateway != "traefik"

	check("the third request gets 429 with Retry-After", "127.0.0.2", func(t *testing.T, v visitor) {
		for _, remaining := range []string{"1", "0"} {
			h, body := v.want(200, "POST /two?a=%20b")
			equal(t, body, "POST /two?a=%20b degraded= token= body=payload")
			equal(t, strings.Join(h["Content-Type"], "|"), "text/plain; charset=utf-8")
			if showsHeaders {
				equal(t, h.Get("X-RateLimit-Remaining"), remaining)
				equal(t, h.Get("RateLimit-Policy"), `"two";q=2;w=60`)
			}
		}
		h, body := v.want(429, "POST /two")
		if wait, _ := strconv.Atoi(h.Get("Retry-After")); wait < 1 || wait > 30 || !strings.Contains(body, `"violated-policies":["two"]`) {
			t.Errorf("got %v %s", h, body)
		}
		equal(t, strings.Join(h["Content-Type"], "|"), "application/problem+json")
		equal(t, strings.Join(h["X-Ratelimit-Remaining"], "|"), "0")
		v.want(429, "HEAD /two")
		v.from = "127.0.0.3"
		v.want(200, "GET /two")
	})
	check("a forged X-Forwarded-For gains nothing", "127.0.0.4", func(_ *testing.T, v visitor) {
		v.want(200, "GET /two", "X-Forwarded-For", "192.0.2.1")
		v.want(200, "GET /two", "X-Forwarded-For", "192.0.2.2, "+balancer)
		v.want(429, "GET /two", "X-Forwarded-For", "192.0.2.3", "X-Forwarded-For", "192.0.2.4")
		v.want(429, "GET /two", "X-Real-IP", "192.0.2.5", "Forwarded", "for=192.0.2.5", "X-Forwarded-For", ",")
		v.want(429, "GET /two", "X-Forwarded-For", "192.0.2.6", "Connection", "X-Forwarded-For, X-Forwarded-Uri")
	})
	check("a trusted proxy names its client", balancer, func(_ *testing.T, v visitor) {
		for i, status := range []int{200, 200, 429} {
			v.want(status, "GET /two", "X-Forwarded-For", fmt.Sprintf("192.0.2.%d, 198.51.100.1", i))
		}
		v.want(200, "GET /two", "X-Forwarded-For", "198.51.100.2")
	})
	for _, from := range []string{"127.0.0.1", balancer} {
		check("blocked is 403, whatever the client says it asked", from, func(t *testing.T, v visitor) {
			h, _ := v.want(403, "POST /blocked?q=a+b", "X-Forwarded-Method", "GET", "X-Forwarded-Host", "other.test",
				"X-Forwarded-Uri", "/", "X-Original-URI", "/", "X-Original-Method", "GET", "Weir-Token", "mine")
			equal(t, h.Get("Retry-After")+h.Get("Content-Type"), "application/problem+json")
			v.want(200, "GET /blocked?q=a+b")
			v.want(200, "POST /blocked?q=c")
		})
	}
	check("Authorization is the client's, and a bad request is 400", "127.0.0.1", func(t *testing.T, v visitor) {
		if _, body := v.want(400, "GET /keyed"); !strings.Contains(body, "bearer") {
			t.Errorf("the cause is not in %s", body)
		}
		v.want(200, "GET /keyed", "Authorization", "Bearer a", "Sec-Fetch-Site", "cross-site")
		v.want(429, "GET /keyed", "Authorization", "Bearer a")
		v.want(200, "GET /keyed", "Authorization", "Bearer b")
	})
	check("only Weir sets Weir-Degraded", "127.0.0.1", func(t *testing.T, v visitor) {
		h, body := v.want(200, "GET /heavy", "Weir-Degraded", "forged", "Weir_Degraded", "forged")
		equal(t, body, "GET /heavy degraded= token= body=")
		if h["Weir-Degraded"] != nil || h["X-Ratelimit-Limit"] != nil {
			t.Errorf("headers with nothing to say: %v", h)
		}
		h, body = v.want(200, "GET /heavy", "Weir-Degraded", "forged")
		equal(t, body, "GET /heavy degraded=heavy token= body=")
		if showsHeaders {
			equal(t, h.Get("Weir-Degraded"), "heavy")
		}
		_, body = v.want(200, "GET /heavy", "Connection", "Weir-Degraded")
		equal(t, body, "GET /heavy degraded=heavy token= body=")
	})
	check("a delay holds the request", "127.0.0.1", func(t *testing.T, v visitor) {
		start := time.Now()
		v.want(200, "GET /slow")
		v.want(200, "GET /slow")
		if took := time.Since(start); took < 240*time.Millisecond {
			t.Errorf("two requests at 4/s took %v", took)
		}
	})
	check("a refusal dressed as 200 does not admit", "127.0.0.1", func(t *testing.T, v visitor) {
		v.want(200, "GET /polite")
		_, body := v.want(429, "GET /polite")
		equal(t, body, `{"sent":true}`)
	})
	check("a rule that cannot work does not pass", "127.0.0.1", func(_ *testing.T, v visitor) {
		if gateway == "envoy-shape" {
			v.want(503, "POST /body")
		} else {
			v.want(500, "POST /body")
		}
	})
	check("the service's own 403 stays", "127.0.0.1", func(t *testing.T, v visitor) {
		_, body := v.want(403, "GET /forbidden")
		equal(t, body, "GET /forbidden degraded= token= body=")
	})
	if gateway == "nginx" {
		check("an internal redirect is charged once", "127.0.0.1", func(t *testing.T, v visitor) {
			for _, remaining := range []string{"1", "0"} {
				h, _ := v.want(200, "GET /fallback")
				equal(t, h.Get("X-RateLimit-Remaining"), remaining)
			}
			v.want(429, "GET /fallback")
			v.want(403, "GET /denied")
			v.want(404, "GET /_weir")
		})
	}
}
