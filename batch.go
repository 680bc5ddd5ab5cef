package weir

import (
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/internal/algo"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/shared"
	"github.com/weir/weir/internal/ticket"
)

// A Batch is one request's checks, charged all or none, with a result for each.
// It is what middleware is built on; most programs want [AllowAll] or [ReserveAll].
//
// Add the checks and call Take, Peek or Force. Two checks with the same store, name and key are
// [ErrInvalid]. After an admission, call Wait, KeepAlive, and in the end Settle or Cancel. The zero
// Batch is ready, and a reused one allocates nothing. It is not safe for concurrent use.
type Batch struct {
	entries []entry
	ops     []shared.Op
	spare   []shared.Op // for adjustments
	allowed bool
	open    bool // charged, and not yet settled
	delay   time.Duration
	decided time.Time                // set if there is a delay
	fastAt  algo.Micros              // when the fast path decided, or 0
	renewal *shared.Renewal          // nil until it first holds slots
	ticket  *ticket.Ticket           // that it was resumed from
	seen    map[storedCount]struct{} // for findRepeat
}

type entry struct {
	Check
	op       int // the index in ops, or -1 if the store was not asked
	trueCost int64
	never    bool
}

type mode uint8

const (
	taking mode = iota
	peeking
	forcing
)

// Reset empties b for reuse. An unsettled charge stands.
func (b *Batch) Reset() {
	b.renewal.Stop()
	b.entries, b.ops, b.ticket = b.entries[:0], b.ops[:0], nil
	b.allowed, b.open, b.delay, b.fastAt = false, false, 0, 0
}

// Add appends a check.
func (b *Batch) Add(c Check) {
	b.entries = append(b.entries, entry{})
	e := &b.entries[len(b.entries)-1] // field by field is much faster than a copy
	e.Limiter, e.Key, e.Cost, e.costGiven = c.Limiter, c.Key, c.cost(), true
	e.MaxWait, e.Reserve, e.BlockFor, e.Advisory = c.MaxWait, c.Reserve, c.BlockFor, c.Advisory
	e.most = c.most
	e.op = -1
}

// Len returns the number of checks.
func (b *Batch) Len() int { return len(b.entries) }

// Check returns the i-th check.
func (b *Batch) Check(i int) Check { return b.entries[i].Check }

// indexOf returns the index of the first check of c's count, or -1.
func (b *Batch) indexOf(c *Check) int {
	for i := range b.entries {
		if b.entries[i].sameCount(c) {
			return i
		}
	}
	return -1
}

// storedCount is a count in one store.
type storedCount struct {
	client    *shared.Client
	name, key string
}

// findRepeat returns a check whose count an earlier one has too, or nil. A store cannot judge such a pair.
func (b *Batch) findRepeat() *entry {
	const few = 24 // up to here, comparing every pair is faster than a map
	if len(b.entries) <= few {
		for i := 1; i < len(b.entries); i++ {
			if e := &b.entries[i]; b.indexOf(&e.Check) < i {
				return e
			}
		}
		return nil
	}
	if b.seen == nil {
		b.seen = map[storedCount]struct{}{}
	}
	defer clear(b.seen)
	for i := range b.entries {
		e := &b.entries[i]
		b.seen[storedCount{e.Limiter.rule.Client, e.Limiter.Name(), e.Key}] = struct{}{}
		if len(b.seen) <= i {
			return e
		}
	}
	return nil
}

// Take charges every check or none. An error is bad input or a store's failure,
// and nothing is charged. A refusal is no error, not even one for good: see Never.
func (b *Batch) Take(ctx context.Context) error { return b.decide(ctx, taking) }

// Peek judges the checks as Take does and charges nothing.
func (b *Batch) Peek(ctx context.Context) error { return b.decide(ctx, peeking) }

// Force charges every check even if it does not fit or its context ends.
// Only the limit "blocked" refuses.
func (b *Batch) Force(context.Context) error { return b.decide(context.Background(), forcing) }

// decide is judge, and tells the limiters' observers the outcome.
func (b *Batch) decide(ctx context.Context, mode mode) error {
	err := b.judge(ctx, mode)
	if mode != peeking {
		b.observe(err)
	}
	return err
}

func (b *Batch) observe(err error) {
	for i := range b.entries {
		l := b.entries[i].Limiter
		if l.isObserved() && (err != nil || b.allowed || !b.Result(i).OK) {
			l.observer(l.Name(), err == nil && b.Result(i).OK, err)
		}
	}
}

func (l *Limiter) isObserved() bool { return l != nil && l.observer != nil }

func (b *Batch) judge(ctx context.Context, mode mode) error {
	b.renewal.Stop()
	b.allowed, b.open, b.delay, b.fastAt, b.ops = false, false, 0, 0, b.ops[:0]
	if mode == taking && b.tryFastPath() {
		return nil
	}
	b.dropOps()
	vetoed := false
	for i := range b.entries {
		e := &b.entries[i]
		if err := e.validate(mode); err != nil {
			return err
		}
		l := &e.Limiter.limit.n
		e.trueCost = e.Cost
		e.never = l.Kind == algo.Blocked || l.Kind != algo.Unlimited && mode != forcing && e.Cost > l.Capacity-e.Reserve
		vetoed = vetoed || e.never && !e.Advisory
	}
	if e := b.findRepeat(); e != nil {
		return fmt.Errorf("%w batch: it has two checks of %q for one key; add up their costs in one check",
			ErrInvalid, e.Limiter.Name())
	}
	admitted, err := b.take(ctx, mode, vetoed)
	if err != nil {
		return err
	}
	b.allowed, b.open = admitted, admitted && mode != peeking
	for i := range b.ops {
		if admitted && !b.ops[i].Advisory {
			b.delay = max(b.delay, b.ops[i].Result.Delay)
		}
	}
	if b.delay > 0 {
		b.decided = time.Now()
	}
	return nil
}

func (c *Check) validate(mode mode) error {
	if err := c.Limiter.validate(c.Key, c.Cost); err != nil {
		return err
	}
	switch {
	case mode == forcing && c.Cost > MaxCost:
		return fmt.Errorf("%w cost of %d for %q: the most is %d", ErrInvalid, c.Cost, c.Limiter.Name(), MaxCost)
	case c.Reserve < 0 || c.BlockFor < 0 || c.BlockFor > MaxPause:
		return fmt.Errorf("%w check for %q: Reserve is %d and BlockFor %v; "+
			"neither can be negative, nor a block last over 100 years",
			ErrInvalid, c.Limiter.Name(), c.Reserve, c.BlockFor)
	}
	return nil
}

// Allowed reports whether the request is admitted.
func (b *Batch) Allowed() bool { return b.allowed }

// Delay returns how long an admitted request is to wait before it goes ahead.
func (b *Batch) Delay() time.Duration { return b.delay }

// Time returns the time of day from which the results' waits count: on the store's clock, if
// that is set by [WithClock]. Call it right after the decision: it reads the clock unless the decision did.
func (b *Batch) Time() time.Time {
	if b.fastAt != 0 && clock.ShowsWallTime() {
		return time.UnixMicro(int64(b.fastAt))
	}
	for i := range b.entries {
		if l := b.entries[i].Limiter; l != nil && l.clock != nil {
			return time.UnixMicro(int64(l.clock.Now()))
		}
	}
	return time.Now()
}

// Limit returns the limit that the i-th check was judged by: its limiter's or, in an outage, the fallback.
func (b *Batch) Limit(i int) Limit {
	e := &b.entries[i]
	if e.op >= 0 && b.ops[e.op].Source != shared.FromStore && b.ops[e.op].Limit != e.Limiter.rule.Limit {
		return e.Limiter.fallback
	}
	return e.Limiter.limit
}

// Result returns the i-th check's standing. OK says that this check fits.
func (b *Batch) Result(i int) Result {
	e := &b.entries[i]
	switch {
	case e.op < 0 && e.never:
		return Result{}
	case e.op < 0:
		return Result{OK: true, Remaining: unlimited}
	}
	r := &b.ops[e.op].Result
	if e.never {
		return Result{Used: r.Used, Remaining: r.Remaining, ResetAfter: r.ResetAfter, Paused: r.Paused}
	}
	return *r
}

// Never returns [ErrBlocked] or [ErrCostTooHigh] if no wait would let the i-th check pass.
func (b *Batch) Never(i int) error {
	e := &b.entries[i]
	switch l := e.Limiter; {
	case !e.never:
		return nil
	case l.limit.n.Kind == algo.Blocked:
		return ErrBlocked
	default:
		return fmt.Errorf("%w: it is %d, and %q (%v) admits at most %d at once; split the work or raise the limit",
			ErrCostTooHigh, e.Cost, l.rule.Name, l.limit, max(l.limit.n.Capacity-e.Reserve, 0))
	}
}

// Tightest returns the index of the check that refused with the longest wait, or else
// the one with the least remaining. Advisory checks never count; with no other it is -1.
func (b *Batch) Tightest() int {
	tightest, highest := -1, int64(0)
	for i := range b.entries {
		if e := &b.entries[i]; !e.Advisory {
			if t := b.tightness(i); tightest < 0 || t > highest {
				tightest, highest = i, t
			}
		}
	}
	return tightest
}

func (b *Batch) tightness(i int) int64 {
	switch e, r := &b.entries[i], b.Result(i); {
	case e.never && e.op < 0:
		return unlimited
	case e.never:
		return unlimited - 1
	case r.OK:
		return -r.Remaining
	default:
		return 1 + int64(r.RetryAfter)
	}
}
