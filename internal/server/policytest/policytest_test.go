package policytest_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/internal/server/policytest"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/policy/policyfile"
)

// newPolicy names secrets, files and a service, none of which the cases may need.
func newPolicy(t testing.TB) *policy.Policy {
	service := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("a service was asked")
	}))
	t.Cleanup(service.Close)
	path := filepath.Join(t.TempDir(), "policy.yaml")
	text := fmt.Sprintf(`
geoip: missing.mmdb
jwt: {jwks: %[1]q, issuer: id}
clients: {by: header.x-api-key, url: %[1]q, token_env: UNSET_TOKEN}
alerts: {url: %[1]q, secret_env: UNSET_SECRET}
upstreams: [{match: {path: /paid}, url: %[1]q, set_headers: {x-key: "${UNSET_KEY}"}}]
rules:
  - {name: api, key: client.id, limit: 2/min, unless: {jwt.roles: admin}}
  - {name: rows, match: {path: /rows}, limit: 100/day, settle: [response.header.x-rows, rows]}
  - {name: slots, match: {path: /slow}, limit: 1 concurrent}
`, service.URL)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	pol, err := policyfile.LoadOffline(path)
	if err != nil {
		t.Fatal(err)
	}
	return pol
}

func TestStepsAndTheirMisses(t *testing.T) {
	pol := newPolicy(t)
	for _, c := range []struct{ steps, want string }{
		{`{request: {headers: {X-Api-Key: k, Authorization: Bearer t}}, repeat: 2}`, ""},
		{`{request: {attributes: {jwt.roles: [user, admin]}}, repeat: 3}`, ""},
		{`{request: {attributes: {client.id: "c{n}"}}, repeat: 3}`, ""},
		{`{request: {}, repeat: 9, every: 30s}`, ""},
		{`{request: {path: /paid, headers: {X-Api-Key: k}, attributes: {client.id: acme}}}`, ""},
		{`{request: {path: /rows}, response: {headers: {X-Rows: 40}}}
		  {request: {path: /rows}, response: {attributes: {rows: 7}}}
		  {wait: 1min, request: {path: /rows}, expect: {used: {rows: 48}}}`, ""},
		{`{request: {path: /slow}, response: {takes: 2h}}
		  {wait: 119min, request: {path: /slow}, expect: {refused_by: slots}}
		  {wait: 1min, request: {path: /slow}}`, ""},

		{`{request: {}, repeat: 4}`, "3: request 3 of 4: allowed is false, want true (refused by api for 30s)"},
		{`{request: {}, expect: refused}`, "3: allowed is true, want false (allowed)"},
		{`{request: {}, expect: {remaining: {api: 2}}}`, "3: remaining of api is 1, want 2 (allowed)"},
		{`{request: {}, expect: {used: {rows: 0}}}`, "3: used of rows is none, want 0 (allowed)"},
		{`{request: {path: /paid, headers: {X-Api-Key: k}}}`, "3: allowed is false, want true (401: the API key"},
		{`{request: {ip: "10.0.0.{n}"}, repeat: 255..256}`, `3: request 2 of 2: the ip "10.0.0.256" is not an address`},
		{`{at: 2031-01-01, request: {}}
		  {at: 2030-12-31}`, "4: the clock cannot go back"},
	} {
		text := "- name: a\n  steps:\n"
		for step := range strings.Lines(c.steps) {
			text += "  - " + strings.TrimSpace(step) + "\n"
		}
		cases, err := policytest.Parse("c.yaml", []byte(text), pol)
		if err != nil {
			t.Fatal(err)
		}
		misses, err := cases[0].Run(t.Context(), pol)
		var got string
		for _, miss := range misses {
			got += fmt.Sprintf("%d: %s", miss.Line, miss.Message)
		}
		if err != nil || !strings.HasPrefix(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s:\n got %s, %v\nwant %s", c.steps, got, err, c.want)
		}
	}
}

var faultySteps = map[string]string{
	`{wait: 1s}`:                               "at least one request",
	`{request: {}, expekt: allowed}`:           `did you mean "expect"?`,
	`{request: {}, expect: denied}`:            `"denied" is not allowed, refused`,
	`{request: {}, expect: {refused_by: apy}}`: `no rule "apy"; did you mean "api"?`,
	`{request: {attributes: {client.ib: a}}}`:  `no attribute "client.ib"; did you mean "client.id"?`,
	`{request: {}, repeat: 0}`:                 "is not a count",
	`{request: {}, every: 1s}`:                 "add repeat",
	`{wait: 1s, expect: refused}`:              "goes with a request",
	`{request: {}, at: 01/02/2030}`:            "is not a time",
}

func TestAFaultNamesItsLineAndCause(t *testing.T) {
	pol := newPolicy(t)
	for step, want := range faultySteps {
		_, err := policytest.Parse("c.yaml", []byte("\ufeff# cases\r\n- {name: a, steps: ["+step+"]}\r\n"), pol)
		if err == nil || !strings.HasPrefix(err.Error(), "c.yaml:2: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v; want %s", step, err, want)
		}
	}
}

func FuzzCases(f *testing.F) {
	for step := range faultySteps {
		f.Add("- {name: a, steps: [" + step + "]}")
	}
	f.Add(`- {name: a, steps: [{request: &r {body: {a: [1, True, ~]}}, repeat: 2..3}, {request: {<<: *r, ip: "::1"}}]}`)
	pol := newPolicy(f)
	f.Fuzz(func(t *testing.T, text string) {
		cases, err := policytest.Parse("c.yaml", []byte(text), pol)
		if (err == nil) == (len(cases) == 0) || err != nil && !strings.HasPrefix(err.Error(), "c.yaml:") {
			t.Fatalf("%d cases, and the error %v", len(cases), err)
		}
	})
}
