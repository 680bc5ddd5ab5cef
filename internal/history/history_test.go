package history

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"log/slog"
	"math"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/internal/testing/pgtest"
	"github.com/weir/weir/internal/testing/redistest"
	"github.com/weir/weir/internal/testing/weirtest"
	"github.com/weir/weir/pgstore"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/policy/policyfile"
	"github.com/weir/weir/redisstore"
	"github.com/weir/weir/store"
)

var fullFlood = flag.Bool("flood", false, "flood with 5M keys at the default cap, in place of 40k at 1MiB")

const testPolicy = `
clients: {file: %s, by: header.x-api-key}
rules:
  - {name: quota, key: client.id, on_missing: ip, limit: 1000000/month, history: 30d}
`

// A fleet is nodes on one store, with a clock that the test moves.
type fleet struct {
	t        *testing.T
	store    store.Records
	shared   bool
	maxBytes int64
	now      time.Time
	log      bytes.Buffer
	logger   *slog.Logger
	yaml     string
}

func newFleet(t *testing.T, s store.Records) *fleet {
	f := &fleet{t: t, store: s, shared: true, maxBytes: DefaultMaxBytes, now: time.Now().UTC().Truncate(Day).Add(time.Minute)}
	f.logger = slog.New(slog.NewTextHandler(&f.log, nil))
	f.yaml = "rules: [{name: quota, key: user, limit: 1M/month, history: 30d}]"
	if s == nil {
		f.store = records.New(math.MaxInt64, func() time.Time { return f.now }, func(int64) {})
	}
	return f
}

type node struct {
	*History
	t      *testing.T
	policy *policy.Policy
}

func (f *fleet) node() node {
	h := New(Config{Store: f.store, Shared: f.shared, MaxBytes: f.maxBytes, Log: f.logger, Now: func() time.Time { return f.now }})
	p, err := policyfile.Parse("test.yaml", []byte(f.yaml), policy.WithObserver(h.Observer()))
	check(f.t, err)
	return node{h, f.t, p}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (n node) decide(request policy.Map, cost int64) *policy.Verdict {
	v, err := n.policy.Decide(n.t.Context(), request, policy.Request{Cost: cost})
	check(n.t, err)
	return v
}

func (n node) spend(user string, cost int64) { n.decide(policy.Map{"user": user}, cost).Release() }

func (n node) flushAndFold() {
	n.t.Helper()
	check(n.t, n.Flush(n.t.Context()))
	check(n.t, n.Fold(n.t.Context()))
}

func (n node) top(span time.Duration, order string, size int) Report {
	n.t.Helper()
	report, err := n.Top(n.t.Context(), Range{Rules: Rules(n.policy), Span: span}, Orders[order], size, false)
	check(n.t, err)
	if report.Lost > 0 {
		n.t.Errorf("%d records are lost", report.Lost)
	}
	return report
}

// total sums all that the history has, whether in a caller's row or left out.
func (n node) total(span time.Duration) Use {
	n.t.Helper()
	report := n.top(span, "cost", math.MaxInt)
	sum := report.LeftOut["quota"]
	for _, e := range report.Entries {
		sum.add(e.Use)
	}
	return sum
}

func (n node) wantTotal(span time.Duration, want Use) {
	n.t.Helper()
	if got := n.total(span); got != want {
		n.t.Errorf("by %v the history has %+v, want %+v", span, got, want)
	}
}

func openRedis(t *testing.T, url string) store.Records {
	s, err := redisstore.Open(url)
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func TestNodesAddUpByHourAndDayOnEveryStore(t *testing.T) {
	for name, open := range map[string]func(*testing.T) store.Records{
		"memory": func(*testing.T) store.Records { return nil },
		"files":  func(t *testing.T) store.Records { return state.NewHistory(&state.Dir{Path: t.TempDir()}) },
		"redis":  func(t *testing.T) store.Records { return openRedis(t, redistest.Start(t).URL()) },
		"postgres": func(t *testing.T) store.Records {
			s, err := pgstore.Open(t.Context(), pgtest.Start(t, "fsync=off").URL())
			check(t, err)
			t.Cleanup(func() { _ = s.Close() })
			return s
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, open(t))
			f.shared = name != "files"
			a, b := f.node(), f.node()
			for _, step := range []time.Duration{0, time.Hour, Day} {
				f.now = f.now.Add(step)
				a.spend("alice", 5)
				b.spend("alice", 7)
				b.spend("bob", 1)
				a.flushAndFold()
				b.flushAndFold()
			}
			want := Use{Admitted: 9, Cost: 39}
			a.wantTotal(Day, want)
			check(t, errors.Join(a.Finish(t.Context()), b.Finish(t.Context())))
			c := f.node()
			c.flushAndFold()
			c.wantTotal(Day, want)
			c.wantTotal(time.Hour, want)
			if top := c.top(Day, "cost", 1); top.Entries[0].Key != "alice" || top.Entries[0].Cost != 36 || top.More != 1 {
				t.Errorf("the top is %+v", top)
			}
			for span, want := range map[time.Duration]string{time.Hour: "12 12 12 ", Day: "24 12 "} {
				points, err := c.Own(t.Context(), c.policy.Rules()[0], "alice", span)
				got := ""
				for _, p := range points {
					got += strconv.FormatInt(p.Cost, 10) + " "
				}
				if got != want || err != nil {
					t.Errorf("alice's costs by %v are %s(%v), want %s", span, got, err, want)
				}
			}
			f.now = f.now.Add(32 * Day)
			c.flushAndFold()
			if left, _, err := c.directory.list(t.Context()); len(left) > 0 || err != nil {
				t.Errorf("after 32 days there is still %+v, %v", left, err)
			}
		})
	}
}

func TestRefusalsShadowsAndSettledCosts(t *testing.T) {
	f := newFleet(t, nil)
	f.yaml = `rules:
  - {name: quota, key: user, limit: 100/month, settle: spent, history: 90d}
  - {name: tight, key: user, limit: 3/month, cost: 1, history: 30d}
  - {name: trial, key: user, limit: 1/month, cost: 1, action: shadow, history: 30d}
  - {name: plain, key: user, limit: 100/month}`
	n, alice := f.node(), policy.Map{"user": "alice"}
	check(t, n.decide(alice, 10).Cancel(t.Context()))
	check(t, n.decide(alice, 10).Settle(t.Context(), policy.Map{"spent": "25"}))
	for range 4 {
		n.spend("alice", 1)
	}
	n.flushAndFold()
	want := map[string]Use{"quota": {4, 0, 0, 27}, "tight": {4, 2, 0, 3}, "trial": {4, 0, 2, 1}}
	entries := n.top(Day, "cost", 10).Entries
	for _, e := range entries {
		if e.Use != want[e.Rule] || e.Used != e.Cost || len(entries) != len(want) {
			t.Errorf("%+v, want %+v", e, want[e.Rule])
		}
	}
	for order, want := range map[string]string{"refused": "tight", "shadowed": "trial", "quota": "tight"} {
		if got := n.top(Day, order, 1).Entries; len(got) != 1 || got[0].Rule != want {
			t.Errorf("the top by %s is %+v", order, got)
		}
	}
	f.now = f.now.Add(32 * Day)
	if got := n.top(Day, "quota", 1).Entries; len(got) > 0 {
		t.Errorf("a month later, %+v is still near its quota", got)
	}
}

// flaky applies a call and then, if lose says so, loses the reply. While it is down it applies nothing.
type flaky struct {
	store.Records
	mu   sync.Mutex
	down bool
	lose func() bool
}

func (s *flaky) ApplyRecords(ctx context.Context, ops []store.RecordOp) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.down {
		return store.ErrNotApplied
	}
	if err := s.Records.ApplyRecords(ctx, ops); err != nil || !s.lose() {
		return err
	}
	return store.ErrUnavailable
}

func TestLostRepliesNeverCountTwice(t *testing.T) {
	for every := 2; every < 400; every += every/2 + 1 {
		f := newFleet(t, nil)
		steady, calls := f.node(), 0
		f.store = &flaky{Records: f.store, lose: func() bool { calls++; return calls%every == 0 && calls < 2000 }}
		n := f.node()
		const rounds = 200
		for i := range rounds {
			n.spend("user"+strconv.Itoa(i%3), 2)
			_, _ = n.Flush(t.Context()), n.Fold(t.Context())
			f.now = f.now.Add(25 * time.Second)
			if got := steady.total(Day).Admitted; got > int64(i+1) {
				t.Fatalf("with every %dth reply lost, %d requests are counted as %d", every, i+1, got)
			}
		}
		calls = 2000
		check(t, n.Finish(t.Context()))
		steady.wantTotal(Day, Use{Admitted: rounds, Cost: 2 * rounds})
	}
}

func TestANodeThatWasCutOffAddsOnlyWhatIsNew(t *testing.T) {
	f := newFleet(t, nil)
	other, link := f.node(), &flaky{Records: f.store, lose: func() bool { return false }}
	f.store = link
	n := f.node()
	n.spend("alice", 5)
	n.flushAndFold()
	link.down = true
	for range 3 {
		n.spend("alice", 1)
		f.now = f.now.Add(time.Minute)
		if n.Flush(t.Context()) == nil {
			t.Fatal("a flush passed in the outage")
		}
		other.flushAndFold()
	}
	if all, _, _ := other.directory.list(t.Context()); len(matching(all, func(s segment) bool { return s.Kind == kindDraft })) > 0 {
		t.Errorf("the abandoned draft was not folded: %+v", all)
	}
	link.down = false
	n.flushAndFold()
	other.wantTotal(Day, Use{Admitted: 4, Cost: 8})
}

func TestAFloodStaysWithinTheCapAndKeepsCustomers(t *testing.T) {
	const rounds, nodes, customers = 5, 4, 200
	redis := redistest.Start(t)
	f, keys := newFleet(t, openRedis(t, redis.URL())), 5_000_000
	if !*fullFlood {
		f.maxBytes, keys = 1<<20, 40_000
	}
	clients := ""
	for i := range customers {
		clients += "- {id: c" + strconv.Itoa(i) + ", key: key-" + strconv.Itoa(i) + "}\n"
	}
	f.yaml = strings.Replace(testPolicy, "%s", weirtest.File(t, "clients.yaml", clients), 1)
	wantWithinCap := func() {
		t.Helper()
		const sum = `local n = 0 for _, k in ipairs(redis.call('KEYS', '*')) do
			if redis.call('TYPE', k).ok == 'string' then n = n + redis.call('STRLEN', k) end end return n`
		if got, _ := redis.Do("EVAL", sum, "0").AsInt64(); got > f.maxBytes || got == 0 {
			t.Fatalf("the history takes %d bytes, and the cap is %d", got, f.maxBytes)
		}
	}
	invented := 0
	for range rounds { // each has new nodes, as after a restart
		var all [nodes]node
		for i := range all {
			all[i] = f.node()
			for c := range customers {
				all[i].decide(policy.Map{"header.x-api-key": "key-" + strconv.Itoa(c), "ip": "192.0.2.1"}, 1).Release()
			}
			all[i].decide(policy.Map{"ip": "192.0.2.9"}, 1000).Release()
			for range keys / rounds / nodes {
				invented++
				ip := "10." + strconv.Itoa(invented>>16) + "." + strconv.Itoa(invented>>8&255) + "." + strconv.Itoa(invented&255)
				all[i].decide(policy.Map{"ip": ip}, 2).Release()
			}
			if rows := all[i].rows.Load(); rows > 2*f.maxBytes/4/usualRowBytes {
				t.Errorf("a node has %d rows in memory", rows)
			}
		}
		for _, step := range []func(*History, context.Context) error{(*History).Flush, (*History).Flush, (*History).Finish, (*History).Fold} {
			var racing sync.WaitGroup
			for _, n := range all {
				racing.Go(func() {
					if err := step(n.History, t.Context()); err != nil {
						t.Error(err)
					}
				})
			}
			racing.Wait()
			wantWithinCap()
		}
		f.now = f.now.Add(Day)
	}
	n := f.node()
	const visits = rounds * nodes
	n.wantTotal(Day, Use{Admitted: int64(keys) + visits*(customers+1), Cost: 2*int64(keys) + visits*(customers+1000)})
	report, whole := n.top(Day, "cost", math.MaxInt), 0
	for _, e := range report.Entries {
		whole += int(bit(e.Identified && e.Admitted == visits))
	}
	if whole != customers || report.Entries[0].Cost != visits*1000 {
		t.Errorf("%d of %d customers are whole, and the heaviest is %+v", whole, customers, report.Entries[0])
	}
	if report.LeftOut["quota"].Admitted == 0 || !report.MayLack || !strings.Contains(f.log.String(), "at its cap") {
		t.Errorf("left out: %+v; the log: %s", report.LeftOut, &f.log)
	}
}

func TestADamagedRecordIsReported(t *testing.T) {
	n := newFleet(t, nil).node()
	n.spend("alice", 1)
	n.flushAndFold()
	all, _, _ := n.directory.list(t.Context())
	_, err := n.apply(t.Context(), store.PutRecord, &all[0], laneOf(override.IDOf("alice")), []byte("damaged"))
	check(t, err)
	report, err := n.Top(t.Context(), Range{Rules: Rules(n.policy), Span: Day}, Orders["cost"], 1, false)
	if report.Lost != 1 || err != nil {
		t.Errorf("%+v, %v", report, err)
	}
}

func FuzzRows(f *testing.F) {
	f.Add((&Row{ID: ID{1}, Key: "alice", Use: Use{1, 2, 3, -4}, Standing: Standing{5, 6, 7, 8}, Identified: true}).appendTo(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		for r := range rowsIn(b) {
			var again Row
			for read := range rowsIn(r.appendTo(nil)) {
				again = *read
			}
			if again != *r {
				t.Errorf("%+v is read back as %+v", r, again)
			}
		}
	})
}

// failingHeader is a request whose header cannot be read, which only choosing its upstream needs.
type failingHeader struct{ policy.Map }

func (f failingHeader) AppendValues(dst []string, a *policy.Attribute) ([]string, error) {
	if a.Name == "header.x-tier" {
		return nil, policy.ErrBadRequest
	}
	return f.Map.AppendValues(dst, a)
}

func TestOnlyWhatIsChargedHasACost(t *testing.T) {
	f := newFleet(t, nil)
	f.yaml += "\nupstreams: [{match: {header.x-tier: gold}, url: 'http://127.0.0.1:1'}]"
	n, ada := f.node(), policy.Map{"user": "ada"}
	n.spend("ada", 7)
	if _, err := n.policy.Decide(t.Context(), failingHeader{ada}, policy.Request{Cost: 3}); err == nil {
		t.Fatal("a request was routed by a header that cannot be read")
	}
	peek, err := n.policy.Decide(t.Context(), ada, policy.Request{Parts: []policy.Part{{Source: ada, Cost: 100, Peek: true}}})
	check(t, err)
	peek.Release()
	n.flushAndFold()
	n.wantTotal(Day, Use{Admitted: 2, Cost: 7})
}
