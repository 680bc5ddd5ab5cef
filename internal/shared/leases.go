package shared

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/table"
	"github.com/weir/weir/store"
)

const (
	maxLeases        = 100_000 // further keys are decided by the store
	maxLeaseGroups   = 10_000  // and so are further terms, since a group is kept for good
	sweepLeasesEvery = 100 * time.Millisecond
)

// leases holds a process's leases on one store.
type leases struct {
	groups        sync.Map // leaseTerms to *leaseGroup
	groupCount    atomic.Int64
	count, slices atomic.Int64
	refills       atomic.Int64 // on their way

	mu    sync.Mutex
	timer *time.Timer // runs while there are any
}

// leaseTerms are what requests must have in common to share slices.
type leaseTerms struct {
	name    string
	limit   store.Limit
	reserve int64
}

type leaseGroup struct{ byKey sync.Map }

// group returns the leases on the given terms, or nil if there are too many others.
func (ls *leases) group(terms leaseTerms) *leaseGroup {
	g, ok := ls.groups.Load(terms)
	if !ok {
		if ls.groupCount.Load() >= maxLeaseGroups {
			return nil
		}
		g, ok = ls.groups.LoadOrStore(terms, new(leaseGroup))
		if !ok {
			ls.groupCount.Add(1)
		}
	}
	return g.(*leaseGroup)
}

// HasLeases reports whether r's keys are leased.
func (r *Rule) HasLeases() bool { return r.leases != nil }

// TryLease answers a request with no options from the key's lease, if it can.
func (r *Rule) TryLease(key string, cost int64) (st table.Standing, done bool) {
	l := r.leaseOf(key, 0)
	if l == nil {
		return st, false
	}
	return l.spend(clock.System(), cost, true, nil)
}

// findLease sets the lease of a Take, and reports whether it has one. A Take with a Pause has
// none: a refusal for units that are only out on lease would block a key that is within its limit.
func (op *Op) findLease() bool {
	if op.Rule.HasLeases() && !op.Dry && !op.Force && op.Amount > 0 && op.Pause == 0 && op.Most == 0 {
		op.lease = op.Rule.leaseOf(op.Key, op.Reserve)
	}
	return op.lease != nil
}

// TakeFromLease answers a Take from its key's lease, if it can. Otherwise [Client.Take] may fetch a slice with it.
// mayRefuse is false if the store could delay the request instead.
func (op *Op) TakeFromLease(mayRefuse bool) (done bool) {
	if !op.findLease() {
		return false
	}
	st, done := op.lease.spend(clock.System(), op.Amount, mayRefuse, &op.Receipt)
	if done {
		op.Source = FromLease
		op.Result = store.Result{
			OK: st.Wait == 0, Used: max(op.Limit.Capacity-op.Reserve-st.Remaining, 0), Remaining: st.Remaining,
			RetryAfter: st.Wait.Duration(), ResetAfter: st.Rest.Duration(),
		}
	}
	return done
}

// topUpFromLease adds to a Take of as much as fits what this process holds in the key's lease,
// which the store counts as spent. Such a Take is alone in its step, and is never given back.
func (op *Op) topUpFromLease() {
	if op.Most == 0 || op.lease != nil || !op.Rule.HasLeases() || op.Result.Paused > 0 {
		return
	}
	found, ok := op.Rule.leases.byKey.Load(op.Key)
	if !ok {
		return
	}
	l := found.(*lease)
	l.mu.Lock()
	defer l.mu.Unlock()
	first, usable := l.usable(clock.System())
	n := min(usable, op.Most-op.Receipt.Amount)
	l.take(l.slices[first:], n, nil)
	op.Receipt.Amount += n
	op.Result.Remaining = min(op.Result.Remaining+usable-n, op.Limit.Capacity)
	if n > 0 {
		op.Result.OK, op.Result.RetryAfter = true, 0
	}
}

// ShouldRetry reports whether the store refused ops only because this process holds
// the missing units in leases, and there is time to ask again.
func ShouldRetry(d *Deadline, ops []Op) bool {
	if d.ctx == nil {
		return false
	}
	for i := range ops {
		switch op := &ops[i]; {
		case op.Result.OK || op.Advisory:
		case op.lease == nil || op.Source != FromStore || op.Result.Paused > 0:
			return false
		case !op.lease.coversRefusal(d, op) || !d.hasTimeForCall():
			return false
		}
	}
	return true
}

// leaseOf returns the lease for a key of a rule that has leases, or nil if there are too many.
func (r *Rule) leaseOf(key string, reserve int64) *lease {
	ls, g := &r.Client.leases, r.leases
	if reserve != 0 {
		g = ls.group(leaseTerms{r.Name, r.Limit, reserve})
	}
	if g == nil {
		return nil
	}
	if found, ok := g.byKey.Load(key); ok {
		return found.(*lease)
	}
	if ls.count.Load() >= maxLeases {
		return nil
	}
	key = strings.Clone(key)
	found, existed := g.byKey.LoadOrStore(key, &lease{rule: r, key: key, reserve: reserve, askedAt: clock.System()})
	if !existed {
		ls.count.Add(1)
		ls.mu.Lock()
		if ls.timer == nil {
			ls.timer = time.AfterFunc(sweepLeasesEvery, r.Client.keepSweepingLeases)
		}
		ls.mu.Unlock()
	}
	return found.(*lease)
}

func (c *Client) keepSweepingLeases() {
	_ = c.returnLeases(context.Background(), false) // it fails only with its context
	ls := &c.leases
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.count.Load() > 0 {
		ls.timer.Reset(sweepLeasesEvery)
	} else {
		ls.timer = nil
	}
}

// returnLeases gives back the slices that are expired or idle, or all.
func (c *Client) returnLeases(ctx context.Context, all bool) error {
	for all && c.leases.refills.Load() > 0 && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	var refunds []Op
	now := clock.System()
	for _, g := range c.leases.groups.Range {
		byKey := &g.(*leaseGroup).byKey
		for key, l := range byKey.Range {
			var retired bool
			refunds, retired = l.(*lease).takeUnused(refunds, now, all)
			if retired && byKey.CompareAndDelete(key, l) {
				c.leases.count.Add(-1)
			}
		}
	}
	inParallel(len(refunds), func(i int) {
		if ctx.Err() == nil {
			_ = c.adjustRemote(refunds[i : i+1]) // what fails is queued
		}
	})
	return ctx.Err()
}

// invalidate makes a count's leases forget what they hold, whatever their terms.
func (ls *leases) invalidate(name, key string) {
	for terms, g := range ls.groups.Range {
		if terms.(leaseTerms).name != name {
			continue
		}
		if l, ok := g.(*leaseGroup).byKey.Load(key); ok {
			l.(*lease).invalidate()
		}
	}
}
