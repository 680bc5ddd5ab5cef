// Package weir is an exact rate limiter: token and leaky buckets, fixed and
// sliding windows, sliding logs, calendar quotas and concurrency limits, in
// memory or shared through a [Store].
//
// A [Limiter] applies one [Limit] to each key separately. [AllowAll] decides
// several limits as one. A [Hold] charges an estimate and settles the true cost.
package weir

import (
	"context"
	"fmt"
	"math"
	"reflect"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/shared"
	"github.com/weir/weir/internal/table"
	"github.com/weir/weir/store"
)

// Bounds on input. Past them a call fails with [ErrInvalid].
const (
	MaxNameLength = store.MaxNameLength // bytes
	MaxKeyLength  = store.MaxKeyLength  // bytes
	MaxCost       = store.MaxCost       // of one charge
	MaxChecks     = store.MaxOps        // in one AllowAll or ReserveAll, or one decision on Redis
	MaxPause      = store.MaxPause
)

// A Limiter applies one limit to each key separately. It is safe for concurrent use.
type Limiter struct {
	fastCost uint64 // the highest cost that the memory store's fast path takes; 0 if none
	rule     shared.Rule
	limit    Limit
	clock    *clock.Steady // that of its memory store, if it was given one
	err      error         // why every call fails, if With was given a bad limit
	*config
}

// New returns a limiter. Without [WithStore] it has a memory store of its own.
func New(name string, limit Limit, opts ...Option) (*Limiter, error) {
	if name == "" || len(name) > MaxNameLength {
		return nil, fmt.Errorf("%w name of %d bytes: give the limiter a name of 1 to %d",
			ErrInvalid, len(name), MaxNameLength)
	}
	c := &config{onError: FailLocal}
	for _, opt := range opts {
		opt(c)
	}
	if err := c.validate(name, limit); err != nil {
		return nil, err
	}
	if c.store == nil {
		c.store = NewMemoryStore()
	}
	if !reflect.ValueOf(c.store).Comparable() {
		return nil, fmt.Errorf("%w store: a %T cannot be compared; pass a pointer to it", ErrInvalid, c.store)
	}
	l := &Limiter{rule: shared.Rule{Client: clientOf(c.store), Name: name, Settings: c.settings()}, config: c}
	if m, ok := store.As[*MemoryStore](c.store); ok {
		l.clock, l.rule.Lease, l.rule.SyncEvery = m.clock, false, 0 // wrapped or not, it is exact
	}
	l.setLimit(limit)
	if l.err != nil {
		return nil, l.err
	}
	return l, nil
}

// With returns a limiter that applies another limit to the same counts: what a
// key has used stays used. If limit is the zero Limit, its every call fails.
func (l *Limiter) With(limit Limit) *Limiter {
	other := *l
	other.setLimit(limit)
	return &other
}

func (l *Limiter) setLimit(limit Limit) {
	l.limit, l.fastCost = limit, 0
	l.err = l.rule.SetLimit(limit.Numbers())
	if limit.IsZero() {
		l.err = fmt.Errorf("%w limit for %q: it is not set; use ParseLimit or a constructor", ErrInvalid, l.rule.Name)
	}
	if l.rule.Ref != nil && table.CanTry(limit.n.Kind) && l.observer == nil {
		l.fastCost = uint64(limit.n.Capacity)
	}
}

// Name returns the name that the limiter counts under.
func (l *Limiter) Name() string { return l.rule.Name }

// Limit returns the limit that it applies.
func (l *Limiter) Limit() Limit { return l.limit }

// A Decision answers a request. With an error, Allowed is false.
type Decision struct {
	Allowed bool
	// Name is the limiter that the numbers describe. Of several, it is the one
	// that refused with the longest wait, or else the one with the least remaining.
	Name       string
	Limit      int64         // the most that a rested key may spend at once
	Remaining  int64         // what could be spent right now; math.MaxInt64 if unlimited
	RetryAfter time.Duration // if refused, the shortest wait after which the same request passes
	ResetAfter time.Duration // until the whole budget is back
}

const unlimited = math.MaxInt64

// Allow spends one unit for key, if it may go ahead right now. A refusal is not
// an error, and spends nothing, so early retries cannot lock a caller out.
func (l *Limiter) Allow(ctx context.Context, key string) (d Decision, err error) {
	if !l.try(&d, key, 1) {
		return decide(ctx, taking, l.Check(key, 1))
	}
	return
}

// AllowN is Allow for n units, all or none. If n could never pass, the error is [ErrCostTooHigh].
func (l *Limiter) AllowN(ctx context.Context, key string, n int64) (d Decision, err error) {
	if !l.try(&d, key, n) {
		return decide(ctx, taking, l.Check(key, n))
	}
	return
}

// AllowUpTo spends as many units as fit right now, from 1 to n, and returns how many. If none fits, it is refused.
func (l *Limiter) AllowUpTo(ctx context.Context, key string, n int64) (granted int64, d Decision, err error) {
	c := l.Check(key, min(n, 1))
	c.most = min(n, l.limit.n.Capacity, MaxCost) // not even FailAllow grants more than AllowN could
	if err := needNoHold([]Check{c}); err != nil {
		return 0, d, err
	}
	b := batches.Get().(*Batch)
	defer b.recycle()
	d, err = b.decideNow(ctx, taking, []Check{c})
	switch {
	case !d.Allowed:
		return 0, d, err
	case len(b.ops) == 0: // it is unlimited
		return n, d, nil
	}
	return b.ops[0].Receipt.Amount, d, nil
}

// try decides a request that needs no Batch, and reports whether it did. It fills d
// in place: each copy of a Decision would add a tenth to the time.
func (l *Limiter) try(d *Decision, key string, n int64) bool {
	if !l.hasFastPath(key, n) {
		return l.rule.HasLeases() && l.tryLease(d, key, n)
	}
	st, done := l.rule.Ref.Try(key, n)
	l.describe(d, st)
	return done
}

func (l *Limiter) tryLease(d *Decision, key string, n int64) bool {
	if n < 1 || n > l.limit.n.Capacity || len(key) > MaxKeyLength || l.observer != nil {
		return false
	}
	st, done := l.rule.TryLease(key, n)
	l.describe(d, st)
	return done
}

func (l *Limiter) describe(d *Decision, st table.Standing) {
	d.Allowed, d.Name, d.Limit = st.Wait == 0, l.rule.Name, l.limit.n.Capacity
	d.Remaining, d.RetryAfter, d.ResetAfter = st.Remaining, st.Wait.Duration(), st.Rest.Duration()
}

// hasFastPath reports whether the memory store may decide a request without an Op.
func (l *Limiter) hasFastPath(key string, n int64) bool {
	return uint64(n-1) < l.fastCost && len(key) <= MaxKeyLength
}

// Peek reports whether Allow would pass, and what remains, without spending anything.
func (l *Limiter) Peek(ctx context.Context, key string) (Decision, error) {
	return decide(ctx, peeking, l.Check(key, 1))
}

// Charge records n units that were spent already, even if they do not fit. The
// excess is debt, and the key is refused until it has drained. Allowed is true.
// Like Pause and Reset, it is done even if its context ends.
func (l *Limiter) Charge(_ context.Context, key string, n int64) (Decision, error) {
	return decide(context.Background(), forcing, l.Check(key, n))
}

// Pause refuses key for d, whatever its budget. It never shortens an earlier pause.
// Only the limit "unlimited", which never asks the store, ignores it.
func (l *Limiter) Pause(_ context.Context, key string, d time.Duration) error {
	if d < 0 || d > MaxPause {
		return fmt.Errorf("%w pause of %v: it must be from 0 to 100 years", ErrInvalid, d)
	}
	return l.pauseOrReset(key, store.Pause, d)
}

// Reset gives key its whole budget back and ends any pause. It fails if the store does, whatever the failure mode.
func (l *Limiter) Reset(_ context.Context, key string) error {
	return l.pauseOrReset(key, store.Reset, 0)
}

func (l *Limiter) pauseOrReset(key string, verb store.Verb, pause time.Duration) error {
	if err := l.validate(key, 0); err != nil {
		return err
	}
	op := shared.Op{Op: store.Op{Verb: verb, Pause: pause}}
	l.rule.Address(&op, key)
	return l.rule.Client.PauseOrReset(op)
}

func (l *Limiter) validate(key string, cost int64) error {
	switch {
	case l == nil:
		return fmt.Errorf("%w check: it has no Limiter", ErrInvalid)
	case len(key) > MaxKeyLength:
		return fmt.Errorf("%w key for %q: it has %d bytes, and the most is %d",
			ErrInvalid, l.rule.Name, len(key), MaxKeyLength)
	case cost < 0:
		return fmt.Errorf("%w cost of %d for %q: it cannot be negative; to give back, settle a Hold",
			ErrInvalid, cost, l.rule.Name)
	}
	return l.err
}
