// Package weirprom reports a policy's work to Prometheus, in metrics named weir_*.
// No label holds a key, so the number of series does not depend on the callers.
//
//	metrics := weirprom.New()
//	pol, err := policy.New(config, policy.WithObserver(metrics.Observer()))
//	...
//	prometheus.MustRegister(metrics.For(pol))
package weirprom

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/shed"
)

// timeOneIn is how rarely a decision is timed: the clock costs as much as a decision in memory.
const timeOneIn = 16

// Metrics counts the decisions of a policy and of its later versions. It is safe for concurrent use.
type Metrics struct {
	requests                  tally
	rules                     sync.Map // name to *tally
	holdsOpened, holdsSettled atomic.Int64
	duration                  prometheus.Histogram
}

// New returns metrics that have counted nothing.
func New() *Metrics {
	return &Metrics{duration: prometheus.NewHistogram(prometheus.HistogramOpts{
		Name:    "weir_decision_duration_seconds",
		Help:    "How long decisions took, for a random one in 16.",
		Buckets: []float64{1e-6, 5e-6, 25e-6, 100e-6, 250e-6, 500e-6, .001, .0025, .005, .01, .025, .05, .1, .5, 2.5},
	})}
}

// Observer returns what to pass to [policy.WithObserver].
func (m *Metrics) Observer() policy.Observer {
	return policy.Observer{
		Decided:     m.decided,
		Timed:       func() bool { return rand.Uint32()%timeOneIn == 0 },
		HoldOpened:  func() { m.holdsOpened.Add(1) },
		HoldSettled: func() { m.holdsSettled.Add(1) },
	}
}

func (m *Metrics) decided(v *policy.Verdict, err error, took time.Duration) {
	switch {
	case err == nil:
		m.count(v)
	case errors.Is(err, shed.ErrOverloaded):
		m.requests[wasShed].Add(1)
	case errors.Is(err, policy.ErrBadRequest):
		m.requests[invalid].Add(1)
	case errors.Is(err, context.Canceled):
		m.requests[canceled].Add(1)
	default:
		m.requests[failed].Add(1)
	}
	if took > 0 {
		m.duration.Observe(took.Seconds())
	}
}

// For returns the collector to register. It reports on the rules and the shedder of the
// policy in force. To register several, tell them apart with [prometheus.WrapRegistererWith].
func (m *Metrics) For(policies policy.Provider) prometheus.Collector { return collector{m, policies} }

type collector struct {
	*Metrics
	policies policy.Provider
}

var (
	requestsDesc  = prometheus.NewDesc("weir_requests_total", "Requests by outcome, each counted once.", []string{"outcome"}, nil)
	decisionsDesc = prometheus.NewDesc("weir_decisions_total", "Requests by outcome, under each rule that applied.", []string{"rule", "outcome"}, nil)
	skippedDesc   = prometheus.NewDesc("weir_skipped_total", "Requests that a rule exempted for lack of its key.", []string{"rule"}, nil)

	holdReadings = []reading[*Metrics]{
		counter("weir_holds_opened_total", "Admitted requests with a slot to free or a charge to correct.",
			func(m *Metrics) float64 { return float64(m.holdsOpened.Load()) }),
		gauge("weir_holds_unsettled", "Holds opened here less holds settled here, expired ones included. Sum it over a fleet.",
			func(m *Metrics) float64 {
				settled := m.holdsSettled.Load() // first, or the difference could dip below 0
				return float64(m.holdsOpened.Load() - settled)
			}),
	}
	shedderReadings = []reading[shed.Stats]{
		gauge("weir_shedder_limit", "How many calls may be in flight.", func(s shed.Stats) float64 { return float64(s.Limit) }),
		gauge("weir_shedder_in_flight", "Calls in flight.", func(s shed.Stats) float64 { return float64(s.InFlight) }),
		gauge("weir_shedder_queued", "Calls that wait for a place.", func(s shed.Stats) float64 { return float64(s.Queued) }),
		counter("weir_shedder_shed_total", "Calls shed, at once or after a delay.", func(s shed.Stats) float64 { return float64(s.Shed) }),
	}
)

func (c collector) Describe(ch chan<- *prometheus.Desc) {
	ch <- requestsDesc
	ch <- decisionsDesc
	ch <- skippedDesc
	c.duration.Describe(ch)
	describe(ch, holdReadings)
	describe(ch, shedderReadings)
}

func (c collector) Collect(ch chan<- prometheus.Metric) {
	for o := range outcomes {
		ch <- prometheus.MustNewConstMetric(requestsDesc, prometheus.CounterValue, float64(c.requests[o].Load()), outcomeLabels[o])
	}
	pol := c.policies.Current()
	for _, rule := range pol.Rules() {
		t := c.tallyOf(rule.Name)
		for o := range ruleOutcomes {
			ch <- prometheus.MustNewConstMetric(decisionsDesc, prometheus.CounterValue, float64(t[o].Load()), rule.Name, outcomeLabels[o])
		}
		ch <- prometheus.MustNewConstMetric(skippedDesc, prometheus.CounterValue, float64(pol.Skips(rule.Name)), rule.Name)
	}
	c.duration.Collect(ch)
	send(ch, c.Metrics, holdReadings)
	if shedder := pol.Shedder(); shedder != nil {
		send(ch, shedder.Stats(), shedderReadings)
	}
}
