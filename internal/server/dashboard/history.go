package dashboard

import (
	"sync"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/weirprom"
)

const historySeconds = 300

// counts is requests in the order admitted, delayed, degraded, shadow, refused, unavailable (503), invalid (400).
// The last two are no rule's doing, and are 0 for a rule.
type counts [7]int64

const refusedAt = 4

func countsOf(t weirprom.Totals) counts {
	return counts{
		int64(t.Admitted), int64(t.Delayed), int64(t.Degraded), int64(t.Shadow), int64(t.Refused),
		int64(t.Failed + t.Shed), int64(t.Invalid),
	}
}

func (c *counts) total() (sum int64) {
	for _, n := range c {
		sum += n
	}
	return sum
}

// history is each rule's decisions in each of the last historySeconds seconds.
type history struct {
	sync.Mutex
	tracks  map[string]track // by rule, of this policy or an earlier one
	overall track            // each request once, however many rules judged it
	seconds int              // recorded so far
}

type track struct {
	last   counts                  // the totals at the last recording
	recent counts                  // the sum of ring
	ring   *[historySeconds]counts // nil while it would hold only zeros
}

// record adds one second. A rule that was removed keeps its track, since its totals go on if it comes back.
func (h *history) record(p *policy.Policy, metrics *weirprom.Collector) {
	h.Lock()
	defer h.Unlock()
	for _, rule := range p.Rules() {
		if _, known := h.tracks[rule.Name]; !known {
			h.tracks[rule.Name] = track{}
		}
	}
	for rule, t := range h.tracks {
		t.record(h.seconds, countsOf(metrics.RuleTotals(rule)))
		h.tracks[rule] = t
	}
	h.overall.record(h.seconds, countsOf(metrics.Totals()))
	h.seconds++
}

func (t *track) record(second int, totals counts) {
	if t.ring == nil {
		if totals == t.last {
			return
		}
		t.ring = new([historySeconds]counts)
	}
	at := &t.ring[second%historySeconds]
	for i := range at {
		n := max(totals[i]-t.last[i], 0)
		t.recent[i] += n - at[i]
		at[i] = n
	}
	t.last = totals
	if t.recent == (counts{}) {
		t.ring = nil
	}
}

// series returns the n seconds before end, or as many as there have been, oldest first.
func (t track) series(n, end int) []counts {
	series := make([]counts, min(n, end))
	if t.ring != nil {
		for i := range series {
			series[i] = t.ring[(end-len(series)+i)%historySeconds]
		}
	}
	return series
}
