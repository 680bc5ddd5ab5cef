package admin

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/rulekey"
	"github.com/weir/weir/internal/server"
	"github.com/weir/weir/policy"
)

// A node is a policy with its API, wired as a server's are.
type node struct {
	rig
	policy *policy.Policy
}

func newNode(t *testing.T, s weir.Store, config policy.Config) node {
	bans := new(policy.BanRecorder)
	p, err := policy.New(config, policy.WithStore(s), policy.WithObserver(bans.Observer()))
	if err != nil {
		t.Fatal(err)
	}
	return node{rig{t: t, api: NewAPI(p, &server.ShownKeys{Bans: bans}, slog.New(slog.DiscardHandler))}, p}
}

func nodeWith(t *testing.T, rules ...policy.Rule) node {
	return newNode(t, weir.NewMemoryStore(), policy.Config{Rules: rules})
}

// decide judges a request several times, and returns the last verdict.
func (n node) decide(times int, request policy.Map) (v *policy.Verdict) {
	n.t.Helper()
	for range times {
		var err error
		if v, err = n.policy.Decide(n.t.Context(), request, policy.Request{}); err != nil {
			n.t.Fatal(err)
		}
	}
	return v
}

// ask posts body, or gets the path if that is empty, and wants an answer.
func (n node) ask(path, body string) (a Answer) {
	n.t.Helper()
	method, w := http.MethodPost, httptest.NewRecorder()
	if body == "" {
		method = http.MethodGet
	}
	n.api.ServeHTTP(w, httptest.NewRequest(method, path, strings.NewReader(body)))
	if err := json.Unmarshal(w.Body.Bytes(), &a); err != nil || w.Code != http.StatusOK {
		n.t.Fatalf("%s %s: %d %s", path, body, w.Code, w.Body)
	}
	return a
}

func typed(caller string) string { return `{"caller": ` + strconv.Quote(caller) + `}` }

func (n node) usage(caller, fragment string) {
	n.t.Helper()
	n.expect("/v1/usage", typed(caller), 200, fragment)
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// quotas has one client, trial, with a quota of its own. Like a client service, it finds none by id.
func quotas() policy.Config {
	resolve := func(context.Context, string) (policy.Source, error) {
		return policy.Map{"client.id": "trial", "client.quota": "25/month"}, nil
	}
	return policy.Config{
		Client: &policy.Resolver{From: "bearer", Resolve: resolve, About: "the file clients.yaml"},
		Rules: []policy.Rule{
			{Name: "monthly", Key: []string{"client.id"}, Limit: weir.MustLimit("1M/month"), LimitFrom: "client.quota"},
		},
	}
}

func TestUsageAgreesWithTheRefusalOfAClientOnItsOwnQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := quotas()
		config.Client.ByID = func(id string) policy.Source {
			if id != "trial" {
				return nil
			}
			return policy.Map{"client.id": id, "client.quota": "25/month"}
		}
		config.Attributes = map[string][]string{"user": {"client.id"}}
		config.Rules[0].Key = []string{"user"}
		n := newNode(t, weir.NewMemoryStore(), config)
		refusal := n.decide(26, policy.Map{"bearer": "sesame"})
		for _, caller := range []string{`client.id="trial"`, "user=trial", "trial", "bearer=sesame"} {
			u := n.ask("/v1/usage", typed(caller)).Usage[0]
			equal(t, caller, u.Status, "refused: the budget is spent; retry in 31 days")
			equal(t, caller, [2]int64{u.Capacity, u.RetryAfterMS}, [2]int64{25, refusal.RetryAfter.Milliseconds()})
		}
		n.usage("client.id=trail", `"status":"no count`)
		for _, path := range []string{"/v1/usage", "/v1/reset"} {
			n.expect(path, typed("client.id=trail"), 200, "not in the file clients.yaml")
		}
	})
}

func TestUsageSaysWhenItCannotKnowTheLimit(t *testing.T) {
	n := newNode(t, weir.NewMemoryStore(), quotas())
	n.decide(26, policy.Map{"bearer": "sesame"})
	n.usage("client.id=trial", `"capacity":0,`)
	n.usage("client.id=trial", "not known: the limit goes by client.quota")
	n.usage("client.id=trial, client.quota=25/month", "the budget is spent")
	n.usage("bearer=sesame", "the budget is spent")

	plans := map[string]weir.Limit{"free": weir.MustLimit("1/day")}
	n = nodeWith(t, policy.Rule{Name: "api", Key: []string{"user"}, Limit: weir.MustLimit("9/day"), Plans: plans})
	n.decide(1, policy.Map{"user": "ada", "plan": "free"})
	n.usage("user=ada", "ok (if the caller has no plan")
	n.usage("user=ada plan=free", `"status":"refused`)
}

func TestUsageJudgesAtTheRulesCost(t *testing.T) {
	rule := policy.Rule{Name: "api", Key: []string{"user"}, Limit: weir.MustLimit("120/day"), Cost: []policy.Cost{{Amount: 50}}}
	n := nodeWith(t, rule)
	equal(t, "admitted", n.decide(3, policy.Map{"user": "ada"}).Allowed, false)
	n.usage("ada", `"cost":50,"refused":true`)
	n.usage("ada", "refused: it costs 50, with 20 left")

	rule.Cost = []policy.Cost{{Match: policy.Match{"path": {"/a"}}, Amount: 50}, {Match: policy.Match{"path": {"/b"}}, Amount: 5}}
	n = nodeWith(t, rule)
	n.decide(2, policy.Map{"user": "ada", "path": "/a"})
	n.usage("ada", `"status":"a cost of up to 5 fits; one of 50 is refused`)
	n.usage("user=ada path=/a", `"cost":50,"refused":true`)
	n.usage("user=ada path=/b", `"status":"ok"`)
}

func TestAnAddressGivenAsTheKeyFindsItsCount(t *testing.T) {
	n := newNode(t, weir.NewMemoryStore(), policy.SingleLimit(weir.MustLimit("5/day")))
	n.decide(6, policy.Map{"ip": "127.0.0.1"})
	n.decide(2, policy.Map{"key": "127.0.0.2"})
	for caller, used := range map[string]int64{"key=127.0.0.1": 5, "127.0.0.1": 5, "key=127.0.0.2": 2} {
		usage := n.ask("/v1/usage", typed(caller)).Usage
		equal(t, caller, [2]int64{int64(len(usage)), usage[0].Used}, [2]int64{1, used})
	}
	n.ask("/v1/reset", typed("key=127.0.0.1"))
	equal(t, "admitted", n.decide(1, policy.Map{"ip": "127.0.0.1"}).Allowed, true)
	n.expect("/v1/reset", typed("key=nobody"), 200, "nothing was counted")
	n.expect("/v1/overrides", `{"caller": "key=127.0.0.1", "limit": "blocked"}`, 200, "write ip=127.0.0.1")
}

var logins = policy.Config{Rules: []policy.Rule{
	{Name: "login", Key: []string{"body.account", "ip"}, Limit: weir.MustLimit("1/day"), BlockFor: time.Hour},
	{Name: "account", Key: []string{"body.account"}, Limit: weir.MustLimit("20/day")},
}}

func TestAPartialKeyFindsItsBansAndNamesWhatIsMissing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := weir.NewMemoryStore()
		logins := logins
		logins.Rules = append([]policy.Rule{}, logins.Rules...)
		logins.Rules[0].ThenBlockFor = []time.Duration{2 * time.Hour}
		here, there := newNode(t, memory, logins), newNode(t, memory, logins)
		ada, bob := policy.Map{"body.account": "ada", "ip": "192.0.2.1"}, policy.Map{"body.account": "bob", "ip": "192.0.2.1"}
		here.decide(2, ada)
		here.decide(2, bob)
		ends := time.Now().Add(time.Hour).UTC()
		time.Sleep(time.Second)

		want := Block{Caller{"login", "ada, 192.0.2.1", ""}, ByBlockFor, ends.Add(-time.Hour), ends, ""}
		blocks := there.ask("/v1/blocks", "").Blocks
		want.ID = blocks[0].ID
		equal(t, "the first ban", blocks[0], want)
		there.usage("body.account=Ada", "block_for lasts another 59 min 59 s")
		there.usage("body.account=eve", `not known: rule \"login\" also counts by ip`)
		there.expect("/v1/reset", typed("body.account=Ada"), 200, "other counts may be left")
		equal(t, "ada is admitted", here.decide(1, ada).Allowed, true)
		equal(t, "bob is admitted", here.decide(1, bob).Allowed, false)
		there.ask("/v1/reset", `{"rule": "login", "id": "`+blocks[1].ID+`"}`)
		equal(t, "bob is admitted after a reset by id", here.decide(1, bob).Allowed, true)
		equal(t, "bans", there.ask("/v1/blocks", "").Total, 0)

		here.decide(1, ada)
		time.Sleep(time.Second)
		equal(t, "bans after another", there.ask("/v1/blocks", "").Total, 1)
		time.Sleep(time.Hour)
		equal(t, "bans after the first length", there.ask("/v1/blocks", "").Total, 0)
	})
}

func TestBansAreBoundedAndKeepNoSecret(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := weir.NewMemoryStore()
		rule := policy.Rule{Name: "keys", Key: []string{"bearer"}, Limit: weir.MustLimit("1/day"), BlockFor: time.Hour}
		n := newNode(t, memory, policy.Config{Rules: []policy.Rule{rule}})
		for i := range 10_007 {
			n.decide(2, policy.Map{"bearer": "open-sesame-" + strconv.Itoa(i)})
		}
		time.Sleep(time.Second)
		page := n.ask("/v1/blocks?count=3", "")
		equal(t, "the page and the total", [2]int{len(page.Blocks), page.Total}, [2]int{3, 10_000})
		equal(t, "the warning", page.Warning[:17], "up to 7 more bans")
		stored, _ := memory.ListRecords(t.Context(), "bans", "")
		for _, value := range stored.Values {
			if text := string(value); strings.Contains(text, "sesame") || strings.Contains(text, "store_key") {
				t.Fatalf("the store has %s", text)
			}
		}
		n.ask("/v1/reset", `{"rule": "keys", "id": "`+rulekey.ID("open-sesame-0")+`"}`)
		equal(t, "admitted", n.decide(1, policy.Map{"bearer": "open-sesame-0"}).Allowed, true)
	})
}

func TestChangesAreUndoneAndRemovalsRepeat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := weir.NewMemoryStore()
		n, other := newNode(t, memory, logins), newNode(t, memory, logins)
		undo := func(a Answer) string { return `{"change": "` + a.Change + `"}` }
		const ada = `{"rule": "account", "caller": "ada", `
		first := n.ask("/v1/overrides", ada+`"limit": "7/day", "for": "2h", "note": "ticket <7>"}`)
		time.Sleep(time.Minute)
		second := n.ask("/v1/overrides", ada+`"limit": "9/day"}`)
		equal(t, "the replaced note", second.Replaced[0].Note, "ticket <7>")
		n.expect("/v1/undo", undo(first), 409, "changed again")
		equal(t, "the end that is put back", other.ask("/v1/undo", undo(second)).Overrides[0].Expires, first.Overrides[0].Expires)
		n.expect("/v1/undo", undo(second), 200, "undone already")
		n.expect("/v1/overrides", ada+`"limit": "9/day", "note": "two\nlines"}`, 400, "one line")

		eve := policy.Map{"body.account": "eve", "ip": "192.0.2.1"}
		block := n.ask("/v1/overrides", `{"caller": "192.0.2.1", "limit": "blocked"}`)
		remove := `{"id": "` + block.Overrides[0].ID + `"}`
		removal := n.ask("/v1/overrides/remove", remove)
		n.expect("/v1/overrides/remove", remove, 200, `"removed":[]`)
		n.ask("/v1/undo", undo(removal))
		equal(t, "blocked again", n.decide(1, eve).Blocked(), true)
		equal(t, "the kind", n.ask("/v1/blocks", "").Blocks[0].Kind, ByOperator)
		equal(t, "the newest", n.ask("/v1/overrides?count=1", "").Overrides[0].Key, "ip=192.0.2.1")
		equal(t, "the next page", n.ask("/v1/overrides?count=1&offset=1", "").Overrides[0].Key, "ada")
		equal(t, "found by note", n.ask("/v1/overrides?search=TICKET", "").Total, 1)
		n.ask("/v1/undo", undo(block))
		equal(t, "blocked after that", n.decide(1, eve).Blocked(), false)
		time.Sleep(time.Hour)
		n.expect("/v1/undo", undo(first), 404, "for an hour")
	})
}

func TestTheMetricsTokenOpensOnlyMetrics(t *testing.T) {
	h := listenerWith(Config{Token: "sesame", MetricsToken: "scraper"})
	for _, path := range append(privatePaths, "/metrics/../v1/rules") {
		opened := visit(h, http.MethodGet, "localhost", path, "Authorization", "Bearer scraper").Code == http.StatusOK
		equal(t, path, opened, path == "/metrics")
	}
	equal(t, "by a service's name", visit(h, http.MethodGet, "weir.test", "/metrics", "Authorization", "Bearer scraper").Code, 200)
	equal(t, "with no token", visit(h, http.MethodGet, "localhost", "/metrics").Code, 401)
}
