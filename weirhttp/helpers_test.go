package weirhttp_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/weirhttp"
)

var app = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

// fiveEach admits five at once under every algorithm that counts over time.
var fiveEach = []string{"5/min", "5/min fixed-window", "5/min sliding-window", "5/min sliding-log", "5/day"}

// eachLimit runs test for each limit on a fake clock, which starts at midnight UTC.
func eachLimit(t *testing.T, limits []string, test func(t *testing.T, limit string)) {
	for _, limit := range limits {
		t.Run(limit, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, limit) }) })
	}
}

func rule(name, limit string, key ...string) policy.Rule {
	return policy.Rule{Name: name, Limit: weir.MustLimit(limit), Key: key}
}

func enforce(t *testing.T, rules ...policy.Rule) http.Handler {
	t.Helper()
	return weirhttp.Enforce(compile(t, rules...))(app)
}

// request takes headers as "Name: value".
func request(method, target string, headers ...string) *http.Request {
	r := httptest.NewRequest(method, target, nil)
	for _, line := range headers {
		name, value, _ := strings.Cut(line, ": ")
		r.Header.Add(name, value)
	}
	return r
}

func get(headers ...string) *http.Request { return request(http.MethodGet, "/", headers...) }

func from(peer string, headers ...string) *http.Request {
	r := get(headers...)
	r.RemoteAddr = peer
	return r
}

func serve(h http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

// expect checks the status and the headers as sent. "Name: " wants none.
func expect(t *testing.T, h http.Handler, r *http.Request, status int, headers ...string) (body string) {
	t.Helper()
	w := serve(h, r)
	if w.Code != status {
		t.Errorf("status is %d, want %d: %s", w.Code, status, w.Body)
	}
	for _, line := range headers {
		name, want, _ := strings.Cut(line, ": ")
		if got := strings.Join(w.Result().Header.Values(name), "|"); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
	return w.Body.String()
}

// expectPasses sends n requests, of which the first want pass and the rest get 429.
func expectPasses(t *testing.T, h http.Handler, want, n int, next func(i int) *http.Request) {
	t.Helper()
	for i := range n {
		if code := serve(h, next(i)).Code; i < want && code != 200 || i >= want && code != 429 {
			t.Fatalf("request %d got %d; want the first %d to pass", i+1, code, want)
		}
	}
}

func with(headers ...string) func(int) *http.Request {
	return func(int) *http.Request { return get(headers...) }
}
