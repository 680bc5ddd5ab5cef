package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

func init() { groups["replay"] = benchReplay }

var replayLines = flag.Int("replay-lines", 10_000_000, "how many `lines` the log of the replay group has; each takes about 190 bytes of disk")

const (
	replayCallers = 50_000
	replayPolicy  = `rules:
  - {name: per-ip, key: ip, limit: 120/min}
  - {name: api, match: {path: /api/*}, key: ip, limit: 5/s burst 20}
  - {name: login, match: {path: /login, method: POST}, key: ip, limit: 5/min sliding-log}
`
	// awkCount counts by address and minute, and prints the sum of the counts.
	awkCount = `{ n[$1 " " substr($4, 2, 17)]++ } END { for (k in n) sum += n[k]; print sum }`
)

func benchReplay(h *harness) error {
	return inScope(func(s *scope) {
		dir, program := s.TempDir(), s.build("cmd/weir")
		rules := file(dir, "weir.yaml", []byte(replayPolicy))
		lines := *replayLines
		whole, tenth := writeAccessLog(dir, lines), writeAccessLog(dir, lines/10)
		replay := func(log string, lines int) processRun {
			run := runProcess(program, "replay", "--json", "--policy", rules, log)
			var report struct{ Requests, Refused int }
			if must(0, json.Unmarshal(run.out, &report)); report.Requests != lines || report.Refused == 0 {
				s.Fatalf("replay of %d lines printed %s", lines, run.out)
			}
			return run
		}
		var (
			seconds  = map[string][]float64{}
			peak     float64
			awk, own = "", "weir"
		)
		for range h.rounds {
			run := replay(whole, lines)
			seconds[own], peak = append(seconds[own], run.seconds), max(peak, run.peakMB)
			for _, name := range []string{"mawk", "gawk", "original-awk", "awk"} {
				if _, err := exec.LookPath(name); err != nil || name == "awk" && awk != "" && awk != name {
					continue // plain awk is a link to one of the others, if they are there
				}
				run := runProcess(name, awkCount, whole)
				if sum, _ := strconv.ParseFloat(strings.TrimSpace(string(run.out)), 64); int(sum) != lines {
					s.Fatalf("%s counted %s of %d lines", name, run.out, lines)
				}
				if seconds[name] = append(seconds[name], run.seconds); awk == "" || medianOf(seconds[name]) < medianOf(seconds[awk]) {
					awk = name
				}
			}
		}
		if awk == "" {
			s.Fatalf("no awk is installed")
		}
		rate, awkRate := float64(lines)/medianOf(seconds[own])/1e6, float64(lines)/medianOf(seconds[awk])/1e6
		tenthPeak := replay(tenth, lines/10).peakMB
		t := &table{
			title: fmt.Sprintf("Replay of %d Combined lines under three rules", lines),
			note: fmt.Sprintf("%d addresses, 2,000 requests a second, lines up to 2 s out of order. Each round is one whole run. "+
				"Weir uses two cores; %s, the fastest awk here, uses one to count by address and minute.", replayCallers, awk),
			columns: []string{"what", "measured", "target", "result"},
		}
		t.add("lines a second", fmt.Sprintf("%.2fM", rate), "at least 1M", metCell(rate >= 1))
		t.add(fmt.Sprintf("against %s, at %.2fM", awk, awkRate), ratioCell(rate/awkRate), "at least 1x", metCell(rate >= awkRate))
		t.add("peak memory for a tenth of the lines, and for all", fmt.Sprintf("%.0f MB, %.0f MB", tenthPeak, peak), "at most 1.5x", metCell(peak <= 1.5*tenthPeak))
		h.print(t)
	})
}

type processRun struct {
	out             []byte
	seconds, peakMB float64
}

var highWaterMark = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// runProcess times a program. Its peak memory is read from /proc as it runs,
// since the figure that wait reports starts at the parent's.
func runProcess(program string, args ...string) (run processRun) {
	var out bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{"LC_ALL=C"}, &out, os.Stderr
	start, done := time.Now(), make(chan error)
	must(0, cmd.Start())
	go func() { done <- cmd.Wait() }()
	for {
		select {
		case err := <-done:
			run.out, run.seconds = must(out.Bytes(), err), time.Since(start).Seconds()
			return run
		case <-time.After(20 * time.Millisecond):
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
			if m := highWaterMark.FindSubmatch(status); m != nil {
				run.peakMB = must(strconv.ParseFloat(string(m[1]), 64)) * 1024 / 1e6
			}
		}
	}
}

// writeAccessLog writes a seeded log in which a few callers are very busy and most are not.
func writeAccessLog(dir string, lines int) string {
	f := must(os.Create(filepath.Join(dir, fmt.Sprintf("%d.log", lines))))
	w := bufio.NewWriterSize(f, 1<<20)
	random := rand.New(rand.NewPCG(1, 2))
	callers := rand.NewZipf(random, 1.1, 50, replayCallers-1)
	requests := []string{"GET /api/items/%d", "GET /api/search?q=%d", "GET /api/users/%d", "GET /articles/%d", "GET /static/%d.js"}
	for i := range lines {
		caller, request := callers.Uint64(), requests[random.IntN(len(requests))]
		if random.IntN(50) == 0 {
			request = "POST /login?next=%d"
		}
		at := time.Unix(1.7e9+int64(i/2000+random.IntN(3)), 0).UTC()
		fmt.Fprintf(w, "10.%d.%d.7 - - [%s] \""+request+" HTTP/1.1\" 200 %d \"https://example.com/\" "+
			"\"Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0\"\n",
			caller/256, caller%256, at.Format("02/Jan/2006:15:04:05 -0700"), random.IntN(10000), random.IntN(50000))
	}
	must(0, w.Flush())
	return must(f.Name(), f.Close())
}
