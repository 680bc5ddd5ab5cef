package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

// A part is some of the proxy's work. A sample belongs to the innermost of its functions
// that any part matches, and to the first part that does.
type part struct {
	name      string
	functions *regexp.Regexp
}

const ourPackages = `^github\.com/weir/weir`

var parts = []part{
	{"system calls", regexp.MustCompile(`^internal/runtime/syscall|^syscall\.|^runtime\.(futex|usleep|osyield)$`)},
	{"allocating", regexp.MustCompile(`^runtime\.mallocgc$`)},
	{"collecting garbage", regexp.MustCompile(`^runtime\.(gcBgMarkWorker|gcAssistAlloc|gcStart|bgsweep|bgscavenge|_GC)`)},
	{"net/http's server", regexp.MustCompile(`^net/http\.\(\*(conn|connReader|response|chunkWriter)\)`)},
	{"ReverseProxy", regexp.MustCompile(`^net/http/httputil\.`)},
	{"the upstream's client", regexp.MustCompile(ourPackages + `/internal/server/proxy\.(direct\.|\(\*(conn|body|pool)\))`)},
	{"forwarding headers and client timeouts", regexp.MustCompile(ourPackages + `/internal/server`)},
	{"the limiter, its headers and metrics", regexp.MustCompile(ourPackages)},
}

// profile has Weir take a CPU profile of itself while wrk sends for d, and returns each part's share.
func (f proxyField) profile(weir runningWeir, d time.Duration) *table {
	seconds := max(int(d.Seconds()), 1)
	var sending sync.WaitGroup
	var failed error
	sending.Go(func() {
		failed = inScope(func(*scope) { chargedAdmissions(weir.proxy, time.Duration(seconds+1)*time.Second)() })
	})
	profile := fetch(request(fmt.Sprintf("http://%s/debug/pprof/profile?seconds=%d", weir.admin, seconds), "")).body
	sending.Wait()
	must(0, failed)

	spent, total := make([]time.Duration, len(parts)+1), time.Duration(0)
	traces := output("go", "tool", "pprof", "-traces", file(f.TempDir(), "cpu", []byte(profile)))
	for _, trace := range regexp.MustCompile(`-+\+-+`).Split(traces, -1)[1:] {
		if words := strings.Fields(trace); len(words) > 0 { // a time, and then functions from the innermost out
			took := must(time.ParseDuration(words[0]))
			spent[partOf(words[1:])] += took
			total += took
		}
	}
	t := &table{title: "Servers: where an admitted request's CPU time goes", note: "The proxy on memory, with one rule.", columns: []string{"part", "share"}}
	for i, p := range append(parts, part{name: "scheduling, and the rest"}) {
		t.add(p.name, fmt.Sprintf("%.1f%%", 100*spent[i].Seconds()/total.Seconds()))
	}
	return t
}

func partOf(stack []string) int {
	for _, function := range stack {
		if i := slices.IndexFunc(parts, func(p part) bool { return p.functions.MatchString(function) }); i >= 0 {
			return i
		}
	}
	return len(parts)
}
