package main

import (
	"cmp"
	"context"
	"crypto/sha1"
	"fmt"
	"strconv"
	"strings"

	"github.com/redis/rueidis"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testing/redistest"
	"github.com/weir/weir/redisstore"
)

func init() { groups["counter"] = benchCounter }

// counterText is the least that a shared limiter can do: a fixed window that starts at a key's first request.
const counterText = `local n = redis.call('INCRBY', KEYS[1], ARGV[1])
if n == tonumber(ARGV[1]) then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
return n`

var (
	counterScript = rueidis.NewLuaScript(counterText)
	counterSHA    = fmt.Sprintf("%x", sha1.Sum([]byte(counterText)))
)

// counting runs the script once for each name. Those of one request, like those of all callers, share a pipeline.
func counting(client rueidis.Client, names ...string) allowFunc {
	args := []string{"1", fmt.Sprint(year.Milliseconds())}
	return func(key string) (bool, error) {
		if len(names) == 1 {
			n, err := counterScript.Exec(context.Background(), client, []string{names[0] + key}, args).AsInt64()
			return n <= redisBudget, err
		}
		calls := make(rueidis.Commands, len(names))
		for i, name := range names {
			calls[i] = client.B().Evalsha().Sha1(counterSHA).Numkeys(1).Key(name + key).Arg(args...).Build()
		}
		for _, result := range client.DoMulti(context.Background(), calls...) {
			if n, err := result.AsInt64(); err != nil || n > redisBudget {
				return false, err
			}
		}
		return true, nil
	}
}

func benchCounter(h *harness) error {
	defer h.lengthenRounds(10)()
	t := &table{
		title: "Redis: requests a second under each algorithm, 10k keys",
		note: "The peer is a three-line counter script, pipelined through rueidis. A concurrency limit takes a slot and frees it,\n" +
			"beside two calls of the script. CPU is Redis's own, in microseconds a request.",
		columns: []string{"case", "Weir", "script", "ratio", "target", "result", "CPU", "script's CPU"},
	}
	defer h.print(t)
	return inScope(func(run *scope) {
		server := redistest.Start(run)
		store := must(redisstore.Open(server.URL()))
		run.Cleanup(func() { _ = store.Close() })
		client := must(rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{server.Addr}, DisableCache: true, PipelineMultiplex: -1}))
		run.Cleanup(client.Close)
		script := counting(client, "a")
		must(script("loads it"))
		opened := 0
		open := func(limit string, opts ...weir.Option) *weir.Limiter {
			opened++
			opts = append(opts, weir.WithStore(store), weir.OnStoreError(weir.FailDeny), weir.WithTimeout(2*weir.DefaultTimeout))
			return must(weir.New(fmt.Sprint("rule", opened), weir.MustLimit(limit), opts...))
		}
		compare := func(label string, callers int, ours, theirs allowFunc, target float64) {
			if !h.wants(label) {
				return
			}
			var cpu [2]float64
			timed := func(i int, allow allowFunc) func() float64 {
				c := admitting(label, allow, 10_000, callers)
				return func() float64 {
					before := cpuMicrosOf(server)
					took := must(h.timeRound(c, load{cpus: 2, workers: callers}))
					cpu[i] = (cpuMicrosOf(server) - before) / took.jobs
					return took.ns
				}
			}
			ns := h.alternate(timed(0, ours), timed(1, theirs))
			t.add(label, timing{ns: ns[0]}.rateCell(), timing{ns: ns[1]}.rateCell(), ratioCell(ns[1]/ns[0]),
				fmt.Sprintf("at least %vx", target), metCell(ns[1] >= target*ns[0]), fmt.Sprintf("%.1f", cpu[0]), fmt.Sprintf("%.1f", cpu[1]))
		}

		slots := open("1G concurrent")
		for _, callers := range []int{redisCallers, 16, 1} {
			for _, c := range []struct{ name, limit string }{
				{"token bucket", "1G/year"}, {"fixed window", "1G/year fixed-window"},
				{"sliding window", "1G/year sliding-window"}, {"quota", "1G/month"},
			} {
				target := 1.0
				if callers == redisCallers {
					target = 2
				}
				compare(fmt.Sprintf("%d at once, %s", callers, c.name), callers, allowing(open(c.limit)), script, target)
			}
			twice := func(key string) (bool, error) {
				must(script(key))
				return script(key)
			}
			compare(fmt.Sprintf("%d at once, concurrency", callers), callers, takingAndFreeing(slots), twice, 1)
		}
		compare("256 at once, sliding log", redisCallers, allowing(open("1G/min sliding-log")), script, 1)

		rate, quota, global := open("1G/year"), open("1G/month"), open("1T/min", weir.WithLease())
		compare("256 at once, a rate, a quota and a leased global limit", redisCallers, func(key string) (bool, error) {
			d, err := weir.AllowAll(context.Background(), rate.Check(key, 1), quota.Check(key, 1), global.Check("", 1))
			return d.Allowed, err
		}, counting(client, "a", "b", "c"), 3)
	})
}

func allowing(lim *weir.Limiter) allowFunc {
	return func(key string) (bool, error) {
		d, err := lim.Allow(context.Background(), key)
		return d.Allowed, err
	}
}

func takingAndFreeing(lim *weir.Limiter) allowFunc {
	return func(key string) (bool, error) {
		hold, err := lim.Reserve(context.Background(), key, 1)
		return hold.Allowed, cmp.Or(err, hold.Release(context.Background()))
	}
}

// cpuMicrosOf returns the CPU time that a Redis has used.
func cpuMicrosOf(server *redistest.Server) (total float64) {
	for line := range strings.Lines(server.Text("INFO", "cpu")) {
		if name, value, _ := strings.Cut(strings.TrimSpace(line), ":"); name == "used_cpu_sys" || name == "used_cpu_user" {
			total += must(strconv.ParseFloat(value, 64)) * 1e6
		}
	}
	return total
}
