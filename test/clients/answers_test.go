package clients

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/policy/policyfile"
	"github.com/weir/weir/weirhttp"
)

const casesPolicy = `
trusted_proxies: [loopback]
rules:
  - {name: limit, match: {path: /limit}, key: ip, limit: 2/day sliding-log}
  - {name: header, match: {path: /header}, key: header.x-api-key, on_missing: reject, limit: 1/day sliding-log}
  - {name: bearer, match: {path: /bearer}, key: bearer, limit: 1/day sliding-log}
  - {name: cookie, match: {path: /cookie}, key: cookie.session, limit: 1/day sliding-log}
  - {name: query, match: {path: /query}, key: query.user, limit: 1/day sliding-log}
  - {name: ip, match: {path: /ip}, key: ip, limit: 1/day sliding-log}
  - {name: blocked, match: {ip: 203.0.113.0/24}, limit: blocked}
  - name: own
    match: {path: /own}
    limit: 1/day sliding-log
    response: {status: 402, body: "Zahlung nötig", headers: {Content-Type: text/plain, Link: </pay>}}
  - {name: login, match: {path: /login}, key: body.account, limit: 2/day sliding-log}
  - {name: refund, match: {path: /refund}, key: ip, limit: 1/day sliding-log, refund_if: {response.status: 5xx}}
  - {name: by-header, match: {path: /by-header}, key: ip, limit: 10/day sliding-log, settle: response.header.x-rows}
  - {name: by-body, match: {path: /by-body}, key: ip, limit: 14/day sliding-log, settle: response.body.rows}
  - {name: degrade, match: {path: /degrade}, limit: 1/day sliding-log, action: degrade}
  - {name: delay, match: {path: /delay}, limit: 5/s burst 1, max_delay: 5s, headers: false}
  - {name: slot, match: {path: /slot}, key: ip, limit: 1 concurrent}
`

const maxBody = 1 << 20

type step struct {
	request
	status int
}

func login(contentType, body string) request {
	return request{path: "/login", headers: []string{"Content-Type: " + contentType}, body: body}
}

func jsonLogin(account string, passwordSize int) request {
	password := strings.Repeat("p", passwordSize)
	return login("application/json", fmt.Sprintf(`{"password":%q,"account":%q}`, password, account))
}

func formLogin(account string, passwordSize int) request {
	password := strings.Repeat("p", passwordSize)
	return login("application/x-www-form-urlencoded", "password="+password+"&account="+account)
}

// keyedBy shows that two requests have a budget of 1 each.
func keyedBy(a, b request) []step { return []step{{a, 200}, {a, 429}, {b, 200}} }

// twice shows that a request fits twice.
func twice(r request) []step { return []step{{r, 200}, {r, 200}, {r, 429}} }

type testCase struct {
	name     string
	steps    []step
	lastsFor time.Duration // at least
}

var cases = []testCase{
	{name: "limit", steps: twice(get("/limit"))},
	{name: "header", steps: keyedBy(get("/header", "X-Api-Key: a"), get("/header", "X-Api-Key: ä"))},
	{name: "bearer", steps: keyedBy(get("/bearer", "Authorization: Bearer a"), get("/bearer", "Authorization: Bearer b"))},
	{name: "cookie", steps: keyedBy(get("/cookie", "Cookie: x=1; session=a"), get("/cookie", "Cookie: x=1; session=b"))},
	{name: "query", steps: keyedBy(get("/query?user=a"), get("/query?user=%C3%A4"))},
	{name: "trusted proxy", steps: []step{
		{get("/ip", "X-Forwarded-For: 198.51.100.1"), 200},
		{get("/ip", "X-Forwarded-For: 198.51.100.2, 198.51.100.1"), 429},
		{get("/ip", "X-Forwarded-For: 198.51.100.2", "X-Forwarded-For: 198.51.100.1"), 429},
		{get("/ip", "X-Forwarded-For: 198.51.100.2"), 200},
		{get("/ip"), 200},
	}},
	{name: "repeated header", steps: []step{
		{get("/header", "X-Api-Key: c", "X-Api-Key: d"), 400},
		{get("/header", "X-Api-Key: a", "X-Api-Key: a"), 429},
	}},
	{name: "missing key", steps: []step{{get("/header"), 400}, {login("application/json", `{"password":"p"}`), 400}}},
	{name: "blocked", steps: []step{{get("/any", "X-Forwarded-For: 203.0.113.9"), 403}}},
	{name: "own response", steps: []step{{get("/own"), 200}, {get("/own"), 402}}},
	{name: "login", steps: []step{
		{jsonLogin("maría", 8), 200},
		{formLogin("MARIA", 8), 200},
		{jsonLogin("maria", 8), 429},
		{formLogin("maria", 8), 429},
	}},
	{name: "long login", steps: []step{
		{jsonLogin("long", maxBody-100), 200},
		{formLogin("long", maxBody-100), 200},
		{jsonLogin("long", maxBody-100), 429},
	}},
	{name: "too large a body", steps: []step{{jsonLogin("large", maxBody), 413}}},
	{name: "refund", steps: []step{{get("/refund", "X-Status: 500"), 500}, {get("/refund"), 200}, {get("/refund"), 429}}},
	{name: "settle by header", steps: twice(get("/by-header"))},
	{name: "settle by body", steps: twice(get("/by-body"))},
	{name: "degrade", steps: slices.Repeat([]step{{get("/degrade"), 200}}, 2)},
	{name: "delay", steps: slices.Repeat([]step{{get("/delay"), 200}}, 2), lastsFor: 190 * time.Millisecond},
	{name: "one at a time", steps: slices.Repeat([]step{{get("/slot"), 200}}, 30)},
}

func TestEveryDoorAnswersAsTheProxyDoes(t *testing.T) {
	upstream := httptest.NewServer(http.HandlerFunc(routes))
	t.Cleanup(upstream.Close)
	limitBodies := "--max-body=1MiB"
	want := runCases(t, serveWeir(t, casesPolicy, limitBodies, "--upstream", upstream.URL).Proxy, cases)
	compare := func(t *testing.T, base string, cases []testCase) {
		for name, got := range runCases(t, base, cases) {
			if !isAlike(got, want[name]) {
				t.Errorf("%s: got\n%.700s\nbut the proxy gave\n%.700s", name, got, want[name])
			}
		}
	}

	t.Run("go", func(t *testing.T) {
		pol, err := policyfile.Parse("policy.yaml", []byte(casesPolicy))
		if err != nil {
			t.Fatal(err)
		}
		server := httptest.NewServer(weirhttp.Enforce(pol, weirhttp.WithMaxBodySize(maxBody))(http.HandlerFunc(routes)))
		defer server.Close()
		compare(t, server.URL, cases)
	})
	forEachApp(t, func(t *testing.T, a app) {
		app := a.start(t, options{url: serveWeir(t, casesPolicy, limitBodies).API})
		if a.name != "flask" && a.name != "django" {
			compare(t, app.url, cases)
			return
		}
		// A WSGI server joins a repeated header, so the middleware and the app both see one value.
		compare(t, app.url, slices.DeleteFunc(slices.Clone(cases), func(c testCase) bool { return c.name == "repeated header" }))
		get("/header", "X-Api-Key: c", "X-Api-Key: d").expect(t, app.url, 200)
		get("/header", "X-Api-Key: c,d").expect(t, app.url, 429)
	})
}

// routes are those of an app that the cases use.
func routes(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/login" {
		form := struct{ Account, Password string }{r.PostFormValue("account"), r.PostFormValue("password")}
		_ = json.NewDecoder(r.Body).Decode(&form) // nothing is left of a form
		fmt.Fprint(w, form.Account, " ", form.Password)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Rows", "5")
	status, _ := strconv.Atoi(r.Header.Get("X-Status"))
	w.WriteHeader(cmp.Or(status, http.StatusOK))
	_, _ = io.WriteString(w, `{"rows":7}`)
}

// runCases returns a description of the answer to each step.
func runCases(t *testing.T, base string, cases []testCase) map[string]string {
	answers := map[string]string{}
	for _, c := range cases {
		start := time.Now()
		for i, s := range c.steps {
			answers[fmt.Sprint(c.name, ", step ", i+1)] = describe(s.expect(t, base, s.status))
		}
		if took := time.Since(start); took < c.lastsFor {
			t.Errorf("%s took %v, want at least %v", c.name, took, c.lastsFor)
		}
	}
	return answers
}

var (
	limitHeader   = regexp.MustCompile(`(?i)ratelimit|^retry-after|^weir`)
	refusalHeader = regexp.MustCompile(`^(Content-Type|Cache-Control|Link|X-Content-Type-Options)$`)
	longNumber    = regexp.MustCompile(`\d{4,}`)
)

// describe returns the status, the headers that are Weir's, and the body.
func describe(r response) string {
	lines := []string{strconv.Itoa(r.status)}
	for _, name := range slices.Sorted(maps.Keys(r.header)) {
		if limitHeader.MatchString(name) || r.status/100 == 4 && refusalHeader.MatchString(name) {
			lines = append(lines, fmt.Sprintf("%s: %q", name, r.header[name]))
		}
	}
	return strings.Join(append(lines, r.body), "\n")
}

// isAlike reports whether two answers differ only by the clock: every long number in them is in seconds.
func isAlike(a, b string) bool {
	isNear := func(a, b string) bool {
		x, _ := strconv.Atoi(a)
		y, _ := strconv.Atoi(b)
		return max(x-y, y-x) < 300
	}
	return slices.Equal(longNumber.Split(a, -1), longNumber.Split(b, -1)) &&
		slices.EqualFunc(longNumber.FindAllString(a, -1), longNumber.FindAllString(b, -1), isNear)
}
