package weir

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/weir/weir/internal/algo"
)

// A Check is one limit's part in a decision over several.
type Check struct {
	Limiter *Limiter
	Key     string
	// Cost is 1 if it is left out. For a cost that may be 0, make the check with [Limiter.Check].
	Cost int64

	// MaxWait lets a bucket in a [Batch] delay the request this long instead of refusing
	// it. If it is 0, a leaky bucket delays as far as its queue reaches; see [NoWait].
	MaxWait time.Duration
	// Reserve is how much of the budget this request has to leave untouched.
	Reserve int64
	// BlockFor pauses the key if the limit refuses it. Refusals meanwhile do not extend the pause.
	// Such a check is always decided by the store, never from a lease.
	BlockFor time.Duration
	// Advisory checks never veto or delay. They are charged only if they fit, within
	// their MaxWait, and the request is admitted.
	Advisory bool

	costGiven bool  // a Cost of 0 is meant
	most      int64 // if above Cost, as much more is charged as fits, up to this
}

// cost returns what c charges.
func (c *Check) cost() int64 {
	if c.Cost == 0 && !c.costGiven {
		return 1
	}
	return c.Cost
}

// sameCount reports whether two checks spend one budget.
func (c *Check) sameCount(other *Check) bool {
	a, b := &c.Limiter.rule, &other.Limiter.rule
	return c.Key == other.Key && a.Name == b.Name && a.Client == b.Client
}

// addCosts cannot overflow, and a sum that is too high stays so.
func addCosts(a, b int64) int64 { return min(a, MaxCost+1) + min(b, MaxCost+1) }

// NoWait is the [Check.MaxWait] that forbids any delay, even in a queue.
const NoWait time.Duration = -1

// Check returns a check that spends cost units of key's budget. A cost of 0 spends nothing.
func (l *Limiter) Check(key string, cost int64) Check {
	return Check{Limiter: l, Key: key, Cost: cost, costGiven: true}
}

// AllowAll charges every check or none. Checks of the same count add up.
func AllowAll(ctx context.Context, checks ...Check) (Decision, error) {
	return decide(ctx, taking, checks...)
}

var batches = sync.Pool{New: func() any { return &Batch{entries: make([]entry, 0, 4)} }}

func (b *Batch) recycle() {
	b.Reset()
	batches.Put(b)
}

// decide answers checks that go ahead now or not at all, and that nobody settles.
func decide(ctx context.Context, mode mode, checks ...Check) (Decision, error) {
	if err := needNoHold(checks); err != nil && mode != peeking {
		return Decision{}, err
	}
	b := batches.Get().(*Batch)
	defer b.recycle()
	return b.decideNow(ctx, mode, checks)
}

// needNoHold returns an error if a check takes a slot, which nobody could free.
func needNoHold(checks []Check) error {
	for i := range checks {
		if l := checks[i].Limiter; l != nil && l.limit.n.Kind == algo.Concurrent {
			return fmt.Errorf("%w (%q)", ErrNeedsHold, l.rule.Name)
		}
	}
	return nil
}

// decideNow merges checks of the same count, and decides them with no delay.
func (b *Batch) decideNow(ctx context.Context, mode mode, checks []Check) (Decision, error) {
	if err := b.addMerged(checks); err != nil {
		if mode != peeking {
			observeInvalid(checks, err)
		}
		return Decision{}, err
	}
	if err := b.decide(ctx, mode); err != nil {
		return Decision{}, err
	}
	return b.decision()
}

// observeInvalid tells the limiters' observers of checks that make no batch.
func observeInvalid(checks []Check, err error) {
	for i := range checks {
		if l := checks[i].Limiter; l.isObserved() {
			l.observer(l.Name(), false, err)
		}
	}
}

// addMerged adds checks that may not be delayed, as one for each count.
func (b *Batch) addMerged(checks []Check) error {
	if len(checks) > MaxChecks {
		return fmt.Errorf("%w checks: there are %d in one decision, and the most is %d",
			ErrInvalid, len(checks), MaxChecks)
	}
	for _, c := range checks {
		if err := c.Limiter.validate(c.Key, c.Cost); err != nil {
			return err
		}
		i := b.indexOf(&c)
		c.MaxWait = NoWait
		switch {
		case i < 0:
			b.Add(c)
		case b.entries[i].Limiter.limit != c.Limiter.limit:
			return fmt.Errorf("%w checks: %q has two limits for one key; give each limit a name of its own",
				ErrInvalid, c.Limiter.Name())
		default:
			e := &b.entries[i]
			e.Cost = addCosts(e.Cost, c.cost())
			e.Reserve, e.BlockFor = max(e.Reserve, c.Reserve), max(e.BlockFor, c.BlockFor)
			e.Advisory = e.Advisory && c.Advisory
		}
	}
	return nil
}

// decision sums up a batch that was decided with no delay.
func (b *Batch) decision() (Decision, error) {
	i := b.Tightest()
	if i < 0 {
		return Decision{Allowed: true, Limit: unlimited, Remaining: unlimited}, nil
	}
	limit, r := b.Limit(i), b.Result(i)
	d := Decision{b.allowed, b.entries[i].Limiter.Name(), limit.n.Capacity, r.Remaining, r.RetryAfter, r.ResetAfter}
	switch limit.n.Kind {
	case algo.Unlimited:
		d.Limit = unlimited
	case algo.LeakyBucket:
		if r.Used > 0 { // the places left in its queue are of no use to a caller who does not wait
			d.Remaining = 0
		}
	}
	return d, b.Never(i)
}
