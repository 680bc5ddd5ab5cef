package policy_test

import (
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

func TestSpellingsOfAPathShareABudget(t *testing.T) {
	spellings := []string{
		"/login", "/login/", "//login", "/%6Cogin", "/%6cogin", "/x/../login", "/login?a=1", "/LOGIN", "/%4Cogin",
		"/./login", "/../login", "/x/%2e%2e/login", "/x%2F..%2Flogin", "/%zz/../%6cogin", "/login#x", "login", "/login/.",
	}
	eachAlgorithm(t, func(t *testing.T, admitting func(int) weir.Limit) {
		for _, r := range []rule{{Match: match{"path": {"/login"}}}, {Match: match{"path": {"/Login/"}}}, {Key: []string{"path"}}} {
			r.Name, r.Limit = "login", admitting(3)
			p := newPolicy(t, r)
			wantAdmitted(t, p, 3, len(spellings), func(i int) attrs { return attrs{"path": spellings[i]} })
			wantAdmitted(t, p, 3, 3, always(attrs{"path": "/loginhelp"}))
		}
	})
}

func TestMatchAndUnless(t *testing.T) {
	for _, c := range []struct {
		attribute string
		values    []string
		// Both match and unless hold for the first group, only match for the second, and neither for the third.
		both, onlyMatch, neither []string
	}{
		{"path", []string{"/api/*"},
			[]string{"/api", "/api/", "/api/a/b", "/api/A?x=/../..", "/api/a%2Fb", "/api//a"},
			[]string{"/api/../admin", "/API/../admin", "//api/../admin", "/x/../api/a", "/api/%2e%2e/admin", "/api/..%2fadmin", "/API/a", "/%61pi"},
			[]string{"/apix", "/", "", "/x/api"}},
		{"path", []string{"/health"}, []string{"/health", "/health?a"}, []string{"/admin/../health", "/HEALTH", "/health/"}, []string{"/health/x", "/health%3F"}},
		{"path", []string{"/Café"}, []string{"/Café", "/Caf%C3%A9"}, []string{"/CAF%C3%89"}, []string{"/cafe"}},
		{"path", []string{"/"}, []string{"/", "/?a"}, []string{"//", "/a/..", "?a"}, []string{"/a"}},
		{"path", []string{"/a/*/b", "*.png"}, []string{"/a/x/b", "/a/x/b/y/b", "/x.png"}, []string{"/a//b", "/X.PNG"}, []string{"/a/b", "/x.png/y"}},
		{"path", []string{"/v1/{m}/chat"}, []string{"/v1/x/chat"}, []string{"/v1/a%2Fb/chat"}, []string{"/v1/chat", "/v1//chat", "/v1/a/b/chat"}},
		{"method", []string{"get", "PUT"}, []string{"GET", "HEAD", "put"}, nil, []string{"POST", ""}},
		{"method", []string{"HEAD"}, []string{"HEAD"}, nil, []string{"GET"}},
		{"host", []string{"Example.com", "*.example.org", "[::1]"},
			[]string{"EXAMPLE.com", "example.com:8080", "example.com.", "example.com.:80", "a.b.example.org", "[::1]:80"}, nil,
			[]string{"example.org", "xexample.com", "a.example.org.evil.test"}},
		{"ip", []string{"203.0.113.0/24", "2001:db8::1", "private", "10.1.0.0/16", "::ffff:198.51.100.0/120"},
			[]string{"203.0.113.0", "203.0.113.255:80", "::ffff:203.0.113.9", "2001:db8::1", "10.2.0.1", "::1", "fd00::1%eth0", "198.51.100.7"}, nil,
			[]string{"203.0.114.0", "2001:db8::2", "172.32.0.1", "1.1.1.1", ""}},
		{"header.user-agent", []string{"*bot*", "curl"}, []string{"a bot/1", "bot", " curl "}, nil, []string{"Curl", "bo t", ""}},
		{"bearer", []string{"present"}, []string{"x"}, nil, []string{""}},
		{"user", []string{"absent", "guest"}, []string{"", "guest"}, nil, []string{"absent"}},
		{"preflight", []string{"true"}, []string{"true"}, nil, []string{"", "false"}},
		{"preflight", []string{"false"}, []string{"", "false"}, nil, []string{"true"}},
	} {
		m := match{c.attribute: c.values}
		p := newPolicy(t, rule{Name: "match", Match: m, Limit: limit("unlimited")}, rule{Name: "unless", Unless: m, Limit: limit("unlimited")})
		check := func(values []string, applied ...string) {
			for _, v := range values {
				t.Run(c.values[0]+" for "+v, func(t *testing.T) { wantApplied(t, decide(t, p, attrs{c.attribute: v}), applied...) })
			}
		}
		check(c.both, "match")
		check(c.onlyMatch, "match", "unless")
		check(c.neither, "unless")
	}
}

func TestEveryFieldMustHoldAndARepeatGainsNothing(t *testing.T) {
	m := match{"method": {"POST"}, "query.mode": {"x"}}
	p := newPolicy(t, rule{Name: "match", Match: m, Limit: limit("unlimited")}, rule{Name: "unless", Unless: m, Limit: limit("unlimited")})
	wantApplied(t, decide(t, p, repeated{"method": {"POST"}, "query.mode": {"x", "x"}}), "match")
	wantApplied(t, decide(t, p, repeated{"method": {"GET"}, "query.mode": {"x"}}), "unless")
	wantApplied(t, decide(t, p, repeated{"method": {"POST"}, "query.mode": {"y", "x"}}), "match", "unless")
}

func TestPathSegmentAsKey(t *testing.T) {
	p := newPolicy(t, rule{Name: "r", Match: match{"path": {"/v1/{model}/chat", "/files/{model}/*"}}, Key: []string{"path.model"}, Limit: limit("unlimited")})
	for path, want := range map[string]string{
		"/v1/gpt/chat": "gpt", "/V1/G%50T/chat/": "gpt", "//v1/x/../gpt/chat": "gpt", "/v1/a%2Fb/chat": "a/b", "/v1/a%252Fb/chat": "a%2fb",
		"/v1/%C5%BFol/chat": "sol", "/files/a": "a", "/files/./a/b": "a", "/files/a/b/../c": "a", "/files/a%2Fb/c": "a",
	} {
		if v := decide(t, p, attrs{"path": path, "path.model": "other"}); len(v.Limits) != 1 || v.Limits[0].Key != want {
			t.Errorf("%s: got %+v, want the key %q", path, v.Limits, want)
		}
	}
	// One upstream would serve a, and another b.
	wantBadRequest(t, p, attrs{"path": "/files/a/../b/c"}, "path.model")
}

func TestPathSegmentInAMatch(t *testing.T) {
	p := newPolicy(t, rule{
		Name: "r", Match: match{"path": {"/v1/{model}"}, "path.model": {"GPT*"}}, Unless: match{"path.model": {"gpt-mini"}}, Limit: limit("unlimited"),
	})
	wantApplied(t, decide(t, p, attrs{"path": "/v1/gpt-5"}), "r")
	wantApplied(t, decide(t, p, attrs{"path": "/v1/gpt-mini"}))
	wantApplied(t, decide(t, p, attrs{"path": "/v1/other"}))
}

func TestCosts(t *testing.T) {
	p := newPolicy(t, rule{Name: "r", Limit: limit("1000/min"), Cost: []policy.Cost{
		{Match: match{"path": {"/static/*"}}, Amount: 0},
		{Match: match{"path": {"/search"}, "method": {"POST"}}, Amount: 50},
		{Match: match{"path": {"/batch"}}, Attribute: "query.n"},
		{Match: match{"path": {"/llm"}}, Attribute: "tokens"},
	}})
	for _, c := range []struct {
		request attrs
		want    int64
	}{
		{attrs{"path": "/static/a"}, 0},
		{attrs{"path": "/search"}, 1},
		{attrs{"path": "//Search/", "method": "POST"}, 50},
		{attrs{"path": "/static/../search", "method": "POST"}, 50},
		{attrs{"path": "/admin/../static/a"}, 1},
		{attrs{"path": "/batch", "query.n": "7"}, 7},
		{attrs{"path": "/batch", "query.n": "0"}, 1},
		{attrs{"path": "/batch"}, 1},
		{attrs{"path": "/llm", "tokens": "0"}, 0},
	} {
		before := ask(t, p, attrs{}, policy.Request{Peek: true}).Limits[0].Used
		if s := decide(t, p, c.request).Limits[0]; s.Cost != c.want || s.Used-before != c.want {
			t.Errorf("%q costs %d and was charged %d, want %d", c.request, s.Cost, s.Used-before, c.want)
		}
	}
	for _, n := range []string{"-5", "1.5", "1e3", "0x10", "many"} {
		wantBadRequest(t, p, attrs{"path": "/batch", "query.n": n}, "query.n")
		wantBadRequest(t, p, attrs{"path": "/llm", "tokens": n}, "tokens")
	}
	wantBadRequest(t, p, repeated{"path": {"/batch"}, "query.n": {"1", "900"}}, "twice")
}
