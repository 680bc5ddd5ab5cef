package weirprom

import (
	"sync"
	"sync/atomic"

	"github.com/weir/weir/policy"
)

// Totals counts requests by outcome since New. No request is in two of them.
type Totals struct {
	Admitted uint64 // at once
	Delayed  uint64 // admitted, after a wait
	Degraded uint64 // admitted, though over a degrade rule
	Shadow   uint64 // admitted, though a shadow rule would have refused it
	Refused  uint64
	Shed     uint64 // turned away by the shedder, which is no rule's doing: 0 for a rule
	Invalid  uint64 // bad requests; 0 for a rule
	Canceled uint64 // given up by the caller before the decision; 0 for a rule
	Failed   uint64 // left undecided by a store or a lookup, which over HTTP is 503
}

// Totals returns the outcomes of all requests, each counted once.
func (c *Collector) Totals() Totals { return c.requests.totals() }

// RuleTotals returns the outcomes of the requests that the named rule applied to,
// apart from those that only other rules refused. A reload does not reset them.
func (c *Collector) RuleTotals(rule string) Totals {
	if t, ok := c.rules.Load(rule); ok {
		return t.(*tally).totals()
	}
	return Totals{}
}

type outcome int

const (
	admitted outcome = iota
	delayed
	degraded
	shadow
	refused
	wasShed
	invalid
	canceled
	failed

	outcomes = failed + 1
)

var ruleOutcomes = []outcome{admitted, delayed, degraded, shadow, refused, failed}

var outcomeLabels = [outcomes]string{
	"admitted", "delayed", "degraded", "shadow", "refused", "shed", "invalid", "canceled", "failed",
}

type tally [outcomes]atomic.Uint64

func (t *tally) totals() Totals {
	return Totals{
		t[admitted].Load(), t[delayed].Load(), t[degraded].Load(), t[shadow].Load(),
		t[refused].Load(), t[wasShed].Load(), t[invalid].Load(), t[canceled].Load(), t[failed].Load(),
	}
}

func (c *Collector) tallyOf(rule string) *tally { return tallyIn(&c.rules, rule) }

func tallyIn(tallies *sync.Map, name string) *tally {
	t, ok := tallies.Load(name)
	if !ok {
		t, _ = tallies.LoadOrStore(name, new(tally))
	}
	return t.(*tally)
}

func (c *Collector) count(v *policy.Verdict) {
	passed := admitted
	if v.Delay > 0 {
		passed = delayed
	}
	overall := passed
	switch {
	case !v.Allowed:
		overall = refused
	case len(v.Degraded) > 0:
		overall = degraded
	case len(v.Shadowed) > 0:
		overall = shadow
	}
	c.requests[overall].Add(1)

	for i := range v.Limits {
		s, o := &v.Limits[i], passed
		switch {
		case s.Refused:
			o = refused
		case !v.Allowed:
			continue
		case s.Over && s.Action == policy.ActionShadow:
			o = shadow
		case s.Over && s.Action == policy.ActionDegrade:
			o = degraded
		}
		c.tallyOf(s.Rule)[o].Add(1)
	}
}

// countError counts a request that got no verdict. One that failed counts under the rules that were found to apply.
func (c *Collector) countError(v *policy.Verdict, o outcome) {
	c.requests[o].Add(1)
	if o == failed {
		for i := range v.Limits {
			c.tallyOf(v.Limits[i].Rule)[failed].Add(1)
		}
	}
}
