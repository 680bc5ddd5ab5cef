package shed

import (
	"math"
	"time"
)

const (
	minSamples = 20
	minWindow  = 50 * time.Millisecond
	precision  = 0.05 // the standard error of a window's mean, as a share of it, that is good enough
)

// A window gathers latencies until their mean can be trusted: the more they vary, the longer.
type window struct {
	start           time.Time
	skip            int  // calls still to ignore, while a new limit takes effect
	full            bool // a call had to wait
	n, sum, squares float64
	logs            float64
}

// A reading is what a window found.
type reading struct {
	latency    time.Duration // the mean
	typical    time.Duration // the geometric mean, which a queue moves and a few slow calls do not
	throughput float64       // calls a second
	full       bool
}

// inFlight returns the mean number of calls in flight.
func (r reading) inFlight() float64 { return r.throughput * r.latency.Seconds() }

// add records a latency, and returns a reading if that completes the window.
// A hasty window asks only for the fewest samples.
func (w *window) add(now time.Time, latency time.Duration, hasty bool) (reading, bool) {
	if w.skip > 0 {
		w.skip--
		w.start = now
		return reading{}, false
	}
	x := float64(max(latency, 1))
	w.n, w.sum, w.squares = w.n+1, w.sum+x, w.squares+x*x
	w.logs += math.Log(x)
	mean, elapsed := time.Duration(w.sum/w.n), now.Sub(w.start)
	precise := w.squares/(w.sum*w.sum)-1/w.n < precision*precision
	ripe := elapsed >= max(minWindow, 2*mean) && (precise || elapsed >= max(time.Second, 20*mean))
	if w.n < minSamples || elapsed <= 0 || !ripe && !hasty {
		return reading{}, false
	}
	return reading{mean, time.Duration(math.Exp(w.logs / w.n)), w.n / elapsed.Seconds(), w.full}, true
}
