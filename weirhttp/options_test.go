package weirhttp_test

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/weirhttp"
)

var ownFormat = weirhttp.WithResponder(func(w http.ResponseWriter, r *http.Request, no weirhttp.Refusal) {
	v, _ := weirhttp.VerdictFrom(r.Context())
	fmt.Fprintf(w, "%d %q failed=%t allowed=%t %v", no.Status, no.Rule, no.Err != nil, v.Allowed, weirhttp.ClientIP(r))
})

func form(text string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(text))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return r
}

func TestResponderWritesEveryAnswer(t *testing.T) {
	closed := rule("closed", "blocked")
	closed.Match = policy.Match{"path": {"/admin"}}
	h := weirhttp.Enforce(compile(t, closed, rule("login", "1/hour", "body.user")), ownFormat, weirhttp.WithMaxBodySize(20))(app)
	failing := weirhttp.Checks(func(*http.Request) ([]weir.Check, error) { return nil, errors.New("no database") },
		ownFormat, weirhttp.WithTrustedProxies("192.0.2.1"), weirhttp.WithLogger(slog.New(slog.DiscardHandler)))(app)
	admin := form("user=bob")
	admin.URL.Path, admin.RequestURI = "/admin", "/admin"
	expect(t, h, form("user=ada"), 200)
	for want, got := range map[string]string{
		`429 "login" failed=false allowed=false 192.0.2.1`:  expect(t, h, form("user=ada"), 429, "Retry-After: 3600", "X-RateLimit-Limit: 1"),
		`403 "closed" failed=false allowed=false 192.0.2.1`: expect(t, h, admin, 403, "Retry-After: "),
		`400 "" failed=true allowed=false 192.0.2.1`:        expect(t, h, form("user=a&user=b"), 400),
		`413 "" failed=true allowed=false 192.0.2.1`:        expect(t, h, form("user="+strings.Repeat("a", 30)), 413),
		`503 "" failed=true allowed=false 198.51.100.7`:     expect(t, failing, get("X-Forwarded-For: 198.51.100.7"), 503, "Retry-After: 1"),
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestResponderChoosesTheStatus(t *testing.T) {
	teapot := weirhttp.WithResponder(func(w http.ResponseWriter, _ *http.Request, _ weirhttp.Refusal) {
		w.WriteHeader(http.StatusTeapot)
	})
	silent := weirhttp.WithResponder(func(http.ResponseWriter, *http.Request, weirhttp.Refusal) {})
	expect(t, weirhttp.PerIP("blocked", teapot)(app), get(), 418)
	expect(t, weirhttp.PerIP("blocked", silent)(app), get(), 403)
	quiet := rule("quiet", "blocked")
	quiet.Response = &policy.Response{Status: 200}
	expect(t, weirhttp.AuthHandler(compile(t, quiet), silent), get(), 403) // a gateway would admit on 200
}

func TestResponderIsHeardByAnUploader(t *testing.T) {
	server := httptest.NewServer(weirhttp.PerIP("blocked", ownFormat)(app))
	defer server.Close()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if err := form(strings.Repeat("x", 16<<20)).Write(conn); err != nil { // it reads only after it has sent all
		t.Fatal(err)
	}
	if answer, err := io.ReadAll(conn); err != nil || !strings.Contains(string(answer), `403 "per-ip"`) {
		t.Errorf("got %q, %v", answer, err)
	}
}

func TestSkippedRequestsAreNotCharged(t *testing.T) {
	skip := weirhttp.WithSkip(func(r *http.Request) bool { return r.FormValue("user") == "monitor" })
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.FormValue("user"), r.Header.Get(weirhttp.HeaderDegraded))
	})
	h := weirhttp.Enforce(compile(t, rule("api", "1/hour", "ip")), skip)(echo)
	forged := form("user=monitor")
	forged.Header.Set(weirhttp.HeaderDegraded, "forged")
	got := expect(t, h, forged, 200, "X-RateLimit-Limit: ", "RateLimit: ") + expect(t, h, form("user=ada"), 200)
	if got != "monitorada" {
		t.Errorf("the handler saw %q", got)
	}
	expect(t, h, form("user=ada"), 429)
	expect(t, h, form("user=monitor"), 200)
	auth := weirhttp.AuthHandler(compile(t, rule("closed", "blocked")), skip)
	expect(t, auth, request(http.MethodGet, "/?user=monitor"), 200)
	expect(t, auth, get(), 403)
}

func TestOnlyTheChosenHeadersGoOut(t *testing.T) {
	x, ietf := weirhttp.XHeaders, weirhttp.IETFHeaders
	for _, families := range []weirhttp.Headers{x | ietf, x, ietf, weirhttp.NoHeaders, x | ietf} {
		h := weirhttp.PerIP("1/hour", weirhttp.WithHeaders(families))(app)
		for _, status := range []int{200, 429} {
			sent := serve(h, get()).Result().Header
			for name, want := range map[string]bool{
				"X-RateLimit-Limit": families&x != 0, "X-RateLimit-Remaining": families&x != 0, "X-RateLimit-Reset": families&x != 0,
				"RateLimit": families&ietf != 0, "RateLimit-Policy": families&ietf != 0, "Retry-After": status == 429,
			} {
				if values := sent.Values(name); (values != nil) != want || want && values[0] == "" {
					t.Errorf("families %b, status %d: %s is %q", families, status, name, values)
				}
			}
		}
	}
}
