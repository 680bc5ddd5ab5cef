package weir_test

import (
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
)

// leasingNodes returns n processes' limiters on one store, and their links to it.
func leasingNodes(t *testing.T, n int, limit string, latency time.Duration) ([]*weir.Limiter, []*link) {
	shared := weir.NewMemoryStore()
	nodes, links := make([]*weir.Limiter, n), make([]*link, n)
	for i := range nodes {
		links[i] = &link{shared: shared, latency: latency}
		nodes[i] = limiterFor(t, limit, weir.WithStore(links[i]), weir.WithLease(), weir.OnStoreError(weir.FailDeny))
	}
	t.Cleanup(func() { time.Sleep(5 * time.Second) }) // until every lease is retired
	return nodes, links
}

func TestOneLeasingNodeAdmitsTheWholeLimit(t *testing.T) {
	for limit, want := range map[string]int{"100/min fixed-window": 100, "100/day": 100, "100/400days": 100, "20k/day": 20_000} {
		synctest.Test(t, func(t *testing.T) {
			nodes, links := leasingNodes(t, 1, limit, time.Millisecond)
			got := passes(t, nodes[0], "k", 3*want)
			if calls := links[0].calls.Load(); got != want || calls > int64(want/20+120) {
				t.Errorf("%s: %d admitted in %d calls", limit, got, calls)
			}
		})
	}
}

func TestALoneLeasingNodeRefusesNothingThatFits(t *testing.T) {
	for _, limit := range []string{"1000/400days", "1000/400days fixed-window", "1000/month"} {
		for _, latency := range []time.Duration{0, 100 * time.Microsecond, 2 * time.Millisecond} {
			for seed := range uint64(20) {
				synctest.Test(t, func(t *testing.T) {
					nodes, _ := leasingNodes(t, 1, limit, latency)
					random := rand.New(rand.NewPCG(seed, 0))
					for left := int64(1000); left > 0; {
						cost := min(1+random.Int64N(1<<(seed%7)), left)
						if d, err := nodes[0].AllowN(t.Context(), "k", cost); !d.Allowed {
							t.Fatalf("%s, %v away, seed %d: a cost of %d was refused with %d left; %v", limit, latency, seed, cost, left, err)
						}
						left -= cost
						time.Sleep(time.Duration(random.Int64N(int64(latency) + 1)))
					}
					if got := passes(t, nodes[0], "k", 5); got > 0 {
						t.Errorf("%s, seed %d: %d admitted past the limit", limit, seed, got)
					}
				})
			}
		}
	}
}

func TestSlicesThatAreOutGetNoKeyBlocked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes, _ := leasingNodes(t, 2, "1000/400days", time.Millisecond)
		for i := range 1001 {
			check := nodes[i/500%2].Check("k", 1)
			check.BlockFor = time.Hour
			var b weir.Batch
			b.Add(check)
			if err := b.Take(t.Context()); err != nil || b.Allowed() != (i < 1000) || b.Allowed() != (b.Result(0).Paused == 0) {
				t.Fatalf("request %d of 1000: %+v, %v", i+1, b.Result(0), err)
			}
		}
	})
}

func TestLeasedTokensAreVoidWhenTheirWindowEnds(t *testing.T) {
	for _, count := range []int{100, 10_000} {
		synctest.Test(t, func(t *testing.T) {
			limit, _ := weir.FixedWindow(int64(count), time.Minute)
			nodes, _ := leasingNodes(t, 4, limit.String(), 0)
			time.Sleep(time.Minute - 50*time.Millisecond)
			for _, node := range nodes {
				passes(t, node, "k", count/8)
			}
			time.Sleep(50 * time.Millisecond)
			admitted := 0
			for range 3 {
				for _, node := range nodes {
					admitted += passes(t, node, "k", count)
				}
				time.Sleep(2 * time.Second)
			}
			if admitted != count {
				t.Errorf("the next window of %d admitted %d", count, admitted)
			}
		})
	}
}

func TestQuietKeysStayExactUnderLeases(t *testing.T) {
	for _, limit := range []string{"50/hour", "50/hour fixed-window", "50/day"} {
		synctest.Test(t, func(t *testing.T) {
			nodes, _ := leasingNodes(t, 3, limit, 0)
			exact := limiterFor(t, limit)
			for i := range 200 {
				got, err := nodes[i%3].Allow(t.Context(), "k")
				if want, _ := exact.Allow(t.Context(), "k"); err != nil || got != want {
					t.Fatalf("%s, request %d: got %+v, %v; want %+v", limit, i, got, err, want)
				}
				time.Sleep(400 * time.Millisecond)
			}
		})
	}
}

func TestSlicesGoBackWhenIdleOrFlushed(t *testing.T) {
	for _, flush := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			nodes, links := leasingNodes(t, 2, "1M/month", 0)
			passes(t, nodes[0], "k", 5000)
			synctest.Wait()
			if held := remaining(t, nodes[1], "k"); held >= 995_000 {
				t.Fatalf("no slice is held: %d remain", held)
			}
			if !flush {
				time.Sleep(time.Second)
			} else if err := weir.Flush(t.Context(), links[0]); err != nil {
				t.Fatal(err)
			}
			if got := remaining(t, nodes[1], "k"); got != 995_000 {
				t.Errorf("flush %v: %d remain", flush, got)
			}
			if time.Sleep(2 * time.Second); weir.StatsOf(links[0]).Leases != 0 {
				t.Errorf("%+v", weir.StatsOf(links[0]))
			}
		})
	}
}

func TestRefusalElsewhereSparesALeasedBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes, links := leasingNodes(t, 1, "1M/month", 0)
		user := namedLimiter(t, "user", "300/day", weir.WithStore(links[0]))
		for range 2000 {
			if _, err := weir.AllowAll(t.Context(), nodes[0].Check("", 1), user.Check("k", 1)); err != nil {
				t.Fatal(err)
			}
		}
		if time.Sleep(time.Second); remaining(t, nodes[0], "") != 999_700 {
			t.Errorf("%d remain", remaining(t, nodes[0], ""))
		}
	})
}

func TestPauseStopsALease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes, _ := leasingNodes(t, 2, "1M/month", 0)
		passes(t, nodes[0], "k", 5000)
		passes(t, nodes[1], "k", 5000)
		synctest.Wait()
		if err := nodes[0].Pause(t.Context(), "k", time.Hour); err != nil || passes(t, nodes[0], "k", 10) != 0 {
			t.Errorf("the pausing node went on: %v", err)
		}
		if time.Sleep(time.Second); passes(t, nodes[1], "k", 10) != 0 {
			t.Error("the other node went on after a second")
		}
	})
}

// Fifty nodes share twice the limit's worth of demand by Zipf's law. Every two seconds
// the ranks are dealt anew, and one of the busiest nodes dies with all that it holds.
func TestLeasingFleetUsesTheLimitAndNeverMore(t *testing.T) {
	const nodeCount, rate, seconds, tick = 50, 2000, 20, 10 * time.Millisecond
	for limit, most := range map[string]int64{
		"2000/s":               rate * (seconds + 1), // with its burst
		"2000/s burst 200":     rate*seconds + 200,
		"2000/s fixed-window":  rate * seconds,
		"20k/10s fixed-window": rate * seconds,
		"40k/day":              rate * seconds,
	} {
		synctest.Test(t, func(t *testing.T) {
			nodes, links := leasingNodes(t, nodeCount, limit, 250*time.Microsecond)
			var admitted, handedOut, overdrawn, requests atomic.Int64
			for _, l := range links {
				l.granted = func(n int64) { handedOut.Add(n) }
			}
			var wg sync.WaitGroup
			random := rand.New(rand.NewPCG(1, 0))
			alive := random.Perm(nodeCount)
			for step := range int(seconds * time.Second / tick) {
				if step%200 == 170 {
					dead := random.IntN(3)
					links[alive[dead]].fault.Store(unreachable)
					alive = append(alive[:dead], alive[dead+1:]...)
					random.Shuffle(len(alive), func(i, j int) { alive[i], alive[j] = alive[j], alive[i] })
				}
				for range 2 * rate * tick / time.Second {
					node := nodes[alive[int(math.Pow(float64(len(alive)+1), random.Float64()))-1]]
					delay := time.Duration(random.Int64N(int64(tick - time.Millisecond)))
					wg.Go(func() {
						time.Sleep(delay)
						requests.Add(1)
						if d, _ := node.Allow(context.Background(), "k"); d.Allowed && admitted.Add(1) > handedOut.Load() {
							overdrawn.Add(1)
						}
					})
				}
				time.Sleep(tick)
			}
			wg.Wait()
			var calls int64
			for _, l := range links {
				calls += l.calls.Load()
			}
			used := float64(admitted.Load()) / float64(most)
			t.Logf("%s: %.2f%% of the limit admitted; %d calls for %d requests", limit, 100*used, calls, requests.Load())
			if used < 0.98 || used > 1 || overdrawn.Load() > 0 {
				t.Errorf("%s: %d of %d admitted, %d of them beyond what the store handed out", limit, admitted.Load(), most, overdrawn.Load())
			}
		})
	}
}
