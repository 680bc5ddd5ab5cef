// Command bench measures Weir beside its peers and prints Markdown tables.
//
//	go run . [flags] [group...]
//
// With no group it runs them all. A missed target is a result; only a measurement
// that went wrong makes it fail.
package main

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"
)

// groups holds what can be run, by name. A group's file adds it in init.
var groups = map[string]func(*harness) error{}

func main() {
	if err := runGroups(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func runGroups() error {
	h := &harness{out: os.Stdout, only: regexp.MustCompile("")}
	all := slices.Sorted(maps.Keys(groups))
	flag.DurationVar(&h.round, "round", 40*time.Millisecond, "how long one contestant runs at a time")
	flag.IntVar(&h.rounds, "rounds", 5, "how many rounds to take the median of")
	flag.TextVar(h.only, "only", regexp.MustCompile(""), "measure only the cases that match this `regexp`, such as '10k keys, 1 CPU'")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this `file`; samples are tagged by contestant")
	flag.Usage = func() {
		fmt.Fprintf(os.Stderr, "Usage: go run . [flags] [group...]\nGroups: %v\n", all)
		flag.PrintDefaults()
	}
	flag.Parse()
	if h.round <= 0 || h.rounds < 1 {
		return fmt.Errorf("-round is %v and -rounds is %d; both must be above 0", h.round, h.rounds)
	}
	names := flag.Args()
	if len(names) == 0 {
		names = all
	}
	for _, name := range names {
		if groups[name] == nil {
			return fmt.Errorf("no group %q; the groups are %v, and flags go before them", name, all)
		}
	}
	if *profile != "" {
		f, err := os.Create(*profile)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	fmt.Fprintf(h.out, "%s, %s/%s, %d CPUs. Medians of %d interleaved rounds of %v.\n",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), h.rounds, h.round)
	for _, name := range names {
		if err := groups[name](h); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	if h.starved > 0 {
		fmt.Fprintf(h.out, "\n**%d rounds began with fewer CPUs than they asked for. Run again on a quiet machine.**\n", h.starved)
	}
	return nil
}
