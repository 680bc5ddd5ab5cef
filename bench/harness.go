package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A harness times contestants against each other and prints the tables.
type harness struct {
	out    io.Writer
	round  time.Duration
	rounds int
	only   *regexp.Regexp
	// starved counts the rounds that began with fewer CPUs than they asked for.
	starved int
}

// A contestant is one way to do the job being timed.
type contestant struct {
	name string
	// run does the job n times as the given worker, counted from 0.
	// It fails on a wrong answer, so that the wrong path is never timed.
	run func(worker, n int) error
}

// A load is how many goroutines run a contestant, on how many CPUs.
type load struct{ cpus, workers int }

// A timing is the cost of one job: wall time over the jobs of all workers.
type timing struct {
	ns, allocs float64
	jobs       float64 // how many were done in all
}

// wants reports whether the case with this label is to be measured.
func (h *harness) wants(label string) bool { return h.only.MatchString(label) }

// lengthenRounds multiplies the length of a round until restore is called.
func (h *harness) lengthenRounds(factor int64) (restore func()) {
	was := h.round
	h.round = time.Duration(factor * int64(was))
	return func() { h.round = was }
}

// race returns each contestant's median timing. They take turns, from a different
// starter each round, so that a busy spell on the machine hits all alike.
func (h *harness) race(l load, field ...contestant) ([]timing, error) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(l.cpus))
	ns, allocs, jobs := make([][]float64, len(field)), make([][]float64, len(field)), make([]float64, len(field))
	for round := range h.rounds {
		for turn := range field {
			i := (round + turn) % len(field)
			t, err := h.timeRound(field[i], l)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", field[i].name, err)
			}
			ns[i], allocs[i] = append(ns[i], t.ns), append(allocs[i], t.allocs)
			jobs[i] += t.jobs
		}
	}
	medians := make([]timing, len(field))
	for i := range field {
		medians[i] = timing{medianOf(ns[i]), medianOf(allocs[i]), jobs[i]}
	}
	return medians, nil
}

func (h *harness) timeRound(c contestant, l load) (timing, error) {
	// Turning the collector off waits for a cycle that the last contestant set going.
	debug.SetGCPercent(debug.SetGCPercent(-1))

	var (
		before, after runtime.MemStats
		jobs          atomic.Int64
		wg            sync.WaitGroup
		errs          = make([]error, l.workers)
		labels        = pprof.WithLabels(context.Background(), pprof.Labels("contestant", c.name))
	)
	runtime.ReadMemStats(&before)
	if !awaitCPUs(l.cpus) {
		h.starved++
	}
	start := time.Now()
	for w := range l.workers {
		wg.Go(func() {
			pprof.SetGoroutineLabels(labels)
			// Batches grow until reading the clock between them costs nothing.
			for batch, last := 1, time.Duration(0); last < h.round && errs[w] == nil; {
				errs[w] = c.run(w, batch)
				jobs.Add(int64(batch))
				now := time.Since(start)
				if now-last < 100*time.Microsecond {
					batch *= 2
				}
				last = now
			}
		})
	}
	wg.Wait()
	elapsed := time.Since(start)
	runtime.ReadMemStats(&after)
	n := float64(jobs.Load())
	return timing{float64(elapsed) / n, float64(after.Mallocs-before.Mallocs) / n, n}, errors.Join(errs...)
}

// awaitCPUs waits briefly for n threads to run at the same time, and reports whether
// they did. Threads that share a core pass a baton only as often as the system switches them.
func awaitCPUs(n int) bool {
	const passes, patience = 2000, 100 * time.Millisecond
	var baton atomic.Int64
	var wg sync.WaitGroup
	start := time.Now()
	for runner := range int64(n) {
		wg.Go(func() {
			for baton.Load() < passes && time.Since(start) < patience {
				if baton.Load()%int64(n) == runner {
					baton.Add(1)
				}
			}
		})
	}
	wg.Wait()
	return baton.Load() >= passes
}

func medianOf(values []float64) float64 {
	s := slices.Sorted(slices.Values(values))
	return (s[(len(s)-1)/2] + s[len(s)/2]) / 2
}

// liveHeap returns the bytes that are still reachable.
func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // the first only queues finalizers and ages pools
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}
