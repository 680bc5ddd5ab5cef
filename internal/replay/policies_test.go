package replay

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/policy/policyfile"
)

func replayYAML(t *testing.T, yaml string, opts Options, text string) *Report {
	t.Helper()
	compile := func(s weir.Store) (*policy.Policy, error) {
		return policyfile.Parse("weir.yaml", []byte(yaml), policy.WithStore(s))
	}
	r, err := Run(t.Context(), compile, []Log{{"log", strings.NewReader(text)}}, opts)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func jsonLine(second int, fields string) string {
	return fmt.Sprintf(`{"time":%d,"ip":"192.0.2.1",%s}`+"\n", 1_700_000_000+second, fields)
}

func TestLoggedResponseRefundsAndSettles(t *testing.T) {
	ok := logLine(1, 0)
	failed := strings.Replace(ok, " 200 ", " 503 ", 1)
	r := replayYAML(t, "rules: [{name: a, key: ip, limit: 2/min, refund_if: {response.status: 5xx}}]", Options{}, strings.Repeat(failed, 5)+strings.Repeat(ok, 3))
	if r.Allowed != 7 || r.Refused != 1 || r.Caveats() != "" {
		t.Errorf("got %+v, %s", r.Tally, r.Caveats())
	}
	const settling = "rules: [{name: a, key: ip, limit: 10/min, settle: response.header.x-cost}]"
	r = replayYAML(t, settling, Options{}, jsonLine(0, `"sent_http_x_cost":"x"`)+strings.Repeat(jsonLine(0, `"sent_http_x_cost":"9"`), 3))
	if r.Allowed != 2 || r.Unsettled.Count != 1 || !strings.Contains(r.Caveats(), "Kept the estimate for 1 line") {
		t.Errorf("got %+v, %s", r.Tally, r.Caveats())
	}
	if r = replayYAML(t, settling, Options{}, ok); !strings.Contains(r.Caveats(), "Rule a reads response.header.x-cost, which no line has") {
		t.Errorf("got %s", r.Caveats())
	}
}

func TestNetworkIsUsedOnlyWhenAllowedAndAnnounced(t *testing.T) {
	var calls atomic.Int64
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		calls.Add(1)
		fmt.Fprint(w, `{"id": "acme", "keys": []}`)
	}))
	defer service.Close()
	log := jsonLine(0, `"bearer":"eyJhbGciOiJSUzI1NiIsImtpZCI6ImEifQ.e30.c2ln"`)
	for _, yaml := range []string{
		"clients: {by: bearer, url: %q}\nrules: [{name: a, key: client.id, limit: 1/s}]",
		"jwt: {jwks: %q, issuer: x}\nrules: [{name: a, key: jwt.sub, limit: 1/s}]",
	} {
		yaml = fmt.Sprintf(yaml, service.URL)
		calls.Store(0)
		r := replayYAML(t, yaml, Options{}, log)
		if calls.Load() != 0 || !strings.Contains(r.Caveats(), "--online") || len(r.Rules[0].Lacks) != 1 {
			t.Errorf("offline: %d calls, %s", calls.Load(), r.Caveats())
		}
		var notices []string
		r = replayYAML(t, yaml, Options{Online: func(n string) { notices = append(notices, n) }}, log+log)
		if calls.Load() == 0 || len(notices) != 1 || !strings.Contains(notices[0], service.URL) {
			t.Errorf("online: %d calls, %q", calls.Load(), notices)
		}
		if answered := r.Lookups[0].Answered > 0; answered != (r.Rules[0].Lacks == nil) {
			t.Errorf("%+v, yet it lacks %q", r.Lookups, r.Rules[0].Lacks)
		}
	}
}

func TestReplayingASuggestionSparesTheCallers(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	zipf := rand.NewZipf(random, 1.3, 5, 300)
	var log strings.Builder
	for i := range 4000 {
		caller := uint64(i / 2) // 2,000 in all, so two may be refused
		if i%2 == 1 {
			caller = zipf.Uint64()
		}
		log.WriteString(jsonLine(i/20, fmt.Sprintf(`"user":"u%d","n":%d,"used":%d,"status":%d`, caller, 1+random.IntN(3), random.IntN(9), 200+300*random.IntN(2))))
	}
	for _, c := range []struct{ limit, more string }{
		{"10/min", ""}, {"5000/min burst 700", ", cost: n"}, {"2/10s queue 4", ""}, {"5/min fixed-window", ", block_for: 1m"},
		{"5/min sliding-window", ", action: shadow"}, {"5/min sliding-log", ", refund_if: {response.status: 5xx}"},
		{"9/day in Asia/Tokyo", ", settle: used"}, {"3/min", ", max_delay: 5s"},
	} {
		under := func(limit fmt.Stringer, opts Options) RuleReport {
			return replayYAML(t, fmt.Sprintf("rules: [{name: a, key: user, limit: %v%s}]", limit, c.more), opts, log.String()).Rules[0]
		}
		written := weir.MustLimit(c.limit)
		s := under(written, Options{Suggest: true}).Suggestion
		if hit := under(s.Limit, Options{}).CallersHit; s.Callers != 2000 || hit > 2 || int(hit) != s.Callers-s.Spared {
			t.Errorf("%v: suggested %+v, which hits %d", c, s, hit)
		}
		lower, err := withCount(written, s.Limit.Count()-1)
		if err != nil || under(lower, Options{}).CallersHit <= 2 {
			t.Errorf("%v: suggested %v, but %v will do (%v)", c, s.Limit, lower, err)
		}
	}
}

func TestRulesWithNoSuggestionSayWhy(t *testing.T) {
	r := replayYAML(t, `rules:
  - {name: slots, limit: 2 concurrent}
  - {name: free, limit: unlimited}
  - {name: idle, match: {path: /x}, limit: 1/s}`, Options{Suggest: true}, logLine(1, 0))
	for _, rule := range r.Rules {
		if s := rule.Suggestion; !s.Limit.IsZero() || s.None == "" {
			t.Errorf("%s: got %+v", rule.Rule, s)
		}
	}
}
