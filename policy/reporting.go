package policy

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/weir/weir"
)

const (
	longestHistory = 400 * 24 * time.Hour
	maxThresholds  = 10
)

// reporting checks the fields for which a server keeps a history and sends alerts.
func (c *compiler) reporting(field string, r *rule) error {
	if r.History != 0 && (r.History < time.Hour || r.History > longestHistory) {
		return configErrorf(field+".history", "%v is not a time from an hour to 400 days, such as 90d", r.History)
	}
	if len(r.AlertAt) == 0 {
		return nil
	}
	field += ".alert_at"
	for i, percent := range r.AlertAt {
		if !(percent > 0 && percent <= 100) || slices.Contains(r.AlertAt[:i], percent) || i == maxThresholds {
			return configErrorf(field, "give up to %d different shares, each above 0%% and up to 100%%", maxThresholds)
		}
	}
	for _, limit := range append(slices.Collect(maps.Values(r.Plans)), r.Limit) {
		if start, _ := limit.Window(time.Now()); keepsCount(&limit) && start.IsZero() {
			return configErrorf(field, "%v has no window to alert once in; use a quota such as 1M/month, or a window", limit)
		}
	}
	if c.cfg.Alerts == nil {
		return configErrorf(field, "it needs the section alerts, with the url to send them to")
	}
	return nil
}

// identifies reports whether r's key for a request has a part that comes from a client or a verified token.
func (r *rule) identifies(q *request) bool {
	return slices.ContainsFunc(r.key, func(o operand) bool {
		return (o.comesFrom(KindClient) || o.comesFrom(KindJWT)) && o.value(q) != "" && q.isList(o.Attribute)
	})
}

// A Correction is a change to what an admitted request was charged under one rule.
type Correction struct {
	Policy    *Policy
	Rule, Key string // as in a [Standing]
	Limit     weir.Limit
	Change    int64 // negative for a refund
}

// settleBatch settles v's batch, and tells the observers of each true cost that differs from its estimate.
func (v *Verdict) settleBatch(ctx context.Context) error {
	err := v.batch.Settle(ctx)
	if err == nil {
		v.reportCorrections(v.batch.TrueCost)
	}
	return err
}

func (v *Verdict) reportCorrections(trueCost func(i int) int64) {
	for i := 0; v.policy.observers != nil && i < v.batch.Len(); i++ {
		if v.batch.Result(i).OK {
			v.reportCorrection(i, trueCost(i)-v.batch.Check(i).Cost)
		}
	}
}

func (v *Verdict) reportCorrection(i int, change int64) {
	if change == 0 {
		return
	}
	check := v.batch.Check(i)
	r, limit := v.policy.byLimiter[check.Limiter.Name()], check.Limiter.Limit()
	for _, o := range v.policy.observers {
		if o.Corrected != nil && r != nil && !isConcurrent(limit) {
			o.Corrected(Correction{v.policy, r.Name, check.Key, limit, change})
		}
	}
}

// reportCancel tells the observers that v's charges have been given back, if they still stood and were told of.
func (v *Verdict) reportCancel() {
	if v.charged && v.observed {
		v.reportCorrections(func(int) int64 { return 0 })
	}
	v.charged = false
}
