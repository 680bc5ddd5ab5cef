package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"fmt"
	mathrand "math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/policy/policyfile"
)

func init() { groups["policy"] = benchPolicy }

const (
	// neverSpent is a limit whose keys are never refused, and never dropped.
	neverSpent = "1000000000/8760h"
	// noSlower is the ratio up to which two timings count as equal.
	noSlower = 1.1
)

func benchPolicy(h *harness) error {
	t := &table{
		title:   "Policy: size and identity",
		note:    "One decision of a policy file, on the memory store and 1 CPU, unless the row says otherwise.",
		columns: []string{"case", "Weir", "beside", "its figure", "ratio", "target", "result"},
	}
	defer h.print(t)
	return inScope(func(run *scope) {
		b := policyBench{h, t, run}
		b.manyRules()
		b.manyRanges()
		b.manyClients()
		b.repeatedJWT()
	})
}

type policyBench struct {
	*harness
	table *table
	run   *scope
}

func (b policyBench) load(format string, args ...any) *policy.Policy {
	return must(policyfile.Load(file(b.run.TempDir(), "policy.yaml", fmt.Appendf(nil, format, args...))))
}

// compare adds a row for a's time beside that of base. A target of 0 is none.
func (b policyBench) compare(target float64, a, base contestant) {
	times := must(b.race(load{cpus: 1, workers: 1}, a, base))
	b.addRatio(target, a.name, times[0], base.name, times[1])
}

func (b policyBench) addRatio(target float64, name string, t timing, baseName string, base timing) {
	ratio, goal, result := t.ns/base.ns, "", ""
	if target > 0 {
		goal, result = fmt.Sprintf("at most %vx", target), metCell(ratio <= target)
	}
	b.table.add(name, t.nsCell()+" ns", baseName, base.nsCell()+" ns", ratioCell(ratio), goal, result)
}

// decide fails unless the request is admitted under the given number of rules.
func decide(p *policy.Policy, request policy.Source, rules int) error {
	v, err := p.Decide(context.Background(), request, policy.Request{})
	if err != nil {
		return err
	}
	defer v.Release()
	if !v.Allowed || len(v.Limits) != rules {
		return fmt.Errorf("got %s; want it admitted under %d rules", v.AppendJSON(nil), rules)
	}
	return nil
}

func deciding(name string, p *policy.Policy, request policy.Source, rules int) contestant {
	return contestant{name, func(_, n int) error {
		for range n {
			if err := decide(p, request, rules); err != nil {
				return err
			}
		}
		return nil
	}}
}

// drawn is a request with one attribute, whose value is drawn anew for each decision.
type drawn struct {
	kind policy.Kind
	next func() string
}

func (d *drawn) AppendValues(dst []string, a *policy.Attribute) ([]string, error) {
	if a.Kind == d.kind {
		dst = append(dst, d.next())
	}
	return dst, nil
}

func (b policyBench) manyRules() {
	const label = "1,000 rules of which 3 match"
	if !b.wants(label) {
		return
	}
	// The others miss narrowly: they share the request's method, or the start of its path.
	misses := []string{
		"{method: POST, path: /api/v1/things-%d}", "{path: /api/v1/service-%d/*}", `{path: "/api/v1/users/{id}/part-%d"}`,
		"{host: tenant-%d.example.com}", "{method: POST, header.x-tenant: tenant-%d}",
	}
	hits := map[int]string{0: "{host: api.example.com}", 500: "{path: /api/*}", 999: `{method: POST, path: "/api/v1/users/{id}/posts"}`}
	var all, three strings.Builder
	for i := range 1000 {
		match, hit := hits[i]
		if !hit {
			match = fmt.Sprintf(misses[i%len(misses)], i)
		}
		rule := fmt.Sprintf("- {name: rule-%d, match: %s, key: ip, limit: %s}\n", i, match, neverSpent)
		all.WriteString(rule)
		if hit {
			three.WriteString(rule)
		}
	}
	request := policy.Map{"ip": "198.51.100.7", "method": "POST", "host": "api.example.com", "path": "/api/v1/users/42/posts", "header.x-tenant": "acme"}
	b.compare(2, deciding(label, b.load("rules:\n%s", &all), request, 3), deciding("those 3 alone", b.load("rules:\n%s", &three), request, 3))
}

func (b policyBench) manyRanges() {
	const label = "100,000 blocked ranges"
	if !b.wants(label) {
		return
	}
	// Ranges and callers are spread over one space; an even third byte is a range's, an odd one a caller's.
	random := mathrand.New(mathrand.NewPCG(1, 2))
	network := func(odd int) string {
		return fmt.Sprintf("%d.%d.%d", 1+random.IntN(223), random.IntN(256), 2*random.IntN(128)+odd)
	}
	ranges, callers := make([]string, 100_000), make([]string, 10_000)
	for i := range ranges {
		ranges[i] = network(0) + ".0/24"
	}
	for i := range callers {
		callers[i] = network(1) + ".7"
	}
	blocking := func(name string, ranges []string) contestant {
		p := b.load("rules:\n- {name: bad, match: {ip: [%s]}, limit: blocked}\n- {name: all, key: ip, limit: %s}", strings.Join(ranges, ", "), neverSpent)
		listed := policy.Map{"ip": strings.TrimSuffix(ranges[len(ranges)-1], "/24")}
		if !must(p.Decide(context.Background(), listed, policy.Request{})).Blocked() {
			b.run.Fatalf("%s: a listed address is not blocked", name)
		}
		at := 0
		return deciding(name, p, &drawn{policy.KindIP, func() string { at++; return callers[at%len(callers)] }}, 1)
	}
	b.compare(noSlower, blocking(label, ranges), blocking("10 ranges", ranges[:10]))
}

func (b policyBench) manyClients() {
	const label, many, few = "1M clients", 1_000_000, 10
	if !b.wants(label) {
		return
	}
	withClients := func(n int) (*policy.Policy, time.Duration) {
		var list bytes.Buffer
		for i := range n {
			fmt.Fprintf(&list, "- key: %s\n  id: customer-%d\n  plan: pro\n", newKey(i), i)
		}
		path := file(b.run.TempDir(), "clients.yaml", list.Bytes())
		start := time.Now()
		p := b.load("clients: {by: header.x-api-key, file: %q}\nrules: [{name: known, match: {client.plan: pro}, limit: %s}]", path, neverSpent)
		return p, time.Since(start)
	}
	calledBy := func(name string, p *policy.Policy, callers int) contestant {
		keys := newKeyStream(callers)
		return deciding(name, p, &drawn{policy.KindHeader, keys.next}, 1)
	}
	small, _ := withClients(few)
	large, took := withClients(many)
	b.table.add(label+": loading the file", fmt.Sprintf("%.2f s", took.Seconds()), "", "", "", "under 5 s", metCell(took < 5*time.Second))
	b.compare(noSlower, calledBy(label+", 10 of them calling", large, few), calledBy("10 clients", small, few))
	// This adds the processor's cache misses, which any table of that size has.
	b.compare(0, calledBy(label+", all calling in turn", large, many), calledBy("10 clients", small, few))
}

func (b policyBench) repeatedJWT() {
	const label = "a repeated JWT (RS256)"
	if !b.wants(label) {
		return
	}
	key := must(rsa.GenerateKey(rand.Reader, 2048))
	jwks := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"keys": [{"kty": "RSA", "alg": "RS256", "kid": "1", "e": "AQAB", "n": %q}]}`, base64.RawURLEncoding.EncodeToString(key.N.Bytes()))
	}))
	defer jwks.Close()
	requests := make([]policy.Map, 500)
	for i := range requests {
		token := jwt.NewWithClaims(jwt.SigningMethodRS256, jwt.MapClaims{"iss": "id", "aud": "api", "sub": newKey(i), "exp": time.Now().Add(time.Hour).Unix()})
		token.Header["kid"] = "1"
		requests[i] = policy.Map{"bearer": must(token.SignedString(key))}
	}

	// A token is new to a policy only once, so each round has a policy of its own.
	var fresh, repeated []float64
	for range b.rounds {
		p := b.load("jwt: {jwks: %q, issuer: id, audience: api}\nrules: [{name: users, match: {jwt.sub: present}, key: jwt.sub, limit: %s}]", jwks.URL, neverSpent)
		pass := func(requests []policy.Map) float64 {
			start := time.Now()
			for _, request := range requests {
				must(0, decide(p, request, 1))
			}
			return float64(time.Since(start)) / float64(len(requests))
		}
		pass(requests[:1]) // fetches the keys
		fresh = append(fresh, pass(requests[1:]))
		repeated = append(repeated, pass(requests[1:]))
	}
	// Verifying is nearly all of a first decision, so a tenth of that leaves no room for it.
	b.addRatio(0.1, label, timing{ns: medianOf(repeated)}, "a new one each time", timing{ns: medianOf(fresh)})
}
