package dashboard

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/server"
	"github.com/weir/weir/internal/server/admin"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/weirprom"
)

// A rig is a dashboard on a policy that can be replaced.
type rig struct {
	*Dashboard
	t       testing.TB
	current atomic.Pointer[policy.Policy]
}

func (r *rig) Current() *policy.Policy { return r.current.Load() }

func newRig(t testing.TB, rules ...policy.Rule) *rig {
	r := &rig{t: t}
	r.Dashboard = New(Config{Policy: r, Metrics: weirprom.New(), Shown: new(server.ShownKeys), Health: func() Health { return Health{Store: "memory"} }})
	r.load(rules...)
	return r
}

func (r *rig) load(rules ...policy.Rule) {
	p, err := policy.New(policy.Config{Rules: rules}, policy.WithObserver(r.Metrics.Observer()),
		policy.WithObserver(r.Observer()))
	if err != nil {
		r.t.Fatal(err)
	}
	r.current.Store(p)
}

func (r *rig) send(times int, request policy.Map) {
	for range times {
		v, err := r.Current().Decide(r.t.Context(), request, policy.Request{})
		if err != nil {
			r.t.Fatal(err)
		}
		v.Release()
	}
}

func (r *rig) get(target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	r.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	return w
}

func getJSON[T any](r *rig, target string) (answer T) {
	r.t.Helper()
	w := r.get(target)
	if err := json.Unmarshal(w.Body.Bytes(), &answer); err != nil || w.Code != http.StatusOK {
		r.t.Fatalf("%s: %d %s: %v", target, w.Code, w.Body, err)
	}
	return answer
}

func rule(name, key, limit string) policy.Rule {
	return policy.Rule{Name: name, Key: []string{key}, Limit: weir.MustLimit(limit)}
}

func TestMemoryStaysFlatOverAMillionCallers(t *testing.T) {
	r := newRig(t, rule("all", "user", "blocked")) // which keeps nothing in the store
	request := policy.Map{}
	heapAfter := func(from, to int) int64 {
		for i := from; i < to; i++ {
			request["user"] = strconv.Itoa(i)
			r.send(1, request)
			if i%1000 == 0 {
				r.send(1, policy.Map{"user": "steady"})
				r.history.record(r.Current(), r.Metrics)
			}
			if i%10_000 == 0 {
				r.get("/live")
			}
		}
		runtime.GC()
		runtime.GC() // the second empties the pools
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	early := heapAfter(0, 20_000)
	if grown := heapAfter(20_000, 1_000_000) - early; grown > 300<<10 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	r.send(50, policy.Map{"user": "late"})
	callers := getJSON[live](r, "/live").Callers
	if i := slices.IndexFunc(callers, func(c refusedCaller) bool { return c.Key == "late" }); i < 0 || callers[i].Refusals != 50 {
		t.Errorf("a caller who came after the flood is not listed with 50 refusals: %v", callers)
	}
	if first := callers[0]; first.Key != "steady" || first.Refusals < 900 || first.Refusals > 1000 {
		t.Errorf("the most refused is %+v; want steady, with most of its 1000 refusals", first)
	}
}

func TestAFloodOfRefusalsAllocatesNothing(t *testing.T) {
	keys := make([]string, 20_000)
	for i := range keys {
		keys[i] = fmt.Sprintf("%08d", i)
	}
	s := newSketch()
	for _, key := range keys {
		s.add(caller{"first", key}, refusal{})
	}
	allocs := testing.AllocsPerRun(1, func() {
		for _, key := range keys {
			s.add(caller{"second", key}, refusal{})
		}
	})
	if allocs > 0 {
		t.Errorf("%v allocations", allocs)
	}
}

func TestHistoryCoversFiveMinutesAndSurvivesAReload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rules := []policy.Rule{rule("wide", "user", "100/day"), rule("narrow", "user", "3/day")}
		r := newRig(t, rules...)
		r.send(5, policy.Map{"user": "ada"})
		r.load(rules...)
		go r.Run(t.Context())
		time.Sleep(200*time.Second + time.Second/2)

		want := counts{3, 0, 0, 0, 2}
		got := getJSON[live](r, "/live")
		if len(got.Series) != 200 || got.Series[0] != want || got.Rules[0].Name != "narrow" || got.Rules[0].Counts != want {
			t.Errorf("after 200 s: %+v", got)
		}
		if len(got.Callers) != 1 || got.Callers[0].Refusals != 2 {
			t.Errorf("callers: %+v", got.Callers)
		}
		r.load(rules[0])
		if got = getJSON[live](r, "/live?rule=wide"); got.Series[0] != (counts{3}) || len(got.Rules) != 1 || len(got.Callers) != 0 {
			t.Errorf("one rule, after a reload: %+v", got)
		}

		time.Sleep(101 * time.Second)
		got = getJSON[live](r, "/live")
		if !slices.Equal(got.Series, make([]counts, historySeconds)) || got.Rules[0].Counts.total() != 0 || len(r.refused.top(1, "")) != 0 {
			t.Errorf("after 5 minutes: %+v", got)
		}
	})
}

func TestARuleThatComesBackShowsNoOldTrafficAsNew(t *testing.T) {
	kept, removed := rule("kept", "user", "100/day"), rule("removed", "user", "100/day")
	r := newRig(t, kept, removed)
	r.send(5, policy.Map{"user": "ada"})
	r.history.record(r.Current(), r.Metrics)
	r.load(kept)
	r.history.record(r.Current(), r.Metrics)
	r.load(kept, removed)
	r.send(1, policy.Map{"user": "ada"})
	r.history.record(r.Current(), r.Metrics)
	if got := getJSON[live](r, "/live?rule=removed").Series; !slices.Equal(got, []counts{{5}, {}, {1}}) {
		t.Errorf("got %v; want 5, 0 and 1 admitted", got)
	}
}

func TestThePeakLeavesOutThoseStillWaitingAtTheEnd(t *testing.T) {
	r, err := simulate(t.Context(), weir.MustLimit("10/10s queue 10"), slices.Repeat([]int{38_000}, 10))
	if err != nil || r.Peak != 2 {
		t.Errorf("the peak is %d, of %v (%v); want 2", r.Peak, r.Passed, err)
	}
}

func TestASecretStaysOnTheServer(t *testing.T) {
	const secret = "sk-live-0123456789abcdef"
	r := newRig(t, rule("api", "bearer", "blocked"))
	r.send(1, policy.Map{"bearer": secret})
	id := getJSON[live](r, "/live").Callers[0].ID
	if body := r.get("/live").Body.String(); strings.Contains(body, secret[8:]) {
		t.Errorf("the answer has the secret: %s", body)
	}
	r.refused = newSketch()
	if key, _ := r.Shown.KeyOf(r.Current(), "api", id); key != secret {
		t.Errorf("KeyOf, once the caller has left the sketch = %q", key)
	}

	r.send(1, policy.Map{"bearer": secret})
	r.load(rule("api", "client.id", "blocked"))
	if _, ok := r.Shown.KeyOf(r.Current(), "api", id); ok || len(getJSON[live](r, "/live").Callers) > 0 {
		t.Error("the secret is given out under a rule that no longer masks its key")
	}
}

func TestAReplacedPolicyIsNotKeptForItsRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, rule("api", "user", "blocked"))
		go r.Run(t.Context())
		r.send(1, policy.Map{"user": "ada"})
		r.load(rule("api", "user", "1/s"))
		time.Sleep(time.Second)
		synctest.Wait()
		if top := r.refused.top(1, ""); len(top) != 1 || top[0].last.policy != r.Current() {
			t.Errorf("after a reload the sketch has %+v", top)
		}
	})
}

func TestAThousandRulesMakeASmallAnswer(t *testing.T) {
	rules := make([]policy.Rule, 1000)
	for i := range rules {
		rules[i] = rule(fmt.Sprintf("Route-%03d", i), "user", "1/day")
		rules[i].Match = policy.Match{"route": {strconv.Itoa(i)}}
	}
	r := newRig(t, rules...)
	r.send(1, policy.Map{"route": "500", "user": "ada"})
	r.send(2, policy.Map{"route": "999", "user": "ada"})
	for range historySeconds {
		r.history.record(r.Current(), r.Metrics)
	}
	if got := getJSON[live](r, "/live"); got.Matching != 1000 || got.Rules[0].Name != "Route-999" || got.Rules[1].Name != "Route-500" {
		t.Errorf("%d rules, led by %s and %s", got.Matching, got.Rules[0].Name, got.Rules[1].Name)
	}
	if size := r.get("/live").Body.Len(); size > 16<<10 {
		t.Errorf("the answer has %d bytes", size)
	}
	for query, want := range map[string]int{"search=route-12&rows=50": 10, "rows=99999": maxRules, "rows=-1": minRules} {
		if got := len(getJSON[live](r, "/live?"+query).Rules); got != want {
			t.Errorf("%s lists %d rules; want %d", query, got, want)
		}
	}
}

func TestACallerIsListedWithItsPlansLimit(t *testing.T) {
	planned := rule("api", "user", "1/hour")
	planned.Plans = map[string]weir.Limit{"pro": weir.MustLimit("2/hour")}
	r := newRig(t, planned)
	r.send(3, policy.Map{"user": "ada", "plan": "pro"})
	if got := getJSON[live](r, "/live").Callers; len(got) != 1 || got[0].Limit != "2/hour" {
		t.Errorf("callers: %+v", got)
	}
}

func TestTheExampleLookupIsAccepted(t *testing.T) {
	for _, key := range [][]string{{"ip"}, {"network"}, {"method", "host", "path"}, {"bearer"}, {"user", "ip"}} {
		r := newRig(t, policy.Rule{Name: "all", Limit: weir.MustLimit("9/s")},
			policy.Rule{Name: "each", Key: key, Limit: weir.MustLimit("1/s")})
		body, _ := json.Marshal(admin.Request{Caller: getJSON[live](r, "/live").Example})
		w := httptest.NewRecorder()
		admin.NewAPI(r, r.Shown, slog.Default()).
			ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/v1/usage", bytes.NewReader(body)))
		if w.Code != http.StatusOK || !strings.Contains(w.Body.String(), `"rule":"each"`) {
			t.Errorf("%s: %d %s", body, w.Code, w.Body)
		}
	}
}

func TestAnOutageIsReported(t *testing.T) {
	r := newRig(t, rule("any", "ip", "1/s"))
	r.Health = func() Health { return Health{Store: "redis", StoreError: "no answer", Fallbacks: 7} }
	want := Health{Store: "redis", StoreError: "no answer", Fallbacks: 7, Rules: 1}
	if got := getJSON[live](r, "/live").Health; got != want {
		t.Errorf("got %+v; want %+v", got, want)
	}
}

func TestPagesMayLoadOnlyTheirOwnFiles(t *testing.T) {
	for _, page := range []string{"/", "/algorithms.html"} {
		w := newRig(t, rule("any", "ip", "1/s")).get(page)
		allowed := w.Header().Get("Content-Security-Policy")
		if w.Code != http.StatusOK || !strings.HasPrefix(allowed, "default-src 'none'") || strings.Contains(allowed, "unsafe") {
			t.Errorf("%s: %d, with the policy %q", page, w.Code, allowed)
		}
	}
}

func TestSimulationOfBurstsAroundABoundary(t *testing.T) {
	const n = neverPassed
	want := map[string]struct {
		passed []int
		peak   int
	}{
		"token-bucket":   {[]int{9000, 9000, n, n}, 2},
		"leaky-bucket":   {[]int{9000, 14000, 19000, n}, 2},
		"fixed-window":   {[]int{9000, 9000, 10000, 10000}, 4},
		"sliding-window": {[]int{9000, 9000, n, n}, 2},
		"sliding-log":    {[]int{9000, 9000, n, n}, 2},
	}
	runs := getJSON[struct {
		Runs []run `json:"runs"`
	}](newRig(t, rule("any", "ip", "1/s")), "/simulation?count=2&at=10000&at=9000&at=9000&at=10000").Runs
	if len(runs) != len(want) {
		t.Fatalf("%d runs", len(runs))
	}
	for _, r := range runs {
		if w := want[r.Algorithm]; !slices.Equal(r.Passed, w.passed) || r.Peak != w.peak {
			t.Errorf("%s passed %v, at most %d; want %v", r.Algorithm, r.Passed, r.Peak, w)
		}
		if used := []int64{r.Used[89], r.Used[90], r.Used[400]}; !slices.Equal(used, []int64{0, 2, 0}) {
			t.Errorf("%s has used %v before, at and long after the burst", r.Algorithm, used)
		}
	}
}

func TestSimulationBoundsItsInput(t *testing.T) {
	r := newRig(t, rule("any", "ip", "1/s"))
	for query, cause := range map[string]string{
		"": "count", "count=0": "count", "count=21": "count",
		"count=1&at=-1": "milliseconds", "count=1&at=40000": "milliseconds", "count=1&at=soon": "milliseconds",
		"count=1" + strings.Repeat("&at=0", maxArrivals+1): "at most 400",
	} {
		if w := r.get("/simulation?" + query); w.Code != http.StatusBadRequest || !strings.Contains(w.Body.String(), cause) {
			t.Errorf("%.30s: %d %s", query, w.Code, w.Body)
		}
	}
}

func BenchmarkRefusal(b *testing.B) {
	for _, callers := range []int{1, 1 << 16} {
		keys, s := make([]string, callers), newSketch()
		for i := range keys {
			keys[i] = "user-" + strconv.Itoa(i)
		}
		b.Run(fmt.Sprint(callers, " callers"), func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				s.add(caller{"api", keys[i&(callers-1)]}, refusal{})
			}
		})
	}
}
