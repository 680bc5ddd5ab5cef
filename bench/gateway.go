package main

import (
	"fmt"
	"net"
	"os/exec"
	"time"

	"github.com/weir/weir/internal/testing/redistest"
)

func init() { groups["gateway"] = benchGateway }

// A year's budget is never spent, and regains nothing during a run, so what is left tells how many were charged.
const (
	gatewayLimit = "4000000000/365d fixed-window"
	envoyConfig  = "{domain: bench, descriptors: [{key: key, rate_limit: {unit: year, requests_per_unit: 4000000000}}]}"
)

// ports are where a server answers.
type ports struct{ grpc, http string }

func (s *scope) freePorts() ports { return ports{s.freeAddress(), s.freeAddress()} }

// serveEnvoy starts weir envoy with default settings, but for env.
func (s *scope) serveEnvoy(weir string, env ...string) ports {
	root, p := s.TempDir(), s.freePorts()
	file(root, "ratelimit/config/bench.yaml", []byte(envoyConfig))
	cmd := exec.Command(weir, "envoy")
	cmd.Env = append([]string{"RUNTIME_ROOT=" + root, "RUNTIME_SUBDIRECTORY=ratelimit", "USE_STATSD=false"}, env...)
	for prefix, address := range map[string]string{"GRPC_": p.grpc, "": p.http, "DEBUG_": s.freeAddress()} {
		host, port, _ := net.SplitHostPort(address)
		cmd.Env = append(cmd.Env, prefix+"HOST="+host, prefix+"PORT="+port)
	}
	s.serve(cmd, p.grpc, p.http)
	return p
}

// servePolicy starts weir serve with these flags too.
func (s *scope) servePolicy(weir, api string, flags ...string) {
	s.serve(exec.Command(weir, append([]string{"serve", "--limit", gatewayLimit, "--state", "none", "--api", api, "--admin", "off"}, flags...)...), api)
}

// A gatewayCase is a way to ask Weir, with the share of the floor that it is to reach.
type gatewayCase struct {
	label  string
	target float64 // 0 for none
	start  func() (ours, floor func() float64)
}

func benchGateway(h *harness) error {
	defer h.lengthenRounds(25)() // a load generator has to start and connect
	rates := &table{
		title: "Behind a gateway: answers a second",
		note: "The real binary, on one key; gRPC by h2load -t1 -c4 -m32, HTTP by wrk -t1 -c64. The floor is an empty handler, " +
			"tuned as Weir is. Redis and the load generator share the CPUs. Every answer was an admission, and was charged once.",
		columns: []string{"case", "Weir", "floor", "share", "target", "result"},
	}
	latency := &table{title: "Behind a gateway: latency at half load", columns: []string{"case", "calls a second", "p99", "target", "result"}}
	defer h.print(rates, latency)
	return inScope(func(run *scope) {
		weir, floor := run.build("cmd/weir"), run.freePorts()
		run.serve(exec.Command(run.build("bench/floor"), floor.grpc, floor.http), floor.grpc, floor.http)
		overGRPC := func(ours *grpcCaller) (_, _ func() float64) {
			return ours.flatOut(h.round), run.grpcCaller(floor.grpc, false).flatOut(h.round)
		}
		overHTTP := func(c httpCaller, address string) (_, _ func() float64) {
			return c.atWeir(address, h.round), c.atFloor(floor.http, h.round)
		}
		const redisLabel = "ShouldRateLimit on Redis"
		var onRedis *grpcCaller
		for _, c := range []gatewayCase{
			{redisLabel, 0.60, func() (_, _ func() float64) {
				onRedis = run.grpcCaller(run.serveEnvoy(weir, "REDIS_SOCKET_TYPE=tcp", "REDIS_URL="+redistest.Start(run).Addr).grpc, true)
				return overGRPC(onRedis)
			}},
			{"ShouldRateLimit on memory", 0.85, func() (_, _ func() float64) {
				return overGRPC(run.grpcCaller(run.serveEnvoy(weir).grpc, true))
			}},
			{"serve --grpc on memory", 0, func() (_, _ func() float64) {
				p := run.freePorts()
				run.servePolicy(weir, p.http, "--grpc", p.grpc)
				return overGRPC(run.grpcCaller(p.grpc, true))
			}},
			{"/json on memory", 0.75, func() (_, _ func() float64) {
				return overHTTP(run.jsonCaller(), run.serveEnvoy(weir).http)
			}},
			{"/v1/auth on memory", 1.25, func() (_, _ func() float64) {
				api := run.freeAddress()
				run.servePolicy(weir, api)
				return overHTTP(authCaller(), api)
			}},
		} {
			if !h.wants(c.label) {
				continue
			}
			medians := h.alternate(c.start())
			share, target, result := medians[0]/medians[1], "none", ""
			if c.target > 0 {
				target, result = fmt.Sprintf("at least %.0f%%", 100*c.target), metCell(share >= c.target)
			}
			rates.add(c.label, thousands(medians[0]), thousands(medians[1]), fmt.Sprintf("%.0f%%", 100*share), target, result)
			if c.label == redisLabel {
				const bound = 5 * time.Millisecond // a quarter of Envoy's timeout
				p99 := time.Duration(h.alternate(onRedis.paced(h.round, medians[0]/2))[0])
				latency.add(c.label, thousands(medians[0]/2), p99.String(), "under "+bound.String(), metCell(p99 < bound))
			}
		}
	})
}

func thousands(n float64) string { return fmt.Sprintf("%.0fk", n/1000) }
