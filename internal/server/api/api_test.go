package api

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/scalar"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/policy/policyfile"
)

func newAPI(t testing.TB, token string, config policy.Config) http.Handler {
	t.Helper()
	pol, err := policy.New(config)
	if err != nil {
		t.Fatal(err)
	}
	return New(pol, token, 0, func() error { return nil }, slog.New(slog.DiscardHandler))
}

func parsed(t testing.TB, yaml string, opts ...policy.Option) *policy.Policy {
	t.Helper()
	pol, err := policyfile.Parse("policy.yaml", []byte(yaml), opts...)
	if err != nil {
		t.Fatal(err)
	}
	return pol
}

func apiOf(policies policy.Provider) http.Handler {
	return New(policies, "", 0, func() error { return nil }, slog.New(slog.DiscardHandler))
}

func limitedTo(limit string) policy.Config { return policy.SingleLimit(weir.MustLimit(limit)) }

func serve(h http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func newPost(path, body string) *http.Request {
	return httptest.NewRequest(http.MethodPost, path, strings.NewReader(body))
}

func newCheck(body string) *http.Request { return newPost("/v1/check", body) }

// An answer is a verdict or a problem, as a caller reads it.
type answer struct {
	Allowed   bool
	Limits    []struct{ Used int }
	Ticket    string
	Status    int
	Detail    string
	Needs     *needs
	NeedsBody bool `json:"needs_body"`
	Response  struct {
		Status     int
		Headers    map[string]string
		Body       string
		BodyBase64 []byte `json:"body_base64"`
	}
}

// ask wants the status, and returns the JSON that came with it.
func ask[T any](t testing.TB, h http.Handler, r *http.Request, status int) (got T) {
	t.Helper()
	w := serve(h, r)
	if err := json.Unmarshal(w.Body.Bytes(), &got); err != nil || w.Code != status {
		t.Fatalf("got %d %.500s, want %d: %v", w.Code, w.Body, status, err)
	}
	return got
}

// expect posts body, and wants the status and a fragment of the answer.
func expect(t *testing.T, h http.Handler, body string, status int, fragment string) http.Header {
	t.Helper()
	w := serve(h, newCheck(body))
	if w.Code != status || !strings.Contains(w.Body.String(), fragment) || !json.Valid(w.Body.Bytes()) {
		t.Errorf("%.200s\ngot  %d %swant %d with %s", body, w.Code, w.Body, status, fragment)
	}
	return w.Header()
}

func TestCheckAdmitsThenRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newAPI(t, "", limitedTo("8/min"))
		expect(t, h, `{"attributes": {"key": "a", "cost": 8}}`, 200, `"allowed":true`)
		header := expect(t, h, `{"attributes": {"key": "a"}}`, 429,
			`{"allowed":false,"refused_by":"default","retry_after_ms":7500,"delay_ms":0,`+
				`"limits":[{"rule":"default","limit":8,"used":8,"remaining":0,"reset_after_ms":60000}]}`)
		if got := header.Get("Retry-After"); got != "8" {
			t.Errorf("Retry-After is %q, want 8", got)
		}
		header = expect(t, h, `{"attributes": {"key": "b", "cost": 9}}`, 429, `"never":"cost_too_high"`)
		if got := header.Get("Retry-After"); got != "" {
			t.Errorf("Retry-After is %q for a cost that never fits", got)
		}
		expect(t, h, `{"attributes": {"key": "b"}}`, 200, `"remaining":7`)
	})
}

func TestCheckOptions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newAPI(t, "", policy.Config{Rules: []policy.Rule{
			{Name: "a", Limit: weir.MustLimit("1/s")},
			{Name: "queue", Limit: weir.MustLimit("1/s queue 5")},
		}})
		expect(t, h, `{"peek": true}`, 200, `"rule":"queue"`)
		expect(t, h, `{"rules": ["a"]}`, 200, `"limits":[{"rule":"a","limit":1,"used":1,"remaining":0,"reset_after_ms":1000}]`)
		expect(t, h, `{"rules": ["a"], "peek": true}`, 429, `"retry_after_ms":1000`)
		expect(t, h, `{"rules": ["a"], "max_wait_ms": 999}`, 429, `"refused_by":"a"`)
		expect(t, h, `{"rules": ["a"], "max_wait_ms": 1000}`, 200, `"delay_ms":1000`)
		expect(t, h, `{"rules": ["a"], "force": true}`, 200, `"reset_after_ms":3000`)

		expect(t, h, `{"rules": ["queue"]}`, 200, `"delay_ms":0`)
		expect(t, h, `{"rules": ["queue"], "max_wait_ms": 0}`, 429, `"refused_by":"queue"`)
		expect(t, h, `{"rules": ["queue"]}`, 200, `"delay_ms":1000`)
	})
}

func TestSpellingsOfOneRequestShareABudget(t *testing.T) {
	h := newAPI(t, "", policy.Config{Rules: []policy.Rule{{Name: "a", Key: []string{"header.x-id"}, Limit: weir.MustLimit("9/hour")}}})
	for i, body := range []string{
		`{"attributes":{"header.x-id":"42"}}`,
		`{"attributes":{"header.x-id":42}}`,
		`{"attributes":{"header.x-id":42.0}}`,
		`{"attributes":{"Header.X-ID":"42"}}`,
		`{"\u0061ttributes":{"header.x-\u0069d":"\u00342"}}`,
		"\ufeff\r\n{\r\n\t\"attributes\" : {\"header.x-id\" : 42 }\r\n}\r\n\r\n",
		`{"attributes":{"header.x-id":"42","other":null,"flag":true},"rules":null,"peek":null,"force":false,"max_wait_ms":null}`,
		`{"attributes":{"header.x-id":"42"},"rules":[]}`,
	} {
		expect(t, h, body, 200, fmt.Sprintf(`"used":%d,`, i+1))
	}
}

// withAttributes returns a request for the key k that has n attributes.
func withAttributes(n int) string {
	var b strings.Builder
	for i := range n - 1 {
		fmt.Fprintf(&b, `,"a%d":1`, i)
	}
	return `{"attributes":{"key":"k"` + b.String() + `}}`
}

const (
	open = `{"attributes":{"key":"k"`
	get  = open + `},"request":{"method":"GET","url":"/"`
)

var badRequests = []struct{ body, cause string }{
	{"", "empty"},
	{`[]`, "must be a JSON object"},
	{`key=k`, "malformed JSON at byte 0"},
	{open, "malformed JSON"},
	{open + `}`, "malformed JSON"},
	{open + `,}}`, "malformed JSON"},
	{open + `,"a"}}`, "malformed JSON"},
	{open + `]}`, "malformed JSON"},
	{open + `,1:2}}`, "malformed JSON"},
	{open + ",\"a\":\"\xff\"}}", "UTF-8"},
	{open + `}}{}`, "after top-level value"},
	{open + `},"cost":2}`, `unknown field \"cost\"`},
	{open + `},"Peek":true}`, `unknown field \"Peek\"`},
	{open + `},"peek":false,"peek":true}`, `field \"peek\" is given twice`},
	{open + `,"k\u0065y":"j"}}`, `attribute \"key\" is given twice`},
	{open + `,"header.a":"1","Header.A":"2"}}`, `\"header.a\" is given twice`},
	{open + `,"cost":-5}}`, "cost"},
	{open + `,"cost":1.5}}`, "cost"},
	{open + `,"cost":"many"}}`, "cost"},
	{open + `,"user":{"id":1}}}`, `\"user\" must be a string`},
	{open + `,"deep":` + strings.Repeat("[", 50_000), `\"deep\" must be a string`},
	{open + `,"":1}}`, "a name has 1 to 256 bytes"},
	{open + `,"` + strings.Repeat("n", maxNameBytes+1) + `":1}}`, "a name has 1 to 256 bytes"},
	{open + `,"a":"` + strings.Repeat("v", maxValueBytes+1) + `"}}`, "8192 bytes"},
	{`{"attributes":{"key":"` + strings.Repeat("k", weir.MaxKeyLength+1) + `"}}`, "4096"},
	{withAttributes(maxAttributes + 1), "more than 128 attributes"},
	{`{"attributes":[]}`, "attributes must be an object"},
	{`{"attributes":{"user":"k"}}`, "key"},
	{open + `},"rules":"default"}`, "array of rule names"},
	{open + `},"rules":[1]}`, "array of rule names"},
	{open + `},"rules":["default","other"]}`, `no rule named \"other\"`},
	{open + `},"rules":[` + strings.Repeat(`"default",`, maxRules) + `"default"]}`, "more than 128 rules"},
	{open + `},"peek":"true"}`, "peek must be true or false"},
	{open + `},"peek":true,"force":true}`, "one of them"},
	{open + `},"max_wait_ms":-1}`, "max_wait_ms"},
	{open + `},"max_wait_ms":86400001}`, "from 0 to 86400000"},
	{open + `},"max_wait_ms":"5"}`, "max_wait_ms"},
	{open + `},"max_wait_ms":9223372036854775807}`, "max_wait_ms"},
	{open + `},"needs":1}`, "needs must be the version"},
	{open + `},"request":"/"}`, "request takes"},
	{open + `},"request":{"url":"/"}}`, "a method and a url"},
	{get + `,"ip":"192.0.2.1"}}`, "request takes"},
	{get + `,"headers":{"a":1}}}`, "request takes"},
	{get + `,"headers":{"a":"1","a":"2"}}}`, `\"a\" is given twice`},
	{get + `,"body_base64":"%"}}`, "request takes"},
	{get + `,"body":"","body_base64":""}}`, "send one"},
	{open + `},"request":{"method":"GET","url":"/%"}}`, "URI is malformed"},
	{open + `},"request":{"method":"GET","url":"/a#b"}}`, "URI is malformed"},
}

func TestBadRequestsNameTheCauseAndChargeNothing(t *testing.T) {
	h := newAPI(t, "", limitedTo("20/hour"))
	expect(t, h, open+`,"cost":10}}`, 200, `"used":10,`)
	for _, bad := range badRequests {
		expect(t, h, bad.body, 400, bad.cause)
	}
	largest := open + `}}` + strings.Repeat(" ", maxCallBytes-len(open)-2)
	expect(t, h, largest+" ", 413, "65536 bytes")
	chunked := newCheck(largest + " ")
	chunked.ContentLength = -1
	if w := serve(h, chunked); w.Code != 413 {
		t.Errorf("a large body of unknown length got %d, want 413", w.Code)
	}

	expect(t, h, largest, 200, `"used":11,`)
	expect(t, h, withAttributes(maxAttributes), 200, `"used":12,`)
}

func TestOnlyAuthorizedCallersCharge(t *testing.T) {
	h := newAPI(t, "sesame", limitedTo("1/hour"))
	for _, c := range []struct {
		authorization, origin string
		status                int
	}{
		{"", "", 401}, {"Bearer", "", 401}, {"Bearer sesam", "", 401}, {"Basic sesame", "", 401},
		{"Bearer sesame", "http://other.test", 403},
		{"Bearer sesame", "http://example.com", 403}, // the request's own Host, as after DNS rebinding
		{"Bearer sesame", "", 200}, {"bearer  sesame", "", 429},
	} {
		r := newCheck(open + `}}`)
		r.Header.Set("Authorization", c.authorization)
		if c.origin != "" {
			r.Header.Set("Origin", c.origin)
		}
		if w := serve(h, r); w.Code != c.status {
			t.Errorf("%+v: got %d", c, w.Code)
		}
	}
}

func TestRoutes(t *testing.T) {
	h := newAPI(t, "sesame", limitedTo("1/hour"))
	for route, want := range map[string]int{
		"GET /healthz": 200, "HEAD /healthz": 200, "PUT /healthz": 405, "GET /v1/check": 405, "POST /": 404,
		"GET /v1/needs": 401, "POST /v1/needs": 405, "POST /v1/batch": 401, "GET /v1/batch": 405,
	} {
		method, path, _ := strings.Cut(route, " ")
		if w := serve(h, httptest.NewRequest(method, path, nil)); w.Code != want {
			t.Errorf("%s: got %d, want %d", route, w.Code, want)
		}
	}
}

// FuzzDecode holds what decode accepts against encoding/json's reading of it.
func FuzzDecode(f *testing.F) {
	f.Add(`{"attributes":{"Path":"/a\n","n":-1e3,"b":true,"z":null},"rules":["a"],"peek":true,"force":false,"max_wait_ms":5}`)
	f.Add(get + `,"peer":"::1","headers":{"a":"1","b":["2","3"],"c":null},"body_base64":"e30=","body_size":-1},"needs":"x"}`)
	for _, bad := range badRequests {
		f.Add(bad.body[:min(len(bad.body), 100)])
	}
	f.Fuzz(func(t *testing.T, body string) {
		var got checkBody
		if decode([]byte(body), &got) != nil {
			return
		}
		var want struct {
			Attributes  map[string]any
			Rules       []string
			Peek, Force bool
			Needs       string
			Request     *referenceRequest
		}
		body = strings.TrimPrefix(body, "\ufeff")
		reference := json.NewDecoder(strings.NewReader(body))
		reference.UseNumber()
		if err := reference.Decode(&want); err != nil || !json.Valid([]byte(body)) {
			t.Fatalf("accepted invalid JSON: %v", err)
		}
		if len(got.Attributes) != len(want.Attributes) || fmt.Sprint(got.Rules, got.Peek, got.Force) != fmt.Sprint(want.Rules, want.Peek, want.Force) {
			t.Fatalf("got %+v, want %+v", got, want)
		}
		if got.Needs != want.Needs || (got.Request == nil) != (want.Request == nil) {
			t.Fatalf("got %+v, want %+v", got, want)
		}
		if want.Request != nil && !want.Request.equals(got.Request) {
			t.Fatalf("got %+v, want %+v", got.Request, want.Request)
		}
		for name, value := range want.Attributes {
			switch v := value.(type) {
			case nil:
				value = ""
			case json.Number:
				value, _ = scalar.Number(v.String())
			}
			if text, ok := got.Attributes[policy.CanonicalName(name)]; !ok || text != fmt.Sprint(value) {
				t.Fatalf("got %q, want %q = %q", got.Attributes, name, value)
			}
		}
	})
}

type referenceRequest struct {
	Method, URL, Peer, Body string
	Headers                 map[string]any
	BodyBase64              []byte `json:"body_base64"`
	BodySize                int64  `json:"body_size"`
}

func (r *referenceRequest) equals(d *describedRequest) bool {
	sameLines := func(got headerLines, want any) bool {
		lines, isArray := want.([]any)
		if !isArray && want != nil {
			lines = []any{want}
		}
		return slices.EqualFunc(got, lines, func(g string, w any) bool { return w == g || w == nil && g == "" })
	}
	return d.Method == r.Method && d.URL == r.URL && d.Peer == r.Peer && d.BodySize == r.BodySize &&
		string(d.content()) == r.Body+string(r.BodyBase64) && maps.EqualFunc(d.Headers, r.Headers, sameLines)
}

type discard http.Header

func (d discard) Header() http.Header       { return http.Header(d) }
func (discard) WriteHeader(int)             {}
func (discard) Write(p []byte) (int, error) { return len(p), nil }

func BenchmarkCheck(b *testing.B) {
	for _, keyBytes := range []int{2, 1024} {
		b.Run(fmt.Sprint("key=", keyBytes), func(b *testing.B) {
			text := `{"attributes": {"key": "` + strings.Repeat("k", keyBytes) + `", "path": "/api/x", "cost": 2}}`
			h, r, w := newAPI(b, "", limitedTo("1000000000/s")), newCheck(text), discard{}
			body := strings.NewReader(text)
			r.Body = io.NopCloser(body)
			b.ReportAllocs()
			for b.Loop() {
				body.Reset(text)
				h.ServeHTTP(w, r)
			}
		})
	}
}
