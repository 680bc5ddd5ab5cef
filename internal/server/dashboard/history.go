package dashboard

import (
	"sync"

	"github.com/weir/weir/policy"
)

const historySeconds = 300

// counts is one rule's decisions in the order admitted, delayed, degraded, shadow, refused.
type counts [5]int64

const refusedAt = 4

func (c *counts) add(more counts) {
	for i, n := range more {
		c[i] += n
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
	policy  *policy.Policy
	tracks  []*track // in the policy's order
	seconds int      // recorded so far
}

type track struct {
	rule   policy.Rule
	last   counts                  // the totals at the last recording
	recent counts                  // the sum of ring
	ring   *[historySeconds]counts // nil until the rule has decided something
}

// record adds one second.
func (h *history) record(p *policy.Policy, totals func(rule string) Totals) {
	h.Lock()
	defer h.Unlock()
	h.follow(p)
	for _, t := range h.tracks {
		sum := totals(t.rule.Name)
		t.record(h.seconds, counts{sum.Admitted, sum.Delayed, sum.Degraded, sum.Shadow, sum.Refused})
	}
	h.seconds++
}

// follow takes up p's rules. One that has kept its name keeps its history.
func (h *history) follow(p *policy.Policy) {
	if p == h.policy {
		return
	}
	old := make(map[string]*track, len(h.tracks))
	for _, t := range h.tracks {
		old[t.rule.Name] = t
	}
	h.policy, h.tracks = p, nil
	for _, rule := range p.Rules() {
		t := old[rule.Name]
		if t == nil {
			t = new(track)
		}
		t.rule = rule
		h.tracks = append(h.tracks, t)
	}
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
}

// addTo adds the seconds before end to series, whose last element is the latest.
func (t *track) addTo(series []counts, end int) {
	if t.ring == nil {
		return
	}
	for i := range series {
		series[i].add(t.ring[(end-len(series)+i)%historySeconds])
	}
}
