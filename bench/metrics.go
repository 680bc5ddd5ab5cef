package main

import (
	"fmt"
	"strings"
)

func init() { groups["metrics"] = benchMetrics }

func benchMetrics(h *harness) error {
	defer h.lengthenRounds(25)() // a load generator has to start and connect
	const label, most = "/v1/check on memory", 0.03
	rates := &table{
		title: "What metrics and the dashboard cost: answers a second",
		note: "The real binary, on one key, by wrk -t1 -c64. With --admin off nothing is counted. " +
			"Every answer was an admission, and was charged once.",
		columns: []string{"case", "--admin on", "--admin off", "cost", "target", "result"},
	}
	defer h.print(rates)
	if !h.wants(label) {
		return nil
	}
	return inScope(func(run *scope) {
		weir, caller := run.build("cmd/weir"), run.checkCaller("key")
		watched, bare, admin := run.freeAddress(), run.freeAddress(), run.freeAddress()
		run.servePolicy(weir, watched, "--admin", admin)
		run.servePolicy(weir, bare)
		medians := h.alternate(caller.atWeir(watched, h.round), caller.atWeir(bare, h.round))

		const series = `weir_decisions_total{outcome="admitted",rule="default"} `
		if text := fetch(request("http://"+admin+"/metrics", "")).body; !strings.Contains(text, series) || strings.Contains(text, series+"0\n") {
			run.Fatalf("the metrics counted no admission")
		}
		cost := 1 - medians[0]/medians[1]
		rates.add(label, thousands(medians[0]), thousands(medians[1]), fmt.Sprintf("%.1f%%", 100*cost),
			fmt.Sprintf("at most %.0f%%", 100*most), metCell(cost <= most))
	})
}
