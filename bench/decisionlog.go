package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

func init() { groups["decisionlog"] = benchDecisionLog }

func benchDecisionLog(h *harness) error {
	const mostCost = 0.10
	t := &table{
		title:   "The decision log under a flood: refusals a second at the proxy",
		note:    "The log is a file on disk. The load generator and Weir share the machine.",
		columns: []string{"key", "with the log", "without", "cost", "target", "result"},
	}
	defer h.print(t)
	return inScope(func(run *scope) {
		field := run.proxyField()
		for _, key := range []string{"ip", "header.x-client"} {
			if !h.wants(key) {
				continue
			}
			rules := file(run.TempDir(), "policy.yaml", []byte("rules: ["+rule("spent", key, "1/hour")+"]"))
			flood := func(flags ...string) func() float64 {
				listen := run.freeAddress()
				args := []string{
					"serve", "--policy", rules, "--state", "none", "--upstream", "http://" + field.upstream,
					"--listen", listen, "--api", "off", "--admin", run.freeAddress(),
				}
				run.serve(exec.Command(field.program, append(args, flags...)...), listen)
				return refusals("http://"+listen, 25*h.round)
			}
			log := filepath.Join(run.TempDir(), "decisions.log")
			rates := h.alternate(flood("--decision-log", log), flood())
			if must(os.Stat(log)).Size() == 0 {
				panic(failure{fmt.Errorf("%s is empty", log)})
			}
			cost := 1 - rates[0]/rates[1]
			t.add(key, fmt.Sprintf("%.0fk", rates[0]/1000), fmt.Sprintf("%.0fk", rates[1]/1000),
				fmt.Sprintf("%.0f%%", 100*cost), fmt.Sprintf("at most %.0f%%", 100*mostCost), metCell(cost <= mostCost))
		}
	})
}
