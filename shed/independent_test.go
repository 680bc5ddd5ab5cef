package shed_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/shed"
)

var (
	services  = flag.Uint64("services", 12, "how many random services to try whose latency does not depend on load")
	impatient = flag.Bool("impatient", false, "give the clients of those services a timeout")
)

// A sleeper is a service whose latency does not depend on load, and its traffic. Times are in seconds.
type sleeper struct {
	length  float64
	rate    func(at float64) float64
	latency func(random *rand.Rand, at float64) float64
	timeout float64 // of its clients, if they have one
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

func steady(rate float64) func(float64) float64 { return func(float64) float64 { return rate } }

// check fails if a new shedder costs 1% of the calls, by shedding them or by holding them past their timeout.
// It returns the time that calls waited, as a share of the time that they took in the service.
func (s sleeper) check(t *testing.T, seed uint64) (added float64) {
	synctest.Test(t, func(t *testing.T) {
		shedder, random, start := shed.New(), rand.New(rand.NewPCG(seed, 2)), time.Now()
		var mu sync.Mutex
		var wg sync.WaitGroup
		var calls, lost, waited, worked float64
		for at := 0.0; at < s.length; at += random.ExpFloat64() / s.rate(at) {
			time.Sleep(time.Until(start.Add(seconds(at))))
			calls++
			own := rand.New(rand.NewPCG(random.Uint64(), 0))
			wg.Go(func() {
				sent := time.Now()
				ctx, cancel := context.WithTimeout(context.Background(), seconds(cmp.Or(s.timeout, 1e6))+1)
				defer cancel()
				permit, err := shedder.Acquire(ctx, shed.Normal, "")
				wait, work := time.Since(sent).Seconds(), s.latency(own, time.Since(start).Seconds())
				time.Sleep(seconds(work))
				permit.Done()
				mu.Lock()
				defer mu.Unlock()
				waited, worked = waited+wait, worked+work
				if err != nil || work < s.timeout && wait+work > s.timeout {
					lost++
				}
			})
		}
		wg.Wait()
		added = waited / worked
		t.Logf("%.2f%% of %.0f calls lost, and waiting added %.1f%% to latency", 100*lost/calls, calls, 100*added)
		if lost >= calls/100 {
			t.Error("want under 1% lost")
		}
	})
	return added
}

func TestSlowCallsAreNotOverload(t *testing.T) {
	slow := func(random *rand.Rand, _ float64) float64 { return 10 + 20*random.Float64() }
	step := func(before, after float64) func(*rand.Rand, float64) float64 {
		return func(_ *rand.Rand, at float64) float64 {
			if at < 30 {
				return before
			}
			return after
		}
	}
	for name, s := range map[string]sleeper{
		"10-30s at 10 a second": {900, steady(10), slow, 45},
		"10-30s at 50 a second": {900, steady(50), slow, 45},
		"200ms becomes 5s":      {900, steady(50), step(0.2, 5), 10},
		"1s becomes 3s":         {300, steady(50), step(1, 3), 10},
		"2s calls join 2ms calls": {90, func(at float64) float64 { return step(200, 250)(nil, at) },
			func(random *rand.Rand, at float64) float64 {
				if at >= 30 && random.IntN(5) == 0 {
					return 2
				}
				return 0.002
			}, 5},
		"long polls join 10ms calls": {200, steady(100), func(random *rand.Rand, at float64) float64 {
			if at >= 30 && random.IntN(2) == 0 {
				return 55
			}
			return 0.01
		}, 60},
		"bursts of 2s calls": {300, func(at float64) float64 {
			if math.Mod(at, 60) > 58 {
				return 1000
			}
			return 5
		}, step(2, 2), 20},
	} {
		t.Run(name, func(t *testing.T) { s.check(t, 1) })
	}
}

func TestAHeavyTailIsNotOverload(t *testing.T) {
	logNormal := func(random *rand.Rand, _ float64) float64 { return 0.1 * math.Exp(2*random.NormFloat64()) }
	for seed := range uint64(6) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { sleeper{60, steady(200), logNormal, 10}.check(t, seed) })
	}
}

func TestRandomServicesThatIgnoreLoadAreNotShed(t *testing.T) {
	var added []float64
	for i := range *services {
		seed := *sweep*1000 + i
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := randomSleeper(seed)
			if *impatient {
				s = s.withTimeout()
			}
			added = append(added, s.check(t, seed))
		})
	}
	if len(added) < 20 {
		return // too few for a percentile
	}
	slices.Sort(added)
	if p90 := added[len(added)*9/10]; p90 > 0.5 {
		t.Errorf("waiting added %.0f%% to latency at the 90th percentile of services, want 50%% at most", 100*p90)
	}
}

// These services' latency happens to rise, fall and rise with the limit.
func TestLatencyThatMovesInStepByChanceIsNotOverload(t *testing.T) {
	for _, seed := range []uint64{3108, 4211} {
		randomSleeper(seed).check(t, seed)
	}
}

// These services slow down steadily, so that calls wait for a probe that finds nothing.
func TestImpatientClientsOutlastAFutileProbe(t *testing.T) {
	for _, seed := range []uint64{3069, 3254, 3285, 3293} {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { randomSleeper(seed).withTimeout().check(t, seed) })
	}
}

// withTimeout gives clients three times the 99th percentile of latency, and at least 1 s.
func (s sleeper) withTimeout() sleeper {
	random := rand.New(rand.NewPCG(0, 4))
	var latencies []float64
	for at := 0.0; at < s.length; at += 1 / s.rate(at) {
		latencies = append(latencies, s.latency(random, at))
	}
	slices.Sort(latencies)
	s.timeout = max(1, 3*latencies[len(latencies)*99/100])
	return s
}

// randomSleeper draws a distribution of latency, a way for it to change and a pattern of traffic.
func randomSleeper(seed uint64) sleeper {
	random := rand.New(rand.NewPCG(seed, 3))
	between := func(low, high float64) float64 { return low * math.Pow(high/low, random.Float64()) }
	scale := between(0.002, 10)
	rate := min(between(10, 150)/scale, 2000)
	length := 8000 / rate
	sigma, slowShare, slowBy := between(0.1, 2), between(0.01, 0.5), between(5, 1000)
	shape := []func(*rand.Rand) float64{
		func(*rand.Rand) float64 { return 1 },
		(*rand.Rand).ExpFloat64,
		func(r *rand.Rand) float64 { return math.Exp(sigma * r.NormFloat64()) },
		func(r *rand.Rand) float64 { return math.Pow(1-r.Float64(), -1/1.2) }, // Pareto
		func(r *rand.Rand) float64 {
			if r.Float64() < slowShare {
				return slowBy
			}
			return 1
		},
	}[random.IntN(5)]
	// pattern returns a factor that moves between 1 and most.
	pattern := func(most float64) func(at float64) float64 {
		period := length * between(0.05, 0.6)
		level := []func(at float64) float64{
			steady(0),
			func(at float64) float64 { return min(1, math.Floor(at/period)) },        // a step up
			func(at float64) float64 { return max(0, 1-math.Floor(at/period)) },      // a step down
			func(at float64) float64 { return math.Floor(math.Mod(at/period, 1.3)) }, // spells
			func(at float64) float64 { return min(1, at/length) },                    // a steady rise
			func(at float64) float64 { return math.Abs(math.Sin(at / period)) },      // waves
		}[random.IntN(6)]
		return func(at float64) float64 { return math.Pow(most, level(at)) }
	}
	slowdown, surge := pattern(between(2, 50)), pattern(between(2, 8))
	return sleeper{
		length:  length,
		rate:    func(at float64) float64 { return rate * surge(at) / 2 },
		latency: func(r *rand.Rand, at float64) float64 { return min(scale*shape(r)*slowdown(at), 90) },
	}
}
