package main

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

func init() { groups["allow"] = benchAllow }

const year = 365 * 24 * time.Hour

var cpuCounts = []int{1, 2}

// A scenario is a set of known keys that are all admitted, or all refused.
type scenario struct {
	keysLabel string
	keys      int
	admitted  bool
}

func (s scenario) label(cpus int) string {
	outcome := "refused"
	if s.admitted {
		outcome = "admitted"
	}
	return fmt.Sprintf("%s, %d CPU, %s", s.keysLabel, cpus, outcome)
}

// count is each key's budget for a year: never spent if admitted, and yet so slow
// to refill that no library can drop a key's state between two visits.
func (s scenario) count() int {
	if s.admitted {
		return 100_000_000_000 / s.keys
	}
	return 1
}

// enter opens the libraries and shows each every key once.
func (s scenario) enter(libraries []library) ([]contestant, error) {
	stream := newKeyStream(s.keys)
	var field []contestant
	for _, lib := range libraries {
		allow, err := lib.fill(s.keys, s.count())
		if err != nil {
			return nil, err
		}
		streams := stream.split(slices.Max(cpuCounts))
		field = append(field, contestant{lib.name, func(worker, n int) error {
			keys := &streams[worker]
			for range n {
				if ok, err := allow(keys.next()); err != nil || ok != s.admitted {
					return cmp.Or(err, fmt.Errorf("admitted is %v, want %v", ok, s.admitted))
				}
			}
			return nil
		}})
	}
	return field, nil
}

// fill opens the library at count a year and charges each of the keys once.
func (l library) fill(keys, count int) (allowFunc, error) {
	allow, err := l.open(count, year)
	for i := 0; i < keys && err == nil; i++ {
		_, err = allow(newKey(i))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", l.name, err)
	}
	return allow, nil
}

// raceScenario races the libraries on each number of CPUs that is wanted.
func (h *harness) raceScenario(s scenario, libraries []library, report func(label string, times []timing)) error {
	var field []contestant
	for _, cpus := range cpuCounts {
		label := s.label(cpus)
		if !h.wants(label) {
			continue
		}
		if field == nil {
			var err error
			if field, err = s.enter(libraries); err != nil {
				return err
			}
		}
		times, err := h.race(load{cpus: cpus, workers: cpus}, field...)
		if err != nil {
			return fmt.Errorf("%s: %w", label, err)
		}
		report(label, times)
	}
	return nil
}

func benchAllow(h *harness) error {
	ours := []library{weirBucket, weirFixed}
	var tables []*table
	for _, lib := range ours {
		tables = append(tables, &table{
			title:   "Allow, " + lib.name,
			columns: []string{"case", "Weir ns", "allocations", "fastest peer", "its ns", "ratio", "target", "result"},
		})
	}
	peerTable := &table{title: "Allow, the peers", note: "Nanoseconds (allocations) a call.", columns: []string{"case"}}
	for _, p := range peers {
		peerTable.columns = append(peerTable.columns, p.name)
	}

	report := func(label string, times []timing) {
		theirs := times[len(ours):]
		best := slices.MinFunc(theirs, func(a, b timing) int { return cmp.Compare(a.ns, b.ns) })
		for i, t := range times[:len(ours)] {
			ratio := best.ns / t.ns
			tables[i].add(label, t.nsCell(), t.allocsCell(), peers[slices.Index(theirs, best)].name, best.nsCell(),
				ratioCell(ratio), "2x, no allocation", metCell(ratio >= 2 && t.allocationFree()))
		}
		row := []string{label}
		for _, t := range theirs {
			row = append(row, fmt.Sprintf("%.0f (%.0f)", t.ns, t.allocs))
		}
		peerTable.add(row...)
	}
	for _, s := range []scenario{{keysLabel: "1 key", keys: 1}, {keysLabel: "10k keys", keys: 10_000}, {keysLabel: "1M keys", keys: 1_000_000}} {
		for _, s.admitted = range []bool{true, false} {
			if err := h.raceScenario(s, slices.Concat(ours, peers), report); err != nil {
				return err
			}
		}
	}
	h.print(append(tables, peerTable)...)
	return benchFloor(h)
}

// benchFloor times what any exact limiter has to do besides its work: read a clock, and make one
// key's update atomic. A lock-free table would replace the lock with a compare-and-swap.
func benchFloor(h *harness) error {
	if !h.wants("floor") {
		return nil
	}
	var (
		start = time.Now()
		mu    sync.Mutex
		state int64
	)
	floor := func(name string, store func(now int64)) contestant {
		return contestant{name, func(_, n int) error {
			for range n {
				store(int64(time.Since(start)))
			}
			return nil
		}}
	}
	field := []contestant{
		floor("the clock", func(now int64) { state = now }),
		floor("the clock and a compare-and-swap", func(now int64) { atomic.CompareAndSwapInt64(&state, state, now) }),
		floor("the clock and a mutex", func(now int64) { mu.Lock(); state = now; mu.Unlock() }),
	}
	times, err := h.race(load{cpus: 1, workers: 1}, field...)
	if err != nil {
		return err
	}
	t := &table{title: "The floor", note: "With no key, table or arithmetic.", columns: []string{"what", "ns"}}
	for i, c := range field {
		t.add(c.name, times[i].nsCell())
	}
	h.print(t)
	return nil
}
