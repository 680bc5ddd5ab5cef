package alerts

import (
	"context"
	"hash/maphash"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/policyaccess"
	"github.com/weir/weir/internal/waitqueue"
	"github.com/weir/weir/policy"
)

const (
	maxRecounts = 1 << 14
	recountPace = 400 * time.Millisecond
)

// thresholds has the AlertAt of a policy's rules.
type thresholds struct {
	policy  *policy.Policy
	byIndex [][]float64
	byName  map[string][]float64
}

func (a *Alerter) thresholdsOf(pol *policy.Policy) *thresholds {
	t := a.thresholds.Load()
	if t == nil || t.policy != pol {
		t = &thresholds{policy: pol, byName: map[string][]float64{}}
		for _, r := range pol.Rules() {
			t.byIndex, t.byName[r.Name] = append(t.byIndex, r.AlertAt), r.AlertAt
		}
		a.thresholds.Store(t)
	}
	return t
}

// Observer returns what watches a policy's counts. It never waits for the store or the receiver.
func (a *Alerter) Observer() policy.Observer {
	return policy.Observer{DecidedOn: a.decided, Corrected: a.corrected}
}

func (a *Alerter) decided(r policy.RequestView, v *policy.Verdict, err error, _ time.Duration) {
	if err != nil {
		return
	}
	byIndex := a.thresholdsOf(v.Policy()).byIndex
	for i := range v.Limits {
		s := &v.Limits[i]
		if byIndex[s.Index] == nil {
			continue
		}
		if own := r.OwnLimit(i); own.Capacity() == s.Limit.Capacity() {
			a.notice(v.Policy(), s, byIndex[s.Index])
		} else { // a share of an outage's fallback says nothing of the quota
			a.recountLater(policy.Correction{Policy: v.Policy(), Rule: s.Rule, Key: s.Key, Limit: own})
		}
	}
}

func (a *Alerter) corrected(c policy.Correction) {
	if c.Change <= 0 {
		return
	}
	for _, threshold := range a.thresholdsOf(c.Policy).byName[c.Rule] {
		if !a.noticed.has(a.crossingOf(c.Rule, c.Key, c.Limit, threshold)) {
			a.recountLater(c)
			return
		}
	}
}

// percentUsed returns how much of its limit a key has used. Costs seldom add up to a limit exactly, so it is
// also 100 when a request does not fit, unless that is larger than all that the key has used.
func percentUsed(s *policy.Standing) float64 {
	switch capacity := s.Limit.Capacity(); {
	case s.Used == 0:
		return 0
	case s.Over && s.Used+s.Cost > capacity && s.Cost <= s.Used:
		return 100
	default:
		return float64(s.Used) * 100 / float64(capacity)
	}
}

// notice queues an event for each threshold that s has reached, unless this node has in the same window.
func (a *Alerter) notice(pol *policy.Policy, s *policy.Standing, thresholds []float64) {
	percent := percentUsed(s)
	for _, threshold := range thresholds {
		if percent < threshold {
			continue
		}
		crossing := a.crossingOf(s.Rule, s.Key, s.Limit, threshold)
		if a.noticed.has(crossing) {
			continue
		}
		now := time.Now()
		if start, _ := s.Limit.Window(now); start.IsZero() { // the caller's own limit is a bucket
			return
		}
		e := newEvent(pol, s, threshold, now)
		select {
		case a.queue <- e:
			a.noticed.add(crossing, e.Data.WindowEnd)
		default:
			a.drop(1) // the key's next request tries again
		}
	}
}

func (a *Alerter) crossingOf(rule, key string, limit weir.Limit, threshold float64) uint64 {
	return maphash.Comparable(a.seed, struct {
		count
		capacity  int64
		period    time.Duration
		threshold float64
	}{count{rule, key}, limit.Capacity(), limit.Period(), threshold})
}

// A count is one key's under one rule.
type count struct{ rule, key string }

// recountLater has a count read from the store, once for any number of calls in a short time.
func (a *Alerter) recountLater(c policy.Correction) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, ok := a.recounts[count{c.Rule, c.Key}]; ok {
		return
	}
	if len(a.recounts) >= maxRecounts {
		a.drop(1)
		return
	}
	c.Key = strings.Clone(c.Key)
	a.recounts[count{c.Rule, c.Key}] = c
}

func (a *Alerter) takeRecounts() map[count]policy.Correction {
	a.mu.Lock()
	defer a.mu.Unlock()
	taken := a.recounts
	a.recounts = map[count]policy.Correction{}
	return taken
}

// keepRecounting runs until stopping ends, and then once more.
func (a *Alerter) keepRecounting(ctx, stopping context.Context) {
	for last := false; !last; {
		last = stopping.Err() != nil
		due := a.takeRecounts()
		waitqueue.Sleep(stopping, recountPace) // a correction may be told just before the store has it
		var group errgroup.Group
		group.SetLimit(parallelCalls)
		for _, c := range due {
			group.Go(func() error {
				if !a.recount(ctx, c) {
					a.recountLater(c)
				}
				return nil
			})
		}
		_ = group.Wait() // none fails
	}
}

// recount reports whether it could read the count.
func (a *Alerter) recount(ctx context.Context, c policy.Correction) bool {
	if policyaccess.Of(c.Policy).StoreErr() != nil {
		return false
	}
	var batch weir.Batch
	batch.Add(c.Limiter().Check(c.Key, 1))
	if batch.Peek(ctx) != nil || batch.Limit(0).Capacity() != c.Limit.Capacity() {
		return false
	}
	result := batch.Result(0)
	s := policy.Standing{Rule: c.Rule, Key: c.Key, Limit: c.Limit, Used: result.Used, ResetAfter: result.ResetAfter}
	a.notice(c.Policy, &s, a.thresholdsOf(c.Policy).byName[c.Rule])
	return true
}
