package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	ulule "github.com/ulule/limiter/v3"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testing/redistest"
	"github.com/weir/weir/redisstore"
)

func init() { groups["redis"] = benchRedis }

const (
	redisCallers = 256
	redisBudget  = 1_000_000_000 // a year, for each key: never spent, and never dropped
)

// A redisField is Weir, its peers and the floor, on one Redis or Cluster.
type redisField struct {
	store          *redisstore.Store
	weir, incrOnly allowFunc
	// The peers have a connection for each caller, or share go-redis's experimental automatic pipeline.
	pooled, pipelined redisPeers
}

type redisPeers struct{ redisRate, ulule allowFunc }

const onPipeline = ", peers on AutoPipeline"

func openRedisPeers(client redis.UniversalClient) redisPeers {
	ctx, rate, counter := context.Background(), redis_rate.NewLimiter(client), must(ululeredis.NewStore(client))
	return redisPeers{
		func(key string) (bool, error) {
			r, err := rate.Allow(ctx, key, redis_rate.Limit{Rate: redisBudget, Burst: redisBudget, Period: year})
			return err == nil && r.Allowed > 0, err
		},
		func(key string) (bool, error) {
			state, err := counter.Get(ctx, key, ulule.Rate{Limit: redisBudget, Period: year})
			return !state.Reached, err
		},
	}
}

func openRedisField(run *scope, addr string, cluster bool) *redisField {
	ctx := context.Background()
	store := must(redisstore.Open("redis://" + addr))
	run.Cleanup(func() { _ = store.Close() })

	var client redis.UniversalClient = redis.NewClient(&redis.Options{Addr: addr, PoolSize: redisCallers})
	if cluster {
		client = redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{addr}, PoolSize: redisCallers})
	}
	run.Cleanup(func() { _ = client.Close() })
	pipelined := must(rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{addr}, DisableCache: true, PipelineMultiplex: -1}))
	run.Cleanup(pipelined.Close)

	f := &redisField{store: store, pooled: openRedisPeers(client), pipelined: openRedisPeers(must(client.AutoPipeline()))}
	f.weir = f.allow("exact", redisBudget)
	f.incrOnly = func(key string) (bool, error) {
		return true, pipelined.Do(ctx, pipelined.B().Incr().Key(key).Build()).Error()
	}
	return f
}

// limiter fails instead of falling back, so that only Redis's answers are timed.
func (f *redisField) limiter(name string, count int, opts ...weir.Option) *weir.Limiter {
	opts = append(opts, weir.WithStore(f.store), weir.OnStoreError(weir.FailDeny), weir.WithTimeout(2*weir.DefaultTimeout))
	return must(openWeir(name, count, year, "", opts...))
}

func (f *redisField) allow(name string, count int, opts ...weir.Option) allowFunc {
	return allowing(f.limiter(name, count, opts...))
}

// admitting is a contestant whose every request, over the given number of keys, is to be admitted.
func admitting(name string, allow allowFunc, keys, workers int) contestant {
	streams := newKeyStream(keys).split(workers)
	return contestant{name, func(worker, n int) error {
		for range n {
			if ok, err := allow(streams[worker].next()); err != nil || !ok {
				return cmp.Or(err, errors.New("a request was refused"))
			}
		}
		return nil
	}}
}

func benchRedis(h *harness) error {
	defer h.lengthenRounds(10)() // a round trip is a thousand times a call in memory
	rates := &table{
		title:   "Redis: decisions a second",
		note:    fmt.Sprintf("%d callers. INCR is the floor: pipelined through rueidis, with no limiter. The peers have a connection for each caller, or go-redis's experimental AutoPipeline.", redisCallers),
		columns: []string{"case", "Weir", "redis_rate", "ulule", "INCR", "ratio", "target", "result"},
	}
	rest := &table{title: "Redis: the cost of a decision", columns: []string{"what", "Weir", "beside", "its figure", "ratio", "target", "result"}}
	defer h.print(rates, rest)
	return inScope(func(run *scope) {
		server := redistest.Start(run)
		f := openRedisField(run, server.Addr, false)
		f.raceRates(h, rates, "10k keys", 10_000, 5)
		f.raceRates(h, rates, "one hot key", 1, 10)
		f.raceLatency(h, rest)
		f.raceServerCPU(h, rest, server)
		f.countRoundTrips(h, rest)
		f.raceLease(h, rest)
		if h.wants("Cluster") {
			openRedisField(run, redistest.StartCluster(run)[0].Addr, true).raceRates(h, rates, "Cluster, 10k keys", 10_000, 2)
		}
	})
}

func (f *redisField) raceRates(h *harness, t *table, label string, keys int, target float64) {
	if !h.wants(label) {
		return
	}
	calling := func(name string, allow allowFunc) contestant { return admitting(name, allow, keys, redisCallers) }
	times := must(h.race(load{cpus: 2, workers: redisCallers}, calling("Weir", f.weir), calling("INCR", f.incrOnly),
		calling("redis_rate", f.pooled.redisRate), calling("ulule", f.pooled.ulule),
		calling("redis_rate"+onPipeline, f.pipelined.redisRate), calling("ulule"+onPipeline, f.pipelined.ulule)))
	for i, how := range []string{"", onPipeline} {
		ours, floor, redisRate, ulule := times[0], times[1], times[2+2*i], times[3+2*i]
		peer, goal := min(redisRate.ns, ulule.ns), fmt.Sprintf("%vx the faster peer", target)
		if f.store.KeysApart() {
			peer, goal = redisRate.ns, fmt.Sprintf("%vx redis_rate", target)
		}
		ratio := peer / ours.ns
		t.add(label+how, ours.rateCell(), redisRate.rateCell(), ulule.rateCell(), floor.rateCell(), ratioCell(ratio), goal, metCell(ratio >= target))
	}
}

func (f *redisField) raceLatency(h *harness, t *table) {
	const label = "one caller, median latency"
	if !h.wants(label) {
		return
	}
	var latencies [2][]float64
	timed := func(i int, allow allowFunc) allowFunc {
		return func(key string) (bool, error) {
			start := time.Now()
			ok, err := allow(key)
			latencies[i] = append(latencies[i], float64(time.Since(start))/1e3)
			return ok, err
		}
	}
	must(h.race(load{cpus: 2, workers: 1}, admitting("Weir", timed(0, f.weir), 10_000, 1), admitting("redis_rate", timed(1, f.pooled.redisRate), 10_000, 1)))
	ours, theirs := medianOf(latencies[0]), medianOf(latencies[1])
	t.add(label, fmt.Sprintf("%.1f µs", ours), "redis_rate", fmt.Sprintf("%.1f µs", theirs), ratioCell(ours/theirs), "at most 1.1x", metCell(ours <= 1.1*theirs))
}

func (f *redisField) raceServerCPU(h *harness, t *table, server *redistest.Server) {
	const label = "Redis CPU a decision, 256 callers"
	if !h.wants(label) {
		return
	}
	cpuOf := func(name string, allow allowFunc) func() float64 {
		c := admitting(name, allow, 10_000, redisCallers)
		return func() float64 {
			before := cpuMicrosOf(server)
			jobs := must(h.timeRound(c, load{cpus: 2, workers: redisCallers})).jobs
			return (cpuMicrosOf(server) - before) / jobs
		}
	}
	each := h.alternate(cpuOf("Weir", f.weir), cpuOf("redis_rate", f.pooled.redisRate), cpuOf("redis_rate"+onPipeline, f.pipelined.redisRate))
	for i, how := range []string{"", onPipeline} {
		ours, theirs := each[0], each[1+i]
		t.add(label+how, fmt.Sprintf("%.2f µs", ours), "redis_rate", fmt.Sprintf("%.2f µs", theirs), ratioCell(ours/theirs), "at most 0.25x", metCell(ours <= theirs/4))
	}
}

func (f *redisField) countRoundTrips(h *harness, t *table) {
	const label, requests = "round trips for three limits", 1000
	if !h.wants(label) {
		return
	}
	a, b, c := f.limiter("a", redisBudget), f.limiter("b", redisBudget), f.limiter("c", redisBudget)
	before := f.store.Stats().Calls
	for i := range requests {
		must(weir.AllowAll(context.Background(), a.Check(newKey(i), 1), b.Check("tenant", 1), c.Check("", 1)))
	}
	trips := float64(f.store.Stats().Calls-before) / requests
	t.add(label, fmt.Sprintf("%.2f", trips), "", "", "", "one", metCell(trips == 1))
}

func (f *redisField) raceLease(h *harness, t *table) {
	const label, budget = "leased hot key", 1_000_000_000_000
	if !h.wants(label) {
		return
	}
	memory := must(weirBucket.open(budget, year))
	for _, cpus := range cpuCounts {
		before := f.store.Stats().Calls
		times := must(h.race(load{cpus: cpus, workers: cpus},
			admitting("lease", f.allow("leased", budget, weir.WithLease()), 1, cpus), admitting("memory", memory, 1, cpus)))
		ratio, perCall := times[0].ns/times[1].ns, times[0].jobs/math.Max(float64(f.store.Stats().Calls-before), 1)
		what := fmt.Sprintf("%s, %d CPU", label, cpus)
		t.add(what+": time", times[0].nsCell()+" ns", "the memory store", times[1].nsCell()+" ns", ratioCell(ratio), "at most 2x", metCell(ratio <= 2))
		t.add(what+": decisions a call", fmt.Sprintf("%.0f", perCall), "", "", "", "at least 100", metCell(perCall >= 100))
	}
}
