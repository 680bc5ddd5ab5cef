package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/weir/weir/policy"
)

func init() { groups["lists"] = benchLists }

func benchLists(h *harness) error {
	t := &table{
		title:   "Address lists",
		note:    "One decision for 10,000 callers in turn who are not listed, on the memory store and 1 CPU.",
		columns: []string{"case", "Weir", "beside", "its figure", "ratio", "target", "result"},
	}
	defer h.print(t)
	random := rand.New(rand.NewPCG(1, 2))
	// Ranges and callers are spread over one space. The last part of a range's network is even, and a caller's odd.
	ipv4 := func(odd int) string {
		return fmt.Sprintf("%d.%d.%d.", 1+random.IntN(223), random.IntN(256), 2*random.IntN(128)+odd)
	}
	ipv6 := func(odd int) string {
		return fmt.Sprintf("%x:%x:%x::", 0x2400+random.IntN(0x800), random.IntN(1<<16), 2*random.IntN(1<<15)+odd)
	}
	return inScope(func(run *scope) {
		b := policyBench{h, t, run}
		b.longList("1M IPv4 ranges", ipv4, "0/24")
		b.longList("1M IPv6 ranges", ipv6, "0/48")
	})
}

func (b policyBench) longList(label string, network func(odd int) string, suffix string) {
	if !b.wants(label) {
		return
	}
	callers := make([]string, 10_000)
	for i := range callers {
		callers[i] = network(1) + "7"
	}
	blocking := func(name string, ranges int) (contestant, time.Duration) {
		var list bytes.Buffer
		for i := range ranges {
			fmt.Fprintf(&list, "%s%s ; entry %d\n", network(0), suffix, i)
		}
		listed, _, _ := strings.Cut(list.String(), "/")
		path := file(b.run.TempDir(), "list.txt", list.Bytes())
		start := time.Now()
		p := b.load("lists: {bad: %q}\nrules:\n- {name: bad, match: {ip: list.bad}, limit: blocked}\n"+
			"- {name: all, key: ip, limit: %s}", path, neverSpent)
		took := time.Since(start)
		if !must(p.Decide(context.Background(), policy.Map{"ip": listed}, policy.Request{})).Blocked() {
			b.run.Fatalf("%s: a listed address is not blocked", name)
		}
		at := 0
		return deciding(name, p, &drawn{policy.KindIP, func() string { at++; return callers[at%len(callers)] }}, 1), took
	}
	long, took := blocking(label, 1_000_000)
	short, _ := blocking("10 ranges", 10)
	b.table.add(label+": loading the file", fmt.Sprintf("%.2f s", took.Seconds()), "", "", "", "under 2 s",
		metCell(took < 2*time.Second))
	b.compare(1.2, long, short)
}
