package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// output runs a program to its end, and returns what it printed. It ends the scope if that fails.
func output(program string, args ...string) string {
	var complaints bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		panic(failure{fmt.Errorf("%v: %w\n%s%s", cmd, err, out, &complaints)})
	}
	return strings.TrimSpace(string(out))
}

// figure returns the number in a report that pattern's group matches.
func figure(report, pattern string) float64 {
	match := regexp.MustCompile(pattern).FindStringSubmatch(report)
	if match == nil {
		panic(failure{fmt.Errorf("nothing matches %q in:\n%s", pattern, report)})
	}
	return must(strconv.ParseFloat(match[1], 64))
}

// A volley is what a load generator sent. Every answer had a status of success.
type volley struct {
	answers   int64
	abandoned int64 // at most this many more were sent, and not waited for
	bodyBytes int64 // of all answers; h2load only
	perSecond float64
}

const h2loadConnections = 4

// h2load sends n requests over HTTP/2, 32 at a time on each connection.
func h2load(url string, n int, args ...string) volley {
	report := output("h2load", slices.Concat([]string{"-t1", fmt.Sprint("-c", h2loadConnections), "-m32", fmt.Sprint("-n", n)}, args, []string{url})...)
	if int(figure(report, `(\d+) succeeded`)) != n || int(figure(report, `(\d+) 2xx`)) != n {
		panic(failure{fmt.Errorf("not every request to %s succeeded:\n%s", url, report)})
	}
	return volley{answers: int64(n), bodyBytes: int64(figure(report, `\((\d+)\) data`)), perSecond: figure(report, `finished in .*, ([\d.]+) req/s`)}
}

// pacedH2load is h2load at a set rate, and also returns the 99th percentile of latency.
func (s *scope) pacedH2load(url string, n int, perSecond float64, args ...string) (volley, time.Duration) {
	log := file(s.TempDir(), "latencies", nil)
	v := h2load(url, n, slices.Concat(args, []string{"--log-file", log, fmt.Sprintf("--rps=%.0f", perSecond/h2loadConnections)})...)
	var micros []int
	for line := range strings.Lines(string(must(os.ReadFile(log)))) {
		micros = append(micros, must(strconv.Atoi(strings.Fields(line)[2])))
	}
	slices.Sort(micros)
	return v, time.Duration(micros[len(micros)*99/100]) * time.Microsecond
}

const wrkConnections = 64

// barrage has wrk send for d, and counts the answers with a status of 400 or more.
// wrk itself takes only whole seconds, but reports when it is interrupted.
func barrage(url string, d time.Duration, args ...string) (v volley, refused int64) {
	report := output("timeout", slices.Concat([]string{"--foreground", "--preserve-status", "-sINT", fmt.Sprint(d.Seconds()),
		"wrk", "-t1", fmt.Sprint("-c", wrkConnections), "-d1h", "-H", "X-Client: customer"}, args, []string{url})...)
	if strings.Contains(report, "Socket errors") {
		panic(failure{fmt.Errorf("not every request to %s was answered:\n%s", url, report)})
	}
	if strings.Contains(report, "Non-2xx") {
		refused = int64(figure(report, `responses: (\d+)`))
	}
	return volley{answers: int64(figure(report, `(\d+) requests in`)), abandoned: wrkConnections, perSecond: figure(report, `Requests/sec:\s+([\d.]+)`)}, refused
}

// wrk is barrage where every answer is to be a success.
func wrk(url string, d time.Duration, args ...string) volley {
	v, refused := barrage(url, d, args...)
	if refused > 0 {
		panic(failure{fmt.Errorf("%d of %d requests to %s failed", refused, v.answers, url)})
	}
	return v
}

// charged checks that each request that fire sends takes one unit of what remaining reads.
func charged(remaining func() int64, fire func() volley) func() float64 {
	return func() float64 {
		before, v := remaining(), fire()
		time.Sleep(50 * time.Millisecond) // for the requests that wrk abandoned
		checkCharged(v, before, remaining())
		return v.perSecond
	}
}

// checkCharged ends the scope unless each request of v took one unit. The budget
// was read by a request before v and one after it.
func checkCharged(v volley, before, after int64) {
	if charged := before - after - 1; charged < v.answers || charged > v.answers+v.abandoned {
		panic(failure{fmt.Errorf("%d requests were answered, and %d charged", v.answers, charged)})
	}
}

// posting returns the arguments that have wrk post a JSON body.
func (s *scope) posting(body string) []string {
	script := fmt.Appendf(nil, "wrk.method = 'POST'\nwrk.headers['Content-Type'] = 'application/json'\nwrk.body = %q\n", body)
	return []string{"-s", file(s.TempDir(), "post.lua", script)}
}

// alternate returns the median of each measurement. They take turns, from a different
// starter each round, after one round to warm up.
func (h *harness) alternate(measurements ...func() float64) []float64 {
	figures := make([][]float64, len(measurements))
	for round := range h.rounds + 1 {
		for turn := range measurements {
			i := (round + turn) % len(measurements)
			figures[i] = append(figures[i], measurements[i]())
		}
	}
	medians := make([]float64, len(measurements))
	for i := range medians {
		medians[i] = medianOf(figures[i][1:])
	}
	return medians
}
