package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/history"
	"github.com/weir/weir/internal/testing/pgtest"
	"github.com/weir/weir/internal/testing/redistest"
	"github.com/weir/weir/pgstore"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/policy/policyfile"
	"github.com/weir/weir/redisstore"
	"github.com/weir/weir/store"
)

func init() { groups["wide"] = benchWide }

const (
	wideSharedCallers = 64
	// outOfLine is how many times its expected cost a cell may take.
	outOfLine = 1.5
)

// A wideAlgorithm is two limits: one that is never spent, and one that a single request spends.
type wideAlgorithm struct{ name, admitting, refusing string }

var wideAlgorithms = []wideAlgorithm{
	{"token bucket", neverSpent, "1/8760h"},
	{"leaky bucket", "1G/s queue 1M", "1/8760h queue 0"},
	{"fixed window", neverSpent + " fixed-window", "1/8760h fixed-window"},
	{"sliding counter", neverSpent + " sliding-window", "1/8760h sliding-window"},
	{"sliding log", "100k/1ms sliding-log", "1/8760h sliding-log"},
	{"calendar quota", "1G/month", "1/month"},
	{"concurrency", "1000 concurrent", "1 concurrent"},
}

// A variant is the base case with something changed. Its zero fields are as in the base.
type variant struct {
	label       string
	algorithm   wideAlgorithm
	openShared  func(*scope) weir.Store // nil for the memory store
	sync        policy.Sync
	history     bool
	keys, rules int
	keyPrefix   string
}

func startRedis(s *scope) weir.Store {
	store := must(redisstore.Open(redistest.Start(s).URL()))
	s.Cleanup(func() { _ = store.Close() })
	return store
}

func startPostgres(s *scope) weir.Store {
	store := must(pgstore.Open(context.Background(), pgtest.Start(s).URL()))
	s.Cleanup(func() { _ = store.Close() })
	return store
}

func wideVariants() []variant {
	variants := []variant{
		{label: "base"},
		{label: "1M keys", keys: 1_000_000},
		{label: "1,000 rules", rules: 1000},
		{label: "1 KiB key", keyPrefix: strings.Repeat("k", 1024-keyLength)},
	}
	for _, a := range wideAlgorithms[1:] {
		variants = append(variants, variant{label: a.name, algorithm: a})
	}
	variants = append(variants, variant{label: "lease", openShared: startRedis, sync: policy.SyncLease})
	for _, a := range wideAlgorithms {
		variants = append(variants, variant{label: "Redis " + a.name, algorithm: a, openShared: startRedis})
	}
	for _, thousands := range []int{10, 100} {
		keys := fmt.Sprintf(", %dk keys", thousands)
		variants = append(variants,
			variant{label: "periodic" + keys, keys: 1000 * thousands, openShared: startRedis, sync: policy.SyncPeriodic},
			variant{label: "Redis with history" + keys, keys: 1000 * thousands, openShared: startRedis, history: true},
			variant{label: "PostgreSQL" + keys, keys: 1000 * thousands, openShared: startPostgres})
	}
	return variants
}

// A wideCase is a variant set up: what all the doors of one row share.
type wideCase struct {
	variant
	scope    *scope
	admitted bool
	limit    string
	callers  int
	stream   keyStream
	store    weir.Store
	limiter  *weir.Limiter
	policy   *policy.Policy
}

func benchWide(h *harness) error {
	for _, outcome := range []string{"admitted", "refused"} {
		t := &table{
			title: "Every interface, " + outcome + ": CPU time of a request, in ns",
			note: fmt.Sprintf("The base is a token bucket in memory, one short key and one rule; each row changes what it names. "+
				"The real handlers are called in process on 1 CPU, by %d callers on a shared store, whose own time is left out. "+
				"The proxy's time includes its upstream's. A cell is bold if it is over %vx its column's base plus what the row typically adds, "+
				"and empty if the interface has no such case.", wideSharedCallers, outOfLine),
			columns: []string{"case"},
		}
		for _, d := range doors {
			t.columns = append(t.columns, d.name)
		}
		base := make([]float64, len(doors))
		for i, v := range wideVariants() {
			var times []float64
			if err := inScope(func(s *scope) { times = h.timeVariant(s, v, outcome) }); err != nil {
				return fmt.Errorf("%s, %s: %w", v.label, outcome, err)
			}
			if i == 0 && times != nil {
				base = times
			}
			if times != nil {
				t.add(append([]string{v.label}, flagged(times, base)...)...)
			}
		}
		h.print(t)
	}
	return nil
}

// flagged formats a row, in which 0 is no figure. A change should add about as much behind every door.
func flagged(times, base []float64) []string {
	var added []float64
	for i, ns := range times {
		if ns > 0 && base[i] > 0 {
			added = append(added, ns-base[i])
		}
	}
	cells := make([]string, len(times))
	for i, ns := range times {
		if ns == 0 {
			continue
		}
		cells[i] = timing{ns: ns}.nsCell()
		if base[i] > 0 && ns > outOfLine*(base[i]+max(medianOf(added), 0)) {
			cells[i] = "**" + cells[i] + "**"
		}
	}
	return cells
}

// timeVariant returns the time through each door, or nil if none is wanted. A cell's label is like "1M keys, refused, proxy".
func (h *harness) timeVariant(s *scope, v variant, outcome string) (times []float64) {
	var c *wideCase
	for i, d := range doors {
		if !h.wants(v.label + ", " + outcome + ", " + d.name) {
			continue
		}
		if c == nil {
			c, times = openWideCase(s, v, outcome == "admitted"), make([]float64, len(doors))
		}
		if d.has == nil || d.has(c) {
			runtime.GC() // of the last door's garbage
			times[i] = d.time(h, c, d.name)
		}
	}
	return times
}

func openWideCase(s *scope, v variant, admitted bool) *wideCase {
	v.algorithm, v.keys, v.rules = cmp.Or(v.algorithm, wideAlgorithms[0]), max(v.keys, 1), max(v.rules, 1)
	v.sync = cmp.Or(v.sync, policy.SyncExact)
	c := &wideCase{variant: v, scope: s, admitted: admitted, limit: v.algorithm.refusing, callers: 1, stream: newKeyStream(v.keys), store: weir.NewMemoryStore()}
	if admitted {
		c.limit = v.algorithm.admitting
	}
	if v.openShared != nil {
		c.store, c.callers = v.openShared(s), wideSharedCallers
	}
	patient := weir.WithTimeout(time.Minute) // so that only the store's answers are timed
	opts := []weir.Option{weir.WithStore(c.store), patient}
	switch v.sync {
	case policy.SyncLease:
		opts = append(opts, weir.WithLease())
	case policy.SyncPeriodic:
		opts = append(opts, weir.WithPeriodicSync(weir.DefaultSyncEvery))
	}
	c.limiter = must(weir.New("wide", weir.MustLimit(c.limit), opts...))
	policyOpts := []policy.Option{policy.WithStore(c.store), policy.WithLimiterOptions(patient)}
	if v.history {
		c.keepHistory(policyOpts)
		return c
	}
	c.policy = must(policyfile.Parse("wide.yaml", c.policyText(), policyOpts...))
	// The limiter and the rule share a name, and so their counts.
	c.meetKeys(func(key string) error {
		hold, err := c.limiter.Reserve(context.Background(), key, 1)
		if err == nil && admitted && c.concurrent() {
			return hold.Release(context.Background())
		}
		return err
	})
	return c
}

// keepHistory gives c a policy whose history is flushed as a server's is, and has met every key.
func (c *wideCase) keepHistory(opts []policy.Option) {
	kept := history.New(history.Config{Store: c.store.(store.Records), Shared: true, MaxBytes: history.DefaultMaxBytes, Log: slog.Default()})
	c.policy = must(policyfile.Parse("wide.yaml", c.policyText(), append(opts, policy.WithObserver(kept.Observer()))...))
	c.scope.Cleanup(kept.Start(c.policy))
	c.meetKeys(func(key string) error {
		_, err := c.policy.Decide(context.Background(), policy.Map{"header.x-key": key}, policy.Request{})
		return err
	})
}

func (c *wideCase) concurrent() bool { return strings.HasSuffix(c.limit, "concurrent") }
func (c *wideCase) queues() bool     { return strings.Contains(c.limit, "queue") }

// policyText has one rule that applies. Any others are for other paths.
func (c *wideCase) policyText() []byte {
	text := fmt.Appendf(nil, "rules:\n- name: wide\n  key: header.x-key\n  limit: %s\n  sync: %s\n", c.limit, c.sync)
	if c.history {
		text = append(text, "  history: 90d\n"...)
	}
	for i := 1; i < c.rules; i++ {
		text = fmt.Appendf(text, "- {name: rule-%d, match: {path: /api/service-%[1]d/*}, key: header.x-key, limit: %s}\n", i, c.limit)
	}
	return text
}

// meetKeys makes each key's first request, which is not to be timed.
func (c *wideCase) meetKeys(request func(key string) error) {
	var callers errgroup.Group
	callers.SetLimit(c.callers)
	for i := range c.keys {
		callers.Go(func() error { return request(c.keyPrefix + newKey(i)) })
	}
	must(0, callers.Wait())
}

// timeCalls returns the median CPU time of a request. Each caller has an allowFunc of its own.
func (h *harness) timeCalls(c *wideCase, name string, open func() allowFunc) float64 {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	allow, streams := make([]allowFunc, c.callers), c.stream.split(c.callers)
	for i := range allow {
		allow[i] = open()
	}
	only := c.keyPrefix + newKey(0)
	calls := contestant{name, func(worker, n int) error {
		for range n {
			key := only
			if c.keys > 1 {
				key = streams[worker].next()
			}
			if ok, err := allow[worker](key); err != nil || ok != c.admitted {
				return fmt.Errorf("%s: %w", name, cmp.Or(err, fmt.Errorf("admitted is %v", ok)))
			}
		}
		return nil
	}}
	each := make([]float64, h.rounds)
	for i := range each {
		before := ownCPU()
		jobs := must(h.timeRound(calls, load{cpus: 1, workers: c.callers})).jobs
		each[i] = float64(ownCPU()-before) / jobs
	}
	return medianOf(each)
}

// ownCPU returns the processor time that this process has used.
func ownCPU() time.Duration {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
