package main

import (
	"fmt"
	"os/exec"
	"strings"
	"time"
)

func init() { groups["proxy"] = benchProxy }

const clientKey = "header.x-client"

func benchProxy(h *harness) error {
	defer h.lengthenRounds(18)() // a load generator has to start and connect
	rates := &table{
		title: "Servers: answers a second",
		note: fmt.Sprintf("The real binary with its metrics on, on one key, by wrk -t1 -c%d. The upstream is nginx serving a constant; it, Redis and wrk "+
			"share the CPUs. The peers keep their upstream connections and log nothing, and Traefik has GOGC=400. "+
			"Every status was checked, and Weir charged each admission once.", wrkConnections),
		columns: []string{"case", "Weir", "beside", "its figure", "ratio", "target", "result"},
	}
	latency := &table{
		title: "Servers: well-behaved clients beside a flood",
		note: fmt.Sprintf("The limit is %d/s each. %d clients send at half of it, and one more at %d/s.",
			floodedLimit, politeClients, floodRate),
		columns: []string{"case", "Weir", "Traefik", "nginx", "target", "result"},
	}
	ceiling := &table{
		title:   "Servers: the ceiling",
		note:    "net/http's server with no limiter, in the same rounds as \"admitted on memory\". The bare handler streams nothing and never cancels.",
		columns: []string{"proxy", "answers a second", "ratio to Traefik", "ratio to Weir"},
	}
	shares := new(table)
	defer h.print(rates, ceiling, shares, latency)
	// compare adds a row; a target of 0 is none.
	compare := func(label string, ours float64, peer string, theirs, target float64) {
		wanted, result := "none", ""
		if target > 0 {
			wanted, result = "at least "+ratioCell(target), metCell(ours/theirs >= target)
		}
		rates.add(label, fmt.Sprintf("%.1fk", ours/1000), peer, fmt.Sprintf("%.1fk", theirs/1000), ratioCell(ours/theirs), wanted, result)
	}
	return inScope(func(run *scope) {
		f, d, roomy := run.proxyField(), h.round, rule("roomy", clientKey, gatewayLimit)
		nginx, traefik := f.nginx(), f.traefik(false)
		fastTraefik := f.traefik(false, "--experimental.fastproxy=true")
		onMemory, onRedis := f.weir(false, roomy), f.weir(true, roomy)

		if label := "admitted on memory"; h.wants(label) {
			m := h.alternate(chargedAdmissions(onMemory.proxy, d), admissions(traefik, d), admissions(fastTraefik, d), admissions(nginx, d),
				admissions(f.floor("stock", f.upstream), d), admissions(f.floor("fasthttp", f.upstream), d))
			compare(label, m[0], "Traefik", m[1], 2)
			compare(label, m[0], "Traefik, experimental fastProxy", m[2], 0)
			compare(label, m[0], "nginx", m[3], 0)
			for i, name := range []string{"ReverseProxy on net/http's client", "a bare handler on fasthttp's client"} {
				ceiling.add(name, thousands(m[4+i]), ratioCell(m[4+i]/m[1]), ratioCell(m[4+i]/m[0]))
			}
		}
		if label := "a small POST, admitted"; h.wants(label) {
			post := f.posting(`{"item": "` + strings.Repeat("x", 200) + `"}`)
			m := h.alternate(chargedAdmissions(onMemory.proxy, d, post...), admissions(traefik, d, post...), admissions(fastTraefik, d, post...))
			compare(label, m[0], "Traefik", m[1], 0)
			compare(label, m[0], "Traefik, experimental fastProxy", m[2], 0)
		}
		if label := "admitted on Redis"; h.wants(label) {
			m := h.alternate(chargedAdmissions(onRedis.proxy, d), admissions(f.traefik(true), d))
			compare(label, m[0], "Traefik on Redis", m[1], 2)
		}
		if label := "admitted by three rules"; h.wants(label) {
			rules := func(more string) []string {
				return []string{rule("roomy", clientKey, gatewayLimit+more), rule("by-address", "ip", "5000000000/365d"+more),
					rule("by-path", "path", "6000000000/365d sliding-window"+more)}
			}
			three, hidden, none := f.weir(false, rules("")...), f.weir(false, rules(", headers: false")...), f.weir(false)
			m := h.alternate(chargedAdmissions(three.proxy, d), admissions(hidden.proxy, d), admissions(none.proxy, d))
			compare(label, m[0], "Weir with no rules", m[2], 0.95)
			compare(label+", with headers: false", m[1], "Weir with no rules", m[2], 0)
		}
		if label := "refused"; h.wants(label) {
			ours := f.weir(false, rule("spent", clientKey, "1/min")).proxy
			m := h.alternate(refusals(ours, d), refusals(f.floor("constant", refusal(ours)), d), refusals(traefik, d), refusals(nginx, d))
			compare(label, m[0], "the same 429 as constants", m[1], 0.9)
			compare(label, m[0], "Traefik", m[2], 1.5)
			compare(label, m[0], "nginx", m[3], 0)
		}
		if label := "/v1/check"; h.wants(label) {
			floor, caller := f.freePorts(), f.checkCaller(clientKey)
			f.serve(exec.Command(f.build("bench/floor"), floor.grpc, floor.http), floor.http)
			m := h.alternate(caller.atWeir(onMemory.api, d), caller.atWeir(onRedis.api, d), caller.atFloor(floor.http, d))
			compare(label+" on memory", m[0], "an empty handler", m[2], 1.25)
			compare(label+" on Redis", m[1], "an empty handler", m[2], 0.6)
		}
		if h.wants("profile") {
			*shares = *f.profile(onMemory, 2*time.Duration(h.rounds)*d)
		}
		if label := "p99 beside a flood"; h.wants(label) {
			ours := f.weir(false, rule("flooded", clientKey, fmt.Sprint(floodedLimit, "/s"))).proxy
			m := h.alternate(f.politeP99(ours, d), f.politeP99(traefik, d), f.politeP99(nginx, d))
			cell := func(ns float64) string { return time.Duration(ns).Round(10 * time.Microsecond).String() }
			latency.add(label, cell(m[0]), cell(m[1]), cell(m[2]), "no worse than Traefik", metCell(m[0] <= m[1]))
		}
	})
}
