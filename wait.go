package weir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/internal/algo"
	"github.com/weir/weir/internal/shared"
	"github.com/weir/weir/internal/waitqueue"
	"github.com/weir/weir/store"
)

const (
	// slotPoll is how often the first waiter asks a shared store whether another process has freed a slot,
	// or whether a refund has made room under one of several limits.
	slotPoll    = 25 * time.Millisecond
	longestSpin = 2 * time.Microsecond
)

// Wait blocks until one unit for key may go ahead, and spends it. Waiters are served in order.
// If ctx ends first, nothing is spent. It fails at once with [ErrDeadline] if its turn would
// come after ctx's deadline, and with [ErrQueueFull] if a leaky bucket's queue has no room.
func (l *Limiter) Wait(ctx context.Context, key string) error { return l.WaitN(ctx, key, 1) }

// WaitN is Wait for n units. If n could never pass, the error is [ErrCostTooHigh].
func (l *Limiter) WaitN(ctx context.Context, key string, n int64) error {
	if l.limit.n.Kind == algo.Concurrent {
		return fmt.Errorf("%w (%q)", ErrNeedsHold, l.rule.Name)
	}
	if l.hasFastPath(key, n) && ctx.Err() == nil && l.rule.Client.Waiters.IsEmpty() {
		if st, done := l.rule.Ref.Try(key, n); done && st.Wait == 0 {
			return nil
		}
	}
	b := batches.Get().(*Batch)
	defer b.recycle()
	return b.acquire(ctx, l.Check(key, n))
}

// Acquire is [Limiter.Reserve] that waits for its turn, like [Limiter.WaitN]. The Hold is never nil.
func (l *Limiter) Acquire(ctx context.Context, key string, n int64) (*Hold, error) {
	b := batches.Get().(*Batch)
	var d Decision
	err := b.acquire(ctx, l.Check(key, n))
	if err == nil {
		d, err = b.decision()
	}
	return newHold(b, d), err
}

// WaitAll is [AllowAll] that waits until every check fits, and then charges them in one step. Waiters with the same
// first check are served in order. Its errors are those of [Limiter.WaitN].
func WaitAll(ctx context.Context, checks ...Check) error {
	if err := needNoHold(checks); err != nil {
		return err
	}
	hold, err := AcquireAll(ctx, checks...)
	return cmp.Or(err, hold.Release(ctx))
}

// AcquireAll is [WaitAll] with a Hold on what it charged. The Hold is never nil.
func AcquireAll(ctx context.Context, checks ...Check) (*Hold, error) {
	b := batches.Get().(*Batch)
	var d Decision
	err := b.addMerged(checks)
	if err != nil {
		observeInvalid(checks, err)
	} else if len(checks) > 0 {
		err = b.endWait(b.acquireByPolling(ctx))
	}
	if err == nil {
		d, err = b.decision()
	}
	return newHold(b, d), err
}

// acquire waits until a check, which becomes the batch's only one, is admitted.
func (b *Batch) acquire(ctx context.Context, c Check) error {
	b.Add(c)
	if c.Limiter.limit.n.Kind.Shape() == algo.BucketShape {
		return b.endWait(b.acquireTurn(ctx))
	}
	return b.endWait(b.acquireByPolling(ctx))
}

// endWait tells observers of a wait as one decision, however often it asked, and returns err.
func (b *Batch) endWait(err error) error {
	if errors.Is(err, ErrDeadline) || errors.Is(err, ErrQueueFull) || errors.Is(err, ErrCostTooHigh) {
		b.observe(nil) // a refusal
	} else {
		b.observe(err)
	}
	return err
}

// timeLeft returns how long a wait may last.
func timeLeft(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return time.Until(deadline)
	}
	return 2 * MaxPause
}

// ask tries the batch once. It returns no error for a refusal that waiting can cure.
func (b *Batch) ask(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := b.judge(ctx, taking); err != nil {
		return err
	}
	return b.hopeless()
}

// hopeless returns why no wait would let the batch pass, or nil.
func (b *Batch) hopeless() error {
	if i := b.Tightest(); i >= 0 {
		return b.Never(i)
	}
	return nil
}

// acquireTurn takes a turn in a bucket's queue, which the store keeps for every process.
func (b *Batch) acquireTurn(ctx context.Context) error {
	e := &b.entries[0]
	for {
		left := timeLeft(ctx)
		e.MaxWait = max(left-time.Microsecond, 1)
		if err := b.ask(ctx); err != nil {
			return err
		}
		r, l := b.Result(0), &e.Limiter.limit.n
		switch {
		case r.OK && (r.Delay == 0 || b.turnIsHere()):
			return nil
		case r.OK:
			if err := b.awaitTurns(ctx); err != nil {
				return err
			}
			// The key may have been paused meanwhile. Then this turn is lost, and another is needed.
			if !e.Limiter.paused(ctx, e.Key) {
				return nil
			}
		case l.Kind == algo.LeakyBucket && r.Used+e.Cost > l.Capacity && r.Paused < r.RetryAfter:
			return e.Limiter.waitError(ErrQueueFull, "has room in", r.RetryAfter)
		case r.RetryAfter >= left || r.ResetAfter >= left:
			return e.Limiter.waitError(ErrDeadline, "has no turn within", left)
		default: // it is draining under an earlier, larger limit, or its store is down, and it gives no turns
			waitqueue.Sleep(ctx, r.RetryAfter)
		}
	}
}

// waitError returns the error for a wait that was not begun.
func (l *Limiter) waitError(cause error, phrase string, span time.Duration) error {
	return fmt.Errorf("%w: %q (%v) %s %v", cause, l.Name(), l.limit, phrase, span)
}

func (l *Limiter) paused(ctx context.Context, key string) bool {
	ops, deadline := []shared.Op{{Op: store.Op{Dry: true}}}, shared.Deadline{Caller: ctx}
	defer deadline.End()
	l.rule.Address(&ops[0], key)
	return l.rule.Client.Take(&deadline, ops) == nil && ops[0].Result.Paused > 0
}

// acquireByPolling serves several limits, and those that give no turns: the first waiter in this process asks
// again whenever it could pass, and the others wait behind it.
func (b *Batch) acquireByPolling(ctx context.Context) (err error) {
	e := &b.entries[0]
	rule := &e.Limiter.rule
	try := func() (retryAfter time.Duration, done bool) {
		err = b.ask(ctx)
		if err != nil || b.allowed {
			return 0, true
		}
		err = b.outlasts(ctx)
		retryAfter = b.Result(b.Tightest()).RetryAfter
		// Only this process wakes a waiter, and only for its first check.
		if len(b.entries) > 1 || rule.Limit.Algorithm == AlgoConcurrent && !rule.Client.IsMemory() {
			retryAfter = min(retryAfter, slotPoll)
		}
		return retryAfter, err != nil
	}
	if rule.Client.Waiters.Has(rule.Name, e.Key) { // it may not overtake them, but can fail early
		if err := b.Peek(ctx); err != nil {
			return err
		}
		if err := cmp.Or(b.hopeless(), b.outlasts(ctx)); err != nil {
			return err
		}
	} else if _, done := try(); done {
		return err
	}
	rule.Client.Waiters.Poll(ctx, rule.Name, e.Key, try)
	return err
}

// outlasts returns ErrDeadline if a check cannot pass in time. A slot may be freed at any moment.
func (b *Batch) outlasts(ctx context.Context) error {
	for i := range b.entries {
		r, e := b.Result(i), &b.entries[i]
		if e.Limiter.limit.n.Kind == algo.Concurrent {
			r.RetryAfter = r.Paused
		}
		if !e.Advisory && r.RetryAfter > 0 && r.RetryAfter >= timeLeft(ctx) {
			return e.Limiter.waitError(ErrDeadline, "has room in", r.RetryAfter)
		}
	}
	return nil
}

// Wait sits out the Delay. If ctx ends first, it cancels the batch and returns ctx's error.
func (b *Batch) Wait(ctx context.Context) error {
	if !b.open || b.delay == 0 {
		return nil
	}
	b.KeepAlive()
	if b.turnIsHere() {
		return nil
	}
	return b.awaitTurns(ctx)
}

// turnIsHere sits out a delay that is shorter than going to sleep takes, unless others
// wait for one of its counts and may be ahead. It reports whether the delay is over.
func (b *Batch) turnIsHere() bool {
	if b.delay > longestSpin {
		return false
	}
	for i := range b.entries {
		if e := &b.entries[i]; e.Limiter.rule.Client.Waiters.Has(e.Limiter.Name(), e.Key) {
			return false
		}
	}
	for range 256 { // under testing/synctest, time stands still
		if time.Since(b.decided) >= b.delay {
			return true
		}
	}
	return false
}

func (b *Batch) awaitTurns(ctx context.Context) error {
	for i := range b.ops {
		take := &b.ops[i]
		if take.Advisory || take.Result.Delay == 0 {
			continue
		}
		client, withdrawal := take.Rule.Client, []shared.Op{*take}
		withdrawal[0].Verb = store.Withdraw
		withdraw := func() { _ = client.Adjust(withdrawal) } // if it fails the turn goes unused
		if err := client.Waiters.AwaitTurn(ctx, &take.Op, b.decided.Add(take.Result.Delay), withdraw); err != nil {
			_ = b.Cancel(ctx) // if the store fails, the charge stands
			return err
		}
	}
	return nil
}
