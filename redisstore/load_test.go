package redisstore_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testing/redistest"
	"github.com/weir/weir/redisstore"
	"github.com/weir/weir/store"
)

// A busy or instrumented process is late by itself, so the tight bounds are asked for by name.
var quiet = flag.Bool("quiet", false, "the machine is otherwise idle: hold decisions to the timeout plus 25 ms, and recovery to 1 s")

const (
	crowdCallers = 5000
	crowdKeys    = 64
	crowdLimit   = "1000M/400days fixed-window"
)

// A crowd keeps asking under FailDeny, so that an admission is Redis's and an error is not.
type crowd struct {
	t     *testing.T
	store *redisstore.Store
	lim   *weir.Limiter
	stop  func()

	admitted, failed atomic.Int64
	unsure           atomic.Int64 // failures that Redis may have charged
	slowest          atomic.Int64
	overslept        atomic.Int64 // the latest that a caller woke, which shows how busy the machine is
}

func raise(most *atomic.Int64, to time.Duration) {
	for was := most.Load(); int64(to) > was && !most.CompareAndSwap(was, int64(to)); {
		was = most.Load()
	}
}

func (c *crowd) sleep(d time.Duration) {
	due := time.Now().Add(d)
	time.Sleep(d)
	raise(&c.overslept, time.Since(due))
}

// spy counts the calls that may or may not have run.
type spy struct {
	*redisstore.Store
	unsure *atomic.Int64
}

func (s spy) Apply(ctx context.Context, ops []store.Op) error {
	err := s.Store.Apply(ctx, ops)
	if err != nil && !strings.HasPrefix(err.Error(), store.ErrNotApplied.Error()) {
		s.unsure.Add(1)
	}
	return err
}

func startCrowd(t *testing.T, url string) *crowd {
	c := &crowd{t: t, store: open(t, url)}
	c.lim = limiter(t, spy{c.store, &c.unsure}, crowdLimit, crowdLimit, weir.OnStoreError(weir.FailDeny))
	pace := time.Second
	if *quiet {
		pace = 100 * time.Millisecond
	}
	var stopped atomic.Bool
	var wg sync.WaitGroup
	for i := range crowdCallers {
		wg.Go(func() {
			ctx, key := t.Context(), fmt.Sprint(i%crowdKeys)
			if i%2 == 0 {
				ctx = context.Background()
			}
			for time.Sleep(rand.N(pace)); !stopped.Load(); c.sleep(rand.N(2 * pace)) {
				start := time.Now()
				_, err := c.lim.Allow(ctx, key)
				raise(&c.slowest, time.Since(start))
				if err != nil {
					c.failed.Add(1)
				} else {
					c.admitted.Add(1)
				}
			}
		})
	}
	c.stop = func() {
		stopped.Store(true)
		wg.Wait()
	}
	t.Cleanup(c.stop)
	c.awaitTraffic()
	return c
}

func (c *crowd) awaitTraffic() time.Duration {
	from := c.admitted.Load()
	return eventually(c.t, "Redis to admit requests", func() bool { return c.admitted.Load() > from+200 && c.store.Err() == nil })
}

func footprint() (goroutines int, heap uint64) {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return runtime.NumGoroutine(), m.HeapAlloc
}

// suffer causes a fault, lets it last, mends it, and checks that the crowd came through.
func (c *crowd) suffer(name string, lasts time.Duration, cause, mend func()) {
	goroutines, heap := footprint()
	time.Sleep(200 * time.Millisecond) // for the callers that the forced collection has held up
	c.slowest.Store(0)
	c.overslept.Store(0)
	failed, unsure := c.failed.Load(), c.unsure.Load()
	cause()
	time.Sleep(lasts)
	if during, heapDuring := footprint(); during > goroutines+100 || heapDuring > heap+32<<20 {
		c.t.Errorf("%s: goroutines went from %d to %d, and the heap from %d to %d bytes", name, goroutines, during, heap, heapDuring)
	}
	mend()
	recovery, slowest := c.awaitTraffic(), time.Duration(c.slowest.Load())
	c.t.Logf("%s: slowest decision %v, shared again after %v, %d decisions failed, %d of them after being sent",
		name, slowest, recovery, c.failed.Load()-failed, c.unsure.Load()-unsure)
	// The default timeout has up to 25 steps, and leaves out the time by which each was late.
	stretched := weir.DefaultTimeout + 25*time.Duration(c.overslept.Load())
	mostDelay, mostRecovery := max(2*time.Second, stretched), 10*time.Second
	if *quiet {
		mostDelay, mostRecovery = weir.DefaultTimeout+25*time.Millisecond, time.Second
	}
	if slowest > mostDelay || recovery > mostRecovery {
		c.t.Errorf("%s: want at most %v and %v", name, mostDelay, mostRecovery)
	}
}

// audit stops the crowd and checks that Redis has counted each admission once, and nothing that surely failed.
func (c *crowd) audit(mayHaveLost bool) {
	c.stop()
	awaitUp(c.t, c.store)
	var counted int64
	for key := range crowdKeys {
		counted += used(c.t, strict(c.t, c.store, crowdLimit), fmt.Sprint(key))
	}
	admitted, unsure := c.admitted.Load(), c.unsure.Load()
	c.t.Logf("%d admitted, %d counted; %d failed, %d of them after being sent", admitted, counted, c.failed.Load(), unsure)
	if counted > admitted+unsure || counted < admitted && !mayHaveLost || counted == 0 {
		c.t.Errorf("Redis's count is wrong")
	}
}

func TestCrowdOnAServerInTrouble(t *testing.T) {
	server := redistest.Start(t)
	relay := redistest.StartRelay(t, server)
	c := startCrowd(t, relay.URL())
	do := func(command string) func() { return func() { server.Do(strings.Fields(command)...) } }
	c.suffer("frozen", 2500*time.Millisecond, server.Freeze, server.Thaw)
	c.suffer("scripts flushed", 100*time.Millisecond, do("SCRIPT FLUSH"), do("SCRIPT FLUSH"))
	c.suffer("out of memory", 300*time.Millisecond, do("CONFIG SET maxmemory 1"), do("CONFIG SET maxmemory 0"))
	c.suffer("reply dropped", 100*time.Millisecond, func() { relay.CutReplyAt.Store(1) }, func() {})
	c.audit(false)
}

func TestCrowdOnAServerThatRestartsEmpty(t *testing.T) {
	server := redistest.Start(t)
	c := startCrowd(t, server.URL())
	c.suffer("killed and restarted", 500*time.Millisecond, server.Kill, server.Restart)
	c.audit(true)
}

func TestCrowdThroughAFailover(t *testing.T) {
	for _, how := range []string{"demoted", "frozen", "killed"} {
		t.Run(how, func(t *testing.T) {
			set := redistest.StartSentinel(t)
			c := startCrowd(t, set.URL())
			cause := map[string]func(){"frozen": set.Primary.Freeze, "killed": set.Primary.Kill, "demoted": func() {
				set.Sentinel.Do("SENTINEL", "FAILOVER", redistest.MasterSet)
				set.Replica.Await("to be promoted", func() bool {
					reply, _ := set.Replica.Try("INFO", "replication") // the promotion closes its connections
					info, _ := reply.ToString()
					return strings.Contains(info, "role:master")
				})
				set.Primary.Do("REPLICAOF", "127.0.0.1", set.Replica.Port()) // its connections stay open
			}}[how]
			c.suffer("primary "+how, 100*time.Millisecond, cause, func() {
				set.Sentinel.Await("to name the new primary", func() bool {
					addr, _ := set.Sentinel.Do("SENTINEL", "GET-MASTER-ADDR-BY-NAME", redistest.MasterSet).AsStrSlice()
					return addr[1] == set.Replica.Port()
				})
			})
			c.audit(true)
		})
	}
}

func TestCrowdThroughResharding(t *testing.T) {
	cluster := redistest.StartCluster(t)
	c := startCrowd(t, cluster.URL())
	from, to := cluster[0], cluster[1]
	fromID, toID := from.Text("CLUSTER", "MYID"), to.Text("CLUSTER", "MYID")
	c.suffer("resharded", 0, func() {
		for _, key := range from.Keys() {
			slot := fmt.Sprint(redisstore.SlotOf(key))
			to.Do("CLUSTER", "SETSLOT", slot, "IMPORTING", fromID)
			from.Do("CLUSTER", "SETSLOT", slot, "MIGRATING", toID)
			inSlot, _ := from.Do("CLUSTER", "GETKEYSINSLOT", slot, "10000").AsStrSlice()
			from.Do(append([]string{"MIGRATE", "127.0.0.1", to.Port(), "", "0", "5000", "KEYS"}, inSlot...)...)
			time.Sleep(20 * time.Millisecond) // while requests are sent on with ASK
			for _, server := range []*redistest.Server{to, from, cluster[2]} {
				server.Do("CLUSTER", "SETSLOT", slot, "NODE", toID)
			}
		}
	}, func() {})
	c.audit(false)
}
