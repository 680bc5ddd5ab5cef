package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weir/weir/internal/testing/redistest"
)

func init() { groups["clients"] = benchClients }

const (
	oneBucket  = "rules: [{name: a, key: user, limit: 1G/hour}]"
	oneWindow  = "rules: [{name: b, key: user, limit: 1G/hour fixed-window}]"
	threeRules = `rules: [{name: c, key: user, limit: 1G/hour}, {name: d, key: user, limit: 1G/hour fixed-window},
  {name: e, key: user, limit: 1G/month}]`
)

// benchClients needs Node and npm, and micromamba for the newest release of limits.
func benchClients(h *harness) error {
	t := &table{
		title: "Node and Python clients on Redis: decisions a second, 10k keys",
		note: "The peers are rate-limiter-flexible on ioredis with auto-pipelining, and limits on redis-py with hiredis.\n" +
			"CPU is the caller's own, in microseconds a decision. The caller, Weir and Redis share the machine.",
		columns: []string{"case", "Weir", "peer", "ratio", "target", "result", "CPU", "peer's CPU"},
	}
	defer h.print(t)
	return inScope(func(run *scope) {
		root := output("go", "list", "-m", "-f", "{{.Dir}}", module)
		node, python := installClients(root)
		weir, redis := run.build("cmd/weir"), redistest.Start(run)
		for _, c := range []struct {
			label, policy string
			load          []string
			callers       int
			target        float64 // 0 for none
		}{
			{"Node, 256 callers, one token bucket", oneBucket, node, 256, 2},
			{"Node, 256 callers, one fixed window", oneWindow, node, 256, 2},
			{"Node, 256 callers, three rules", threeRules, node, 256, 3},
			{"Node, one caller, one token bucket", oneBucket, node, 1, 0},
			{"Python asyncio, 256 callers, three rules", threeRules, python, 256, 2},
			{"Python asyncio, one caller, three rules", threeRules, python, 1, 0},
		} {
			if !h.wants(c.label) {
				continue
			}
			must(0, inScope(func(run *scope) {
				api, policy := run.freeAddress(), file(run.TempDir(), "policy.yaml", []byte(c.policy))
				run.serve(exec.Command(weir, "serve", "--policy", policy, "--store", redis.URL(),
					"--on-store-error", "deny", "--api", api, "--admin", run.freeAddress()), api)
				var rates, cpus [2][]float64
				for range h.rounds {
					for i, who := range [][]string{{"weir", "http://" + api}, {"peer", redis.URL()}} {
						size := []string{fmt.Sprint(strings.Count(c.policy, "name:")), fmt.Sprint(c.callers), fmt.Sprint(25 * h.round.Seconds())}
						var rate, cpu float64
						must(fmt.Sscan(output(c.load[0], slices.Concat(c.load[1:], who, size)...), &rate, &cpu))
						rates[i], cpus[i] = append(rates[i], rate), append(cpus[i], cpu)
					}
				}
				ours, theirs := medianOf(rates[0]), medianOf(rates[1])
				target, result := "", ""
				if c.target > 0 {
					target, result = fmt.Sprintf("at least %vx", c.target), metCell(ours/theirs >= c.target)
				}
				t.add(c.label, fmt.Sprintf("%.1fk", ours/1e3), fmt.Sprintf("%.1fk", theirs/1e3), ratioCell(ours/theirs), target, result,
					fmt.Sprintf("%.1f", medianOf(cpus[0])), fmt.Sprintf("%.1f", medianOf(cpus[1])))
			}))
		}
	})
}

// installClients returns the commands that make load from Node and from Python.
func installClients(root string) (node, python []string) {
	client, loads := filepath.Join(root, "clients/node"), filepath.Join(root, "bench/clients")
	for _, dir := range []string{client, loads} {
		if _, err := os.Stat(filepath.Join(dir, "node_modules")); err != nil {
			output("npm", "ci", "--prefix", dir, "--ignore-scripts")
		}
	}
	output("npm", "run", "--prefix", client, "prepack")
	env := filepath.Join(must(os.UserCacheDir()), "weir", "bench-python")
	if _, err := os.Stat(env); err != nil {
		output("micromamba", "create", "-y", "-p", env, "-c", "conda-forge", "python=3.11", "limits", "redis-py", "hiredis")
	}
	return []string{"node", filepath.Join(loads, "load.js")},
		[]string{"env", "PYTHONPATH=" + filepath.Join(root, "clients/python/src"), filepath.Join(env, "bin/python"), filepath.Join(loads, "load.py")}
}
