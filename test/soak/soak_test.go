// Package soak runs a fleet under load and random faults. See test/README.md.
package soak

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/weir/weir/internal/testing/weirtest"
)

var (
	length = flag.Duration("for", 0, "how long the soak runs")
	seed   = flag.Uint64("seed", 1, "chooses the faults and the requests")
	plant  = flag.Bool("plant", false, "give one node counts of its own, which the tally must notice")
)

// warmedUp is the shortest run whose second quarter is past the growth of a fresh process.
const warmedUp = 10 * time.Minute

func TestMain(m *testing.M) { weirtest.Main(m) }

func TestSoak(t *testing.T) {
	if *length == 0 {
		t.Skip("run scripts/soak")
	}
	watching, stopWatching := context.WithCancel(t.Context())
	defer stopWatching()
	f := startFleet(watching, t, mixedRules(*length), rand.New(rand.NewPCG(*seed, 1)))
	f.steady()

	run := span{from: time.Now()}
	loading, stopLoading := context.WithCancel(t.Context())
	defer stopLoading()
	loaded := make(chan []answer, 1)
	go func() { loaded <- load(loading, f, rand.New(rand.NewPCG(*seed, 2))) }()

	caused := make([]int, len(faults))
	var round []int // each fault comes once a round
	for ; time.Since(run.from) < *length; round = round[1:] {
		if len(round) == 0 {
			round = f.random.Perm(len(faults))
		}
		t.Logf("%v: %s", time.Since(run.from).Round(time.Second), faults[round[0]].name)
		faults[round[0]].cause(f)
		caused[round[0]]++
		f.steady()
		f.pause(min(*length/20, 10*time.Second))
	}
	stopLoading()
	answers := <-loaded
	run.to = time.Now()
	f.awaitNodes("charges to be sent", func(m map[string]float64) bool { return m["weir_store_owed_keys"] == 0 })
	time.Sleep(syncLag)
	f.steady()
	stopWatching()
	f.watchers.Wait()

	fmt.Printf("\n%v, seed %d: %d requests, %d node processes, %d failovers\n",
		run.to.Sub(run.from).Round(time.Second), *seed, len(answers), len(f.lives), len(f.failovers))
	for i, fault := range faults {
		fmt.Printf("%4d %s\n", caused[i], fault.name)
	}
	checkAnswers(t, f, answers, run)
	checkQuotas(t, f, answers)
	checkLevels(t, f, run)
}

func table(heading string) *tabwriter.Writer {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "\n%s\n", heading)
	return w
}

func checkAnswers(t *testing.T, f *fleet, answers []answer, run span) {
	w := table("rule\t200\t429\t503\tno answer\t200 at failover\t200 in outage\tpeak/bound\tlocal peak/bound")
	for _, r := range f.rules {
		got := tallyOf(r, answers, f.failovers)
		fmt.Fprintf(w, "%s\t%d\t%d\t%d\t%d\t%d\t%d\t%d/%d\t%d/%d\n", r.name,
			got.statuses[http.StatusOK], got.statuses[http.StatusTooManyRequests], got.statuses[http.StatusServiceUnavailable], got.statuses[0],
			got.unreplicated, got.inOutage, got.shared.admitted, got.shared.bound, got.local.admitted, got.local.bound)
		for _, p := range []peak{got.shared, got.local} {
			if p.exceeded() {
				t.Errorf("%s: %v", r.name, p)
			}
		}
		for status, count := range got.statuses {
			denied := status == http.StatusServiceUnavailable && r.onError == "deny"
			if !denied && !slices.Contains([]int{0, http.StatusOK, http.StatusTooManyRequests}, status) {
				t.Errorf("%s: %d answers had status %d", r.name, count, status)
			}
		}
		if !r.ample && got.statuses[http.StatusTooManyRequests] == 0 {
			t.Errorf("%s: the load never reached the limit", r.name)
		}
		if !r.oneKey && run.to.Sub(got.lastAdmitted) > time.Minute {
			t.Errorf("%s: Redis admitted nothing in the last minute", r.name)
		}
	}
	w.Flush()

	var slicesTaken, fellBack float64
	for _, n := range f.lives {
		if len(n.readings) > 0 {
			last := n.readings[len(n.readings)-1].figures
			slicesTaken, fellBack = slicesTaken+last["weir_lease_slices_total"], fellBack+last[fallbacks]
		}
	}
	fmt.Printf("The nodes report %.0f fallbacks and %.0f leased slices.\n", fellBack, slicesTaken)
	if slicesTaken == 0 {
		t.Error("no key was leased")
	}
}

// checkLevels lets a figure's median grow by a fifth, and by its noise, from the run's second quarter to its last.
func checkLevels(t *testing.T, f *fleet, run span) {
	const mib = 1 << 20
	survivor := f.lives[0].readings
	w := table("median by quarter\t1\t2\t3\t4")
	for _, level := range []struct {
		label, figure string
		readings      []reading
		unit, noise   float64
	}{
		{"node resident MiB", "process_resident_memory_bytes", survivor, mib, 0},
		{"node heap MiB", "go_memstats_heap_alloc_bytes", survivor, mib, 1},
		{"node heap goal MiB", "go_memstats_next_gc_bytes", survivor, mib, 0},
		{"node goroutines", "go_goroutines", survivor, 1, 2},
		{"node open files", "process_open_fds", survivor, 1, 2},
		{"Redis count keys", "keys", f.redisReadings, 1, 50},
		{"Redis ticket keys", "ticket keys", f.redisReadings, 1, 50},
		{"Redis MiB", "used_memory", f.redisReadings, mib, 0.5},
		{"Redis clients", "connected_clients", f.redisReadings, 1, 2},
	} {
		m := quarterMedians(level.readings, level.figure, run)
		fmt.Fprintf(w, "%s\t%.1f\t%.1f\t%.1f\t%.1f\n", level.label, m[0]/level.unit, m[1]/level.unit, m[2]/level.unit, m[3]/level.unit)
		if *length >= warmedUp && (m[3] == 0 || m[3] > 1.2*m[1]+level.noise*level.unit) {
			t.Errorf("%s did not level off: %v", level.label, m)
		}
	}
	w.Flush()
	if *length < warmedUp {
		fmt.Printf("Levels are judged only in a run of %v or more.\n", warmedUp)
	}
}

func quarterMedians(readings []reading, figure string, run span) (medians [4]float64) {
	var quarters [4][]float64
	for _, r := range readings {
		q := min(max(4*r.at.Sub(run.from)/run.to.Sub(run.from), 0), 3)
		quarters[q] = append(quarters[q], r.figures[figure])
	}
	for q, values := range quarters {
		if slices.Sort(values); len(values) > 0 {
			medians[q] = values[len(values)/2]
		}
	}
	return medians
}
