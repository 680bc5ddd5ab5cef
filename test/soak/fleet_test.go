package soak

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/testing/redistest"
	"github.com/weir/weir/internal/testing/weirtest"
)

// replicationLag is how long before a failover a write may be and still be lost.
const replicationLag = 500 * time.Millisecond

// syncLag is ample time for an admission to reach a Redis that answers, and for other nodes to hear of it.
const syncLag = time.Second

// roundTrips are the nodes' usual distances from Redis.
var roundTrips = [3]time.Duration{0, 20 * time.Millisecond, 60 * time.Millisecond}

// A fleet is three nodes and their Redis. Only pick may be called off the test's goroutine.
type fleet struct {
	t       *testing.T
	random  *rand.Rand
	rules   []rule
	policy  string
	edition int

	nodes    [3]atomic.Pointer[node] // the first is never ended, so that a leak can show
	networks [3]*redistest.Network
	stores   [3]string // URLs, across the networks
	lives    []*node
	watching context.Context
	watchers sync.WaitGroup

	redis         redistest.Sentinel // with Primary and Replica as they now are
	redisReadings []reading
	lastSteady    time.Time
	failovers     []span
	lostWrites    []span // when admissions may have gone to a primary that failed before it passed them on
}

func startFleet(watching context.Context, t *testing.T, rules []rule, random *rand.Rand) *fleet {
	f := &fleet{t: t, random: random, rules: rules, watching: watching, policy: filepath.Join(t.TempDir(), "policy.yaml")}
	weirtest.Binary(t)
	f.redis = redistest.StartSentinel(t)
	// Long enough that a busy machine seldom causes a failover.
	f.redis.Sentinel.Do("SENTINEL", "SET", redistest.MasterSet, "down-after-milliseconds", "2000", "failover-timeout", "5000")
	f.writePolicy(policyText(rules, 0))
	for i := range f.nodes {
		f.networks[i] = redistest.NewNetwork(t, roundTrips[i], 0.3)
		f.stores[i] = f.networks[i].SentinelURL(f.redis)
		f.startNode(i)
	}
	return f
}

func (f *fleet) pick(random *rand.Rand) *node { return f.nodes[random.IntN(len(f.nodes))].Load() }

func (f *fleet) startNode(i int) {
	store := f.stores[i]
	if *plant && i == 2 {
		store += "&prefix=apart:"
	}
	n := &node{Server: weirtest.Serve(f.t, "--policy", f.policy, "--store", store)}
	f.nodes[i].Store(n)
	f.lives = append(f.lives, n)
	f.watchers.Go(func() { n.watch(f.watching) })
}

func (f *fleet) writePolicy(text string) {
	if err := os.WriteFile(f.policy+".new", []byte(text), 0o600); err != nil {
		f.t.Fatal(err)
	}
	if err := os.Rename(f.policy+".new", f.policy); err != nil {
		f.t.Fatal(err)
	}
}

// await outlasts the 30 s for which a sentinel that was starved of CPU does nothing.
func (f *fleet) await(what string, done func() bool) {
	for start := time.Now(); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Since(start) > 90*time.Second {
			f.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (f *fleet) awaitNodes(what string, done func(metrics map[string]float64) bool) {
	for i := range f.nodes {
		f.await(what, func() bool { m := f.nodes[i].Load().metrics(); return m != nil && done(m) })
	}
}

func (f *fleet) replicaIsPromoted() bool {
	address, _ := f.redis.Sentinel.Do("SENTINEL", "GET-MASTER-ADDR-BY-NAME", redistest.MasterSet).AsStrSlice()
	return strings.Join(address, ":") == f.redis.Replica.Addr
}

// noteFailover records that the primary stopped at some moment of the span.
func (f *fleet) noteFailover(stopped span) {
	f.failovers = append(f.failovers, span{stopped.from.Add(-replicationLag), time.Now()})
	f.lostWrites = append(f.lostWrites, span{stopped.from.Add(-replicationLag - syncLag), stopped.to})
	f.redis.Primary, f.redis.Replica = f.redis.Replica, f.redis.Primary
}

// steady waits until Redis could fail over again and every node is using it, and then takes a reading.
func (f *fleet) steady() {
	f.await("the replica to follow its primary", func() bool {
		if f.replicaIsPromoted() {
			f.noteFailover(span{f.lastSteady, time.Now()})
		}
		replicas, _ := f.redis.Sentinel.Do("SENTINEL", "REPLICAS", redistest.MasterSet).ToArray()
		if len(replicas) != 1 {
			return false
		}
		seen, _ := replicas[0].AsStrMap()
		return seen["flags"] == "slave" && seen["master-link-status"] == "ok" && seen["master-port"] == f.redis.Primary.Port() &&
			strings.Contains(f.redis.Replica.Text("INFO", "replication"), "master_link_status:up")
	})
	f.awaitNodes("a node to find Redis", func(m map[string]float64) bool { return m["weir_store_up"] == 1 })
	f.lastSteady = time.Now()
	figures := figuresIn(f.redis.Primary.Text("INFO"), ":")
	for _, key := range f.redis.Primary.Keys() {
		switch {
		case strings.Contains(key, "ticket"):
			figures["ticket keys"]++
		case strings.Contains(key, `"seal `): // those of a process that has ended last 16 minutes, too long to level off here
		default:
			figures["keys"]++
		}
	}
	f.redisReadings = append(f.redisReadings, reading{f.lastSteady, figures})
}

type fault struct {
	name  string
	cause func(*fleet)
}

var faults = []fault{
	{"node killed", func(f *fleet) { f.replaceNode(syscall.SIGKILL) }},
	{"node drained", func(f *fleet) { f.replaceNode(syscall.SIGTERM) }},
	{"node frozen", func(f *fleet) {
		n := f.pick(f.random)
		n.Signal(syscall.SIGSTOP)
		f.pause(3 * time.Second)
		n.Signal(syscall.SIGCONT)
	}},
	{"node throttled", (*fleet).throttleNode},
	{"node moved far away", func(f *fleet) {
		i := f.random.IntN(len(f.nodes))
		f.networks[i].SetRoundTrip(150 * time.Millisecond)
		f.pause(8 * time.Second)
		f.networks[i].SetRoundTrip(roundTrips[i])
	}},
	{"replies lost", func(f *fleet) {
		for range 10 {
			f.networks[f.random.IntN(len(f.nodes))].LoseReply()
			f.pause(500 * time.Millisecond)
		}
	}},
	{"primary frozen briefly", func(f *fleet) {
		f.redis.Primary.Freeze()
		f.pause(900 * time.Millisecond)
		f.redis.Primary.Thaw()
	}},
	{"primary frozen until failover", func(f *fleet) { f.failOver((*redistest.Server).Freeze, (*redistest.Server).Thaw) }},
	{"primary killed", func(f *fleet) { f.failOver((*redistest.Server).Kill, (*redistest.Server).Restart) }},
	{"sentinel killed", func(f *fleet) {
		f.redis.Sentinel.Kill()
		f.pause(2 * time.Second)
		f.redis.Sentinel.Restart()
	}},
	{"policy reloaded", (*fleet).reload},
	{"policy broken", func(f *fleet) {
		f.writePolicy("rules: [{name: broken, limit: soon}]")
		f.awaitNodes("a node to refuse the policy", func(m map[string]float64) bool { return m["weir_policy_last_reload_successful"] == 0 })
		f.reload()
	}},
}

func (f *fleet) pause(most time.Duration) { time.Sleep(between(f.random, most/4, most)) }

// throttleNode stops a node for 60 ms in every 100, as a CPU quota does. It must not take that for an outage.
func (f *fleet) throttleNode() {
	n := f.pick(f.random)
	before := n.metrics()[fallbacks]
	for range 40 {
		n.Signal(syscall.SIGSTOP)
		time.Sleep(60 * time.Millisecond)
		n.Signal(syscall.SIGCONT)
		time.Sleep(40 * time.Millisecond)
	}
	if fellBack := n.metrics()[fallbacks] - before; fellBack != 0 {
		f.t.Errorf("a throttled node fell back %.0f times", fellBack)
	}
}

func (f *fleet) replaceNode(signal syscall.Signal) {
	i := 1 + f.random.IntN(len(f.nodes)-1)
	n := f.nodes[i].Load()
	n.Signal(signal)
	n.ended.Store(true)
	if signal == syscall.SIGKILL {
		n.unsent = []span{{time.Now().Add(-syncLag), time.Now()}}
	}
	if code := n.Wait(); signal == syscall.SIGTERM && code != 0 {
		f.t.Errorf("a drained node exited with %d", code)
	}
	f.pause(2 * time.Second)
	f.startNode(i)
}

// failOver leaves it to the sentinel to demote the old primary, which until then takes writes from any node that asks.
func (f *fleet) failOver(stop, resume func(*redistest.Server)) {
	old, since := f.redis.Primary, time.Now()
	stop(old)
	stopped := span{since, time.Now()}
	f.await("a failover", f.replicaIsPromoted)
	f.noteFailover(stopped)
	f.pause(2 * time.Second)
	resume(old)
}

func (f *fleet) reload() {
	f.edition++
	since := float64(time.Now().Unix())
	f.writePolicy(policyText(f.rules, f.edition))
	f.pick(f.random).Signal(syscall.SIGHUP) // the others notice the file
	f.awaitNodes("a node to reload", func(m map[string]float64) bool {
		return m["weir_policy_last_reload_successful"] == 1 && m["weir_policy_loaded_timestamp_seconds"] >= since
	})
}
