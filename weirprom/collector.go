// Package weirprom reports a policy's work to Prometheus, in metrics named weir_*.
// No label holds a key, so the number of series does not depend on the callers.
//
//	metrics := weirprom.New()
//	pol, err := policy.New(config, policy.WithObserver(metrics.Observer()))
//	...
//	prometheus.MustRegister(metrics.Follow(pol))
package weirprom

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/policyaccess"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/shed"
)

// timeOneIn is how rarely a decision is timed: the clock costs as much as a decision in memory.
const timeOneIn = 16

// A Collector counts the decisions of a policy and of its later versions. It is safe for
// concurrent use. To register several, tell them apart with [prometheus.WrapRegistererWith].
type Collector struct {
	policies                  atomic.Pointer[policy.Provider]
	requests                  tally
	rules                     sync.Map // name to *tally
	limiters                  sync.Map // likewise
	holdsOpened, holdsSettled atomic.Int64
	identityFailures          [policy.NumIdentityFailures]atomic.Uint64
	duration                  prometheus.Histogram
}

// New returns a collector that has counted nothing.
func New() *Collector {
	return &Collector{duration: prometheus.NewHistogram(prometheus.HistogramOpts{
		Name:    "weir_decision_duration_seconds",
		Help:    "How long decisions took, for a random one in 16.",
		Buckets: []float64{1e-6, 5e-6, 25e-6, 100e-6, 250e-6, 500e-6, .001, .0025, .005, .01, .025, .05, .1, .5, 2.5},
	})}
}

// Observer returns what to pass to [policy.WithObserver].
func (c *Collector) Observer() policy.Observer {
	return policy.Observer{
		Decided:     c.decided,
		Timed:       func() bool { return rand.Uint32()%timeOneIn == 0 },
		HoldOpened:  func() { c.holdsOpened.Add(1) },
		HoldSettled: func() { c.holdsSettled.Add(1) },

		IdentityFailed: func(f policy.IdentityFailure) { c.identityFailures[f].Add(1) },
	}
}

// Limiter returns the option with which a plain limiter reports its decisions: weir_limiter_decisions_total.
func (c *Collector) Limiter() weir.Option {
	return weir.WithObserver(func(name string, fits bool, err error) {
		t := tallyIn(&c.limiters, strings.ToValidUTF8(name, "?"))
		switch {
		case errors.Is(err, context.DeadlineExceeded): // the caller's: a store's timeout never passes for it
			t[canceled].Add(1)
		case err != nil:
			t[outcomeOf(err)].Add(1)
		case fits:
			t[admitted].Add(1)
		default:
			t[refused].Add(1)
		}
	})
}

func outcomeOf(err error) outcome {
	switch {
	case errors.Is(err, shed.ErrOverloaded):
		return wasShed
	case errors.Is(err, policy.ErrBadRequest), errors.Is(err, weir.ErrInvalid):
		return invalid
	case errors.Is(err, context.Canceled):
		return canceled
	}
	return failed
}

func (c *Collector) decided(v *policy.Verdict, err error, took time.Duration) {
	if err == nil {
		c.count(v)
	} else {
		c.countError(v, outcomeOf(err))
	}
	if took > 0 {
		c.duration.Observe(took.Seconds())
	}
}

// Follow names the policy whose rules and shedder are reported, and returns c. Without
// it there are no series by rule. It comes after New since a policy is built with its observers.
func (c *Collector) Follow(policies policy.Provider) *Collector {
	c.policies.Store(&policies)
	return c
}

var (
	requestsDesc = prometheus.NewDesc("weir_requests_total",
		"Requests by outcome, each counted once.", []string{"outcome"}, nil)
	decisionsDesc = prometheus.NewDesc("weir_decisions_total",
		"Requests by outcome, under each rule that applied.", []string{"rule", "outcome"}, nil)
	limiterDesc = prometheus.NewDesc("weir_limiter_decisions_total",
		"Decisions by outcome, under each plain limiter.", []string{"limiter", "outcome"}, nil)
	skippedDesc = prometheus.NewDesc("weir_skipped_total",
		"Requests that a rule exempted for lack of its key.", []string{"rule"}, nil)
	missingCostsDesc = prometheus.NewDesc("weir_missing_costs_total",
		"Responses in which a rule found no true cost, so that its estimate stood.", []string{"rule"}, nil)
	identityDesc = prometheus.NewDesc("weir_identity_failures_total",
		"Addresses, keys and tokens that did not tell who is calling.", []string{"source", "reason"}, nil)
)

// Describe implements [prometheus.Collector].
func (c *Collector) Describe(ch chan<- *prometheus.Desc) {
	ch <- decisionsDesc
	ch <- limiterDesc
	ch <- skippedDesc
	ch <- missingCostsDesc
	collector(c.collectTotals).Describe(ch)
	collector(func(s scrape) { collectShedder(s, shed.Stats{}) }).Describe(ch)
}

// Collect implements [prometheus.Collector].
func (c *Collector) Collect(ch chan<- prometheus.Metric) {
	c.collectTotals(ch)
	for name, t := range c.limiters.Range {
		for _, o := range []outcome{admitted, refused, invalid, canceled, failed} {
			scrape(ch).count(limiterDesc, t.(*tally)[o].Load(), name.(string), outcomeLabels[o])
		}
	}
	if policies := c.policies.Load(); policies != nil {
		c.collectPolicy(ch, (*policies).Current())
	}
}

func (c *Collector) collectTotals(s scrape) {
	for o := range outcomes {
		s.count(requestsDesc, c.requests[o].Load(), outcomeLabels[o])
	}
	for f := policy.IdentityFailure(1); f < policy.NumIdentityFailures; f++ {
		s.count(identityDesc, c.identityFailures[f].Load(), f.Source(), f.Reason())
	}
	c.duration.Collect(s)
	settled := c.holdsSettled.Load() // first, or the difference could dip below 0
	opened := c.holdsOpened.Load()
	s.counter("weir_holds_opened_total", "Admitted requests with a slot to free or a charge to correct.", opened)
	s.gauge("weir_holds_unsettled",
		"Holds opened here less holds settled here, expired ones included. Sum it over a fleet.", opened-settled)
}

func (c *Collector) collectPolicy(s scrape, pol *policy.Policy) {
	for _, rule := range pol.Rules() {
		t := c.tallyOf(rule.Name)
		for _, o := range ruleOutcomes {
			s.count(decisionsDesc, t[o].Load(), rule.Name, outcomeLabels[o])
		}
		s.count(skippedDesc, uint64(policyaccess.Of(pol).Skips(rule.Name)), rule.Name)
		if rule.Settle != "" {
			s.count(missingCostsDesc, uint64(policyaccess.Of(pol).MissingCosts(rule.Name)), rule.Name)
		}
	}
	if shedder := pol.Shedder(); shedder != nil {
		collectShedder(s, shedder.Stats())
	}
}

func collectShedder(s scrape, stats shed.Stats) {
	s.gauge("weir_shedder_limit", "How many calls may be in flight.", int64(stats.Limit))
	s.gauge("weir_shedder_in_flight", "Calls in flight.", int64(stats.InFlight))
	s.gauge("weir_shedder_queued", "Calls that wait for a place.", int64(stats.Queued))
	s.counter("weir_shedder_shed_total", "Calls shed, at once or after a delay.", int64(stats.Shed))
}
