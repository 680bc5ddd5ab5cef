// Package schemas holds the code to docs/openapi.yaml and docs/policy.schema.json.
package schemas

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/server/api"
	"github.com/weir/weir/policy"
)

// The limits that the manual states.
const (
	maxAttributes = 128
	maxBodyBytes  = 64 << 10
	maxBatchBytes = maxBodyBytes + 1<<20
	maxChecks     = 1000
	maxWaitMillis = 24 * 60 * 60 * 1000
)

// withAttributes returns a request for the key k that has n attributes.
func withAttributes(n int) string {
	var b strings.Builder
	for i := range n - 1 {
		fmt.Fprintf(&b, `,"a%d":1`, i)
	}
	return `{"attributes":{"key":"k"` + b.String() + `}}`
}

// A contract is the API, with every exchange held to the OpenAPI file.
type contract struct {
	t       *testing.T
	doc     *openapi3.T
	handler http.Handler
	health  error
	seen    map[string]bool // "path status", and the fields of answers
}

func newContract(t *testing.T) *contract {
	doc, err := openapi3.NewLoader().LoadFromFile("../../docs/openapi.yaml")
	if err == nil {
		err = doc.Validate(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	hourly := weir.MustLimit("1/hour")
	pol, err := policy.New(policy.Config{
		Client: &policy.Resolver{From: "api_key", Resolve: func(context.Context, string) (policy.Source, error) {
			return nil, errors.New("the directory is down")
		}},
		Rules: []policy.Rule{
			{Name: "tokens", Limit: weir.MustLimit("9/hour"), Cost: []policy.Cost{{Attribute: "cost"}}, Settle: "tokens"},
			{Name: "optional", Key: []string{"client.id"}, OnMissing: policy.MissingSkip, Limit: hourly},
			{Name: "slots", Limit: weir.MustLimit("9 concurrent")},
			{Name: "heavy", Limit: hourly, Action: policy.ActionDegrade},
			{Name: "trial", Limit: hourly, Action: policy.ActionShadow},
			{Name: "banned", Match: policy.Match{"user": {"eve"}}, Limit: weir.MustLimit("blocked")},
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	c := &contract{t: t, doc: doc, seen: map[string]bool{}}
	c.handler = api.New(pol, "sesame", 0, func() error { return c.health }, slog.New(slog.DiscardHandler))
	return c
}

// call wants status, an answer that the file allows, and the file to agree on whether body is well-formed.
func (c *contract) call(path, body string, wellFormed bool, status int, edits ...func(*http.Request)) (ticket string) {
	c.t.Helper()
	item, method := c.doc.Paths.Find(path), http.MethodPost
	if item.Post == nil {
		method = http.MethodGet
	}
	r := httptest.NewRequest(method, path, strings.NewReader(body))
	r.Header.Set("Content-Type", "application/json")
	r.Header.Set("Authorization", "Bearer sesame")
	for name, value := range map[string]string{"Weir-Token": "sesame", "X-Forwarded-Method": "GET", "X-Forwarded-Uri": "/", "X-Forwarded-For": "192.0.2.1"} {
		r.Header.Set(name, value)
	}
	input := &openapi3filter.RequestValidationInput{
		Request: r,
		Route:   &routers.Route{Spec: c.doc, Path: path, PathItem: item, Method: method, Operation: item.GetOperation(method)},
		Options: &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, IncludeResponseStatus: true},
	}
	if err := openapi3filter.ValidateRequest(c.t.Context(), input); (err == nil) != wellFormed {
		c.t.Errorf("%s %.200s: the file says %v", path, body, err)
	}
	for _, edit := range edits {
		edit(r)
	}
	w := httptest.NewRecorder()
	c.handler.ServeHTTP(w, r)
	text := w.Body.Bytes()
	err := openapi3filter.ValidateResponse(c.t.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: input, Status: w.Code, Header: w.Header(), Body: io.NopCloser(w.Body), Options: input.Options,
	})
	if err != nil || w.Code != status {
		c.t.Errorf("%s %.200s: got %d %s, want %d: %v", path, body, w.Code, text, status, err)
	}
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(text, &fields)
	for name := range fields {
		c.seen[name] = true
	}
	c.seen[fmt.Sprint(path, " ", w.Code)] = true
	return strings.Trim(string(fields["ticket"]), `"`)
}

// callAsGateway has /v1/auth give each of its answers, on a policy that it can serve.
func (c contract) callAsGateway() {
	pol, err := policy.New(policy.Config{Rules: []policy.Rule{
		{Name: "hourly", Limit: weir.MustLimit("1/hour")},
		{Name: "closed", Match: policy.Match{"path": {"/closed"}}, Limit: weir.MustLimit("blocked")},
	}})
	if err != nil {
		c.t.Fatal(err)
	}
	c.handler = api.New(pol, "sesame", 0, nil, slog.New(slog.DiscardHandler))
	c.call("/v1/auth", "", true, 200)
	for uri, status := range map[string]int{"/": 429, "/closed": 403, "/%": 400, "": 500} {
		c.call("/v1/auth", "", true, status, func(r *http.Request) { r.Header.Set("X-Forwarded-Uri", uri) })
	}
	c.call("/v1/auth", "", true, 401, func(r *http.Request) { r.Header.Del("Weir-Token") })
}

// callAsMiddleware describes requests and a response, alone and in batches.
func (c contract) callAsMiddleware() {
	pol, err := policy.New(policy.Config{Rules: []policy.Rule{
		{Name: "login", Key: []string{"body.account"}, Limit: weir.MustLimit("1/hour"), Settle: "response.body.rows"},
	}})
	if err != nil {
		c.t.Fatal(err)
	}
	c.handler = api.New(pol, "sesame", 0, nil, slog.New(slog.DiscardHandler))
	c.call("/v1/needs", "", true, 200)

	const post = `{"request": {"method": "POST", "url": "/?a=1", "peer": "192.0.2.1", ` +
		`"headers": {"content-type": "application/json", "a": ["1", "2"], "b": null}`
	whole := post + `, "body": "{\"account\": \"a\"}"}}`
	ticket := c.call("/v1/check", whole, true, 200)
	var checks []string
	for check, status := range map[string]int{
		whole:                               429,
		post + `, "body_size": -1}}`:        409,
		post + `}, "needs": "none"}`:        409,
		post + `, "body_base64": "e30="}}`:  400,
		post + `, "body_size": 100000000}}`: 413,
	} {
		c.call("/v1/check", check, true, status)
		checks = append(checks, check)
	}
	c.call("/v1/batch", batchOf(checks...), true, 200)
	c.call("/v1/batch", batchOf(slices.Repeat([]string{`{}`}, maxChecks)...), true, 200)
	for _, bad := range []string{`{}`, `{"checks": {}}`, batchOf(slices.Repeat([]string{`{}`}, maxChecks+1)...)} {
		c.call("/v1/batch", bad, false, 400)
	}
	for _, bad := range []string{`{"request": {"url": "/"}}`, post + `, "ip": "::1"}}`, post + `, "body": 1}}`, `{"needs": 1}`} {
		c.call("/v1/check", bad, false, 400)
		c.call("/v1/batch", batchOf(bad), false, 200)
	}

	settlement := fmt.Sprintf(`{"ticket": %q, "response": `, ticket)
	for _, bad := range []string{`{}`, `{"status": "200"}`, `{"status": 99}`, `{"status": 1000}`} {
		c.call("/v1/settle", settlement+bad+`}`, false, 400)
	}
	c.call("/v1/settle", settlement+`{"status": 200, "headers": {"a": "1"}, "body": "{}", "body_base64": null}}`, true, 200)
}

func batchOf(checks ...string) string { return `{"checks": [` + strings.Join(checks, ",") + `]}` }

func TestOpenAPIDescribesRealExchanges(t *testing.T) {
	c := newContract(t)
	c.callAsMiddleware() // the goroutines of a batch outlive it, so it cannot run in a bubble
	synctest.Test(t, func(t *testing.T) { testExchanges(t, c.seen) })
}

func testExchanges(t *testing.T, seen map[string]bool) {
	c := newContract(t)
	c.seen = seen
	ticket := c.call("/v1/check", `{"attributes": {"user": "a", "n": 1.5, "b": true, "z": null}, "rules": null, "peek": false}`, true, 200)
	c.call("/v1/check", `{"attributes": {"cost": 20}, "force": true, "max_wait_ms": 5}`, true, 200)
	c.call("/v1/check", `{"rules": ["tokens"]}`, true, 429)
	c.call("/v1/check", `{"rules": ["heavy", "trial"]}`, true, 200)
	c.call("/v1/check", `{"attributes": {"user": "eve"}}`, true, 429)
	c.call("/v1/check", `{"attributes": {"cost": 10}}`, true, 429)
	c.call("/v1/check", `{"attributes": {"api_key": "k"}}`, true, 503)
	for _, bad := range []string{
		`{"peek": 1}`, `{"ticket": "x"}`, `{"attributes": {"a": []}}`, `{"max_wait_ms": -1}`,
		fmt.Sprintf(`{"max_wait_ms": %d}`, maxWaitMillis+1), withAttributes(maxAttributes + 1),
	} {
		c.call("/v1/check", bad, false, 400)
	}
	c.call("/v1/check", withAttributes(maxAttributes), true, 429)

	bare := fmt.Sprintf(`{"ticket": %q}`, ticket)
	c.call("/v1/renew", bare, true, 200)
	time.Sleep(time.Minute)
	c.call("/v1/renew", bare, true, 409)
	c.call("/v1/settle", fmt.Sprintf(`{"ticket": %q, "attributes": {"tokens": 3}}`, ticket), true, 200)
	for _, path := range []string{"/v1/settle", "/v1/renew"} {
		c.call(path, bare, true, 410)
		for _, bad := range []string{`{}`, `{"ticket": ""}`, `{"ticket": 5}`, `{"ticket": "x", "peek": true}`} {
			c.call(path, bad, false, 400)
		}
	}
	for path, body := range map[string]string{
		"/v1/check": `{}`, "/v1/batch": batchOf(), "/v1/settle": bare, "/v1/renew": bare, "/v1/needs": "",
	} {
		c.call(path, body, true, 401, func(r *http.Request) { r.Header.Del("Authorization") })
		c.call(path, body, true, 403, func(r *http.Request) { r.Header.Set("Origin", "http://other.test") })
		if body == "" {
			continue
		}
		c.call(path, body, true, 408, func(r *http.Request) { r.Body = io.NopCloser(iotest.ErrReader(os.ErrDeadlineExceeded)) })
		most := maxBodyBytes
		if path == "/v1/batch" {
			most = maxBatchBytes
		}
		c.call(path, body+strings.Repeat(" ", most), true, 413)
	}
	c.callAsGateway()
	c.call("/healthz", "", true, 200)
	c.health = weir.ErrStoreUnavailable
	c.call("/healthz", "", true, 200)

	// The file promises nothing that the code does not do. A ticket's 503 takes a real Redis.
	for path, item := range c.doc.Paths.Map() {
		for _, operation := range item.Operations() {
			for status := range operation.Responses.Map() {
				if !c.seen[path+" "+status] && status != "503" {
					t.Errorf("%s never answered %s", path, status)
				}
			}
		}
	}
	for _, schema := range []string{"Verdict", "Problem", "Needs"} {
		for field := range c.doc.Components.Schemas[schema].Value.Properties {
			if !c.seen[field] {
				t.Errorf("no %s had %s", schema, field)
			}
		}
	}
}
