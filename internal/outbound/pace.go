package outbound

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/weir/weir"
)

// waitFor waits until both the call's own limit and the partner's quota have room. The own turn
// comes last but for one look at the count, so that calls which were held back do not leave in
// a bunch. hasTurn says that one has been taken already.
func (c *Call) waitFor(ctx context.Context, p *partner, hasTurn bool) error {
	var wait time.Duration
	if p.waiting.Load() == 0 {
		var err error
		if wait, err = c.try(ctx, p, hasTurn); wait == 0 {
			return err
		}
	} else {
		c.giveUp(ctx)
	}
	if err := c.checkPauses(ctx); err != nil {
		return err
	}

	p.waiting.Add(1)
	defer p.waiting.Add(-1)
	select {
	case p.head <- struct{}{}:
		defer func() { <-p.head }()
	default:
		select {
		case p.head <- struct{}{}:
			defer func() { <-p.head }()
			wait = 0
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	for {
		if wait > 0 {
			if !inTime(ctx, wait) {
				return c.tooLate(wait)
			}
			select {
			case <-time.After(wait):
			case <-p.news:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		var err error
		if wait, err = c.ask(ctx, p, false); wait == 0 && err == nil {
			wait, err = c.try(ctx, p, false)
		}
		if wait == 0 {
			return err
		}
	}
}

// try takes the call's own turn, unless it has one, and then a place in the quota. It returns
// 0 if it is done or has failed, and otherwise how long to wait before the next try.
func (c *Call) try(ctx context.Context, p *partner, hasTurn bool) (wait time.Duration, err error) {
	if !hasTurn {
		if err = c.takeTurn(ctx, p.waiting.Load() > 0 || c.limiter.Limit().Lasting()); err != nil {
			return 0, err
		}
	}
	if wait, err = c.ask(ctx, p, true); wait > 0 || err != nil {
		c.giveUp(ctx)
	} else if c.slot != nil && !c.concurrent {
		c.Done() // the charge stands
		c.slot = nil
	}
	return wait, err
}

// takeTurn waits on the call's own limit. It keeps a hold on a slot, and on any charge if asked to.
func (c *Call) takeTurn(ctx context.Context, hold bool) (err error) {
	if !hold && !c.concurrent {
		return c.limiter.WaitN(ctx, c.key, c.cost)
	}
	c.slot, err = c.limiter.Acquire(ctx, c.key, c.cost)
	return err
}

// giveUp returns a held turn that will not be used. A bucket's is let go if
// others may be in line: the next to come would get the same turn as the last of them.
func (c *Call) giveUp(ctx context.Context) {
	if c.slot != nil && c.slot.Remaining == 0 && isBucket(c.limiter.Limit()) {
		c.Done()
	} else {
		_ = c.slot.Cancel(ctx) // if the store fails, the charge stands
	}
	c.slot = nil
}

var batches = sync.Pool{New: func() any { return new(weir.Batch) }}

// ask returns how long until the quota may have room. If it has now and take is set, the call is counted.
func (c *Call) ask(ctx context.Context, p *partner, take bool) (time.Duration, error) {
	ps := &c.client.partners
	ceiling, far, spacing := p.terms()
	b := batches.Get().(*weir.Batch)
	defer batches.Put(b)
	decide := func(checks ...weir.Check) (err error) {
		b.Reset()
		for _, check := range checks {
			b.Add(check)
		}
		if take {
			err = b.Take(ctx)
		} else {
			err = b.Peek(ctx)
		}
		if err == nil {
			c.stamp = p.read(b.Result(0).Used, time.Now())
		}
		return err
	}

	count := ps.count.Check(c.key, 1)
	if far { // the store is quicker without a reserve, and to count a call twice is safe
		if err := decide(count); err != nil || b.Allowed() && b.Result(0).Used < ceiling {
			return 0, err
		}
	}
	if ceiling > 0 {
		below := count
		below.Reserve = max(countSize-ceiling, 0)
		if err := decide(below); err != nil || b.Allowed() {
			return 0, err
		}
		if paused := b.Result(0).Paused; paused > 0 {
			return paused, nil
		}
	}
	alone := ps.pace.Check(c.key, spacing.Microseconds())
	alone.Reserve = paceSize - alone.Cost
	if err := decide(count, alone); err != nil || b.Allowed() {
		return 0, err
	}
	return max(b.Result(0).RetryAfter, b.Result(1).RetryAfter, time.Microsecond), nil
}

// checkPauses fails a call whose deadline falls within a pause, which it would not see from the back of the line.
func (c *Call) checkPauses(ctx context.Context) error {
	if _, ok := ctx.Deadline(); !ok {
		return nil
	}
	var b weir.Batch
	b.Add(c.limiter.Check(c.key, 0))
	b.Add(c.client.partners.count.Check(c.key, 0))
	if err := b.Peek(ctx); err != nil {
		return err
	}
	if wait := max(b.Result(0).Paused, b.Result(1).Paused); !inTime(ctx, wait) {
		return c.tooLate(wait)
	}
	return nil
}

func (c *Call) tooLate(wait time.Duration) error {
	return fmt.Errorf("%w: the partner of %q has room in %v", weir.ErrDeadline, c.limiter.Name(), wait)
}

// learn takes in an answer's quotas. It holds the fleet back by them only if mayPause is set.
func (c *Call) learn(ctx context.Context, quotas []Quota, now time.Time, mayPause bool) {
	ps := &c.client.partners
	p := ps.find(c.key)
	if p == nil && len(quotas) == 0 || ps.count == nil {
		return
	}
	if len(quotas) == 0 {
		p.hearNothing(now)
		return
	}
	q := quotas[0]
	for _, other := range quotas[1:] {
		if other.Remaining < q.Remaining || other.Remaining == q.Remaining && other.Reset > q.Reset {
			q = other
		}
	}
	q.Remaining, q.Reset = min(max(q.Remaining, 0), countSize), min(max(q.Reset, 0), c.client.config.MaxPause)
	q.Limit = min(q.Limit, countSize)

	if p == nil {
		var b weir.Batch
		b.Add(ps.count.Check(c.key, 0))
		if b.Peek(context.WithoutCancel(ctx)) != nil {
			return
		}
		p = ps.keep(c.key, newPartner(b.Result(0).Used, now), now)
	}
	switch gap := p.hear(q, c.stamp, c.limiter.Limit(), now); {
	case !mayPause:
	case q.Remaining == 0: // even a process that has heard nothing yet must wait
		c.pause(ctx, c.limiter, gap)
	default:
		c.pause(ctx, ps.count, gap)
	}
}
