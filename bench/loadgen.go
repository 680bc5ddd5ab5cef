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

// wrk sends requests over HTTP/1.1 for d, rounded up to seconds.
func wrk(url string, d time.Duration, args ...string) volley {
	const connections = 64
	seconds := int((d + time.Second - 1) / time.Second)
	report := output("wrk", slices.Concat([]string{"-t1", fmt.Sprint("-c", connections), fmt.Sprint("-d", seconds)}, args, []string{url})...)
	if strings.Contains(report, "Non-2xx") || strings.Contains(report, "Socket errors") {
		panic(failure{fmt.Errorf("not every request to %s succeeded:\n%s", url, report)})
	}
	return volley{answers: int64(figure(report, `(\d+) requests in`)), abandoned: connections, perSecond: figure(report, `Requests/sec:\s+([\d.]+)`)}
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
