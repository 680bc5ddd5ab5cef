package shared

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/internal/table"
	"github.com/weir/weir/store"
)

// Unavailable returns the error for a store's failure. It does not wrap
// the cause, since the store's timeout must not pass for the caller's.
func Unavailable(name string, cause error) error {
	return fmt.Errorf("%w for %q: %s", store.ErrUnavailable, name, cause.Error())
}

// LocalTable returns where r's local copy is kept, and its tickets while its remote store is down.
func (r *Rule) LocalTable() *table.Table { return cmp.Or(r.Local, r.Client.local) }

// CountFallback counts a call that the store did not answer.
func (c *Client) CountFallback() {
	c.fallbacks.Add(1)
	watchFallbacks(c.store)
}

var errStoreBehind = fmt.Errorf("%w: it has yet to get what was admitted while it was down", store.ErrNotApplied)

// refusedByUnsent reports whether the local copy refuses a key whose charges or pause from an outage are still
// in the queue. The outage then goes on for that key, since a store that is back would give the same budget again.
func (c *Client) refusedByUnsent(ops []Op) bool {
	for i := range ops {
		op, r := &ops[i], ops[i].Rule
		if r.periodic || !r.keepsCopy() || r.queue.owed.Load() == 0 || op.Advisory || r.fallbackIsHigher() {
			continue
		}
		peek := op.Op
		peek.Dry, peek.Receipt = true, store.Receipt{}
		lock := &c.locks[lockOf(op.Key)]
		lock.Lock()
		refused := r.queue.find(op.Name, op.Key).owesUse() && !r.applyToCopy(&peek)
		lock.Unlock()
		if refused {
			return true
		}
	}
	return false
}

// takeInOutage answers Takes on the local copy, by its rule's failure mode for each that has a failure.
// callErr is the error of the call that had these very ops, if there was one. It needs the keys' locks.
func (c *Client) takeInOutage(ops []Op, failures []error, callErr error) error {
	if !isPeek(ops) {
		c.CountFallback()
	}
	// One step is on the copy of each op. After those comes one on the count of each fallback limit.
	steps := append(make([]Op, 0, 4), ops...)
	for i := range ops {
		switch op := &ops[i]; {
		case failures[i] == nil:
		case op.Rule.OnError == FailDeny && !op.Advisory:
			return Unavailable(op.Name, failures[i])
		case op.Rule.OnError != FailLocal:
			steps[i].Force, steps[i].Dry = true, op.Dry || op.HoldsSlots()
			steps[i].Amount = max(op.Amount, op.Most)
		case op.Rule.hasFallback():
			if err := op.UseFallback(); err != nil {
				return err
			}
			steps[i].Dry = op.Dry || op.Rule.fallbackIsHigher()
			steps = append(steps, *op)
			if op.Most > op.Amount {
				grantAlike(&steps[i], &steps[len(steps)-1])
			}
		}
	}
	if err := applyInMemory(steps); err != nil {
		return err
	}
	fallbacks := steps[len(ops):]
	for i := range ops {
		op, onCopy := &ops[i], &steps[i]
		op.Receipt, op.Result = onCopy.Receipt, onCopy.Result
		if op.OnFallback {
			op.addFallbackAnswer(&fallbacks[0])
			fallbacks = fallbacks[1:]
		}
		terms := lateTerms{debt: failures[i] == nil, doubt: callErr}
		if onCopy.Receipt.Amount > 0 {
			terms.level = onCopy.Result.Used
		}
		op.Rule.queue.addTake(op, terms)
		if failures[i] != nil && op.Rule.OnError != FailLocal {
			op.Result = store.Result{OK: true, Remaining: op.Limit.Capacity}
			if op.HoldsSlots() {
				op.Source = FromNowhere
			}
		}
	}
	return nil
}

// grantAlike lowers the Most of a Take on the local copy and of its twin on the fallback limit to what both have left.
func grantAlike(onCopy, onFallback *Op) {
	peeks := []Op{*onFallback, *onCopy}
	peeks[0].Dry, peeks[1].Dry = true, true
	_ = applyInMemory(peeks) // a dry op needs no room
	most := min(onFallback.Most, peeks[0].Result.Remaining)
	if !onCopy.Dry {
		most = min(most, peeks[1].Result.Remaining)
	}
	onCopy.Most, onFallback.Most = most, most
}

func (r *Rule) hasFallback() bool {
	sameKind := (r.Fallback.Algorithm == store.Concurrent) == (r.Limit.Algorithm == store.Concurrent)
	return r.OnError == FailLocal && r.Fallback.Algorithm != 0 && sameKind
}

// fallbackIsHigher reports whether r is meant to admit more in an outage than its local copy has left.
func (r *Rule) fallbackIsHigher() bool {
	return r.hasFallback() && r.Fallback.Capacity > r.Limit.Capacity
}

// UseCopy readdresses an op to the local copy.
func (op *Op) UseCopy() (ok bool) {
	op.Source, op.ref = FromLocal, op.Rule.copy
	return op.ref != nil
}

// UseFallback readdresses an op to the fallback limit, which has a count of its own in this process.
func (op *Op) UseFallback() (err error) {
	r := op.Rule
	op.Reserve = int64(float64(op.Reserve) / float64(r.Limit.Capacity) * float64(r.Fallback.Capacity))
	op.Source, op.OnFallback, op.Limit = FromLocal, true, r.Fallback
	op.ref, err = r.LocalTable().RefOf(op.Name+"\x00fallback", op.Limit)
	return err
}

// addFallbackAnswer turns the answer of the local copy into that of both it and the fallback limit.
func (op *Op) addFallbackAnswer(fallback *Op) {
	own, r := op.Result, &fallback.Result
	if !r.OK && r.RetryAfter == 0 { // the cost is above the fallback, and can pass only once the store is back
		r.RetryAfter, r.ResetAfter = time.Second, max(r.ResetAfter, time.Second)
	}
	if !own.OK && own.RetryAfter >= r.RetryAfter {
		op.Limit, op.Result.Remaining = op.Rule.Limit, min(own.Remaining, r.Remaining)
		return
	}
	op.Receipt, op.Result = fallback.Receipt, *r
	if op.Limit.Capacity <= op.Rule.Limit.Capacity {
		op.Result.Remaining = min(own.Remaining, r.Remaining)
	}
}

// adjustFailed queues an adjustment that the store did not take, and returns the error for the caller.
func (c *Client) adjustFailed(op Op, cause error) error {
	if errors.Is(cause, store.ErrFull) {
		return cause
	}
	if op.Verb != store.Renew { // the next round of renewals tries again
		lock := &c.locks[lockOf(op.Key)]
		lock.Lock()
		op.Rule.queue.addAdjustment(&op, cause)
		lock.Unlock()
	}
	if op.Rule.OnError == FailDeny {
		return Unavailable(op.Name, cause)
	}
	if op.Verb == store.Surcharge && op.Rule.hasFallback() && op.UseFallback() == nil {
		_ = applyInMemory([]Op{op}) // it fails only if the local store is full
	}
	return nil
}

// pause pauses a key in the store and in the local copy. If the store
// fails, the pause holds in this process and is sent later.
func (c *Client) pause(op Op) error {
	err := c.Call([]Op{op})
	switch {
	case errors.Is(err, store.ErrFull):
		return err
	case err != nil && op.Rule.OnError == FailDeny:
		return Unavailable(op.Name, err)
	}
	lock := &c.locks[lockOf(op.Key)]
	lock.Lock()
	defer lock.Unlock()
	holdsHere := op.Rule.applyToCopy(&op.Op)
	if err == nil {
		return nil
	}
	if !holdsHere {
		return Unavailable(op.Name, err)
	}
	op.Rule.queue.addPause(&op)
	return nil
}

// reset resets a key in the store, and only then in all that this process keeps of it.
func (c *Client) reset(op Op) error {
	lock, q := &c.locks[lockOf(op.Key)], op.Rule.queue
	lock.Lock()
	resume := q.holdBack(op.Name, op.Key)
	lock.Unlock()
	err := settleDoubt(c.Call([]Op{op}))
	lock.Lock()
	defer lock.Unlock()
	resume()
	if errors.Is(err, store.ErrNotApplied) {
		return fmt.Errorf("%w (%w)", Unavailable(op.Name, err), store.ErrNotApplied)
	} else if err != nil {
		return Unavailable(op.Name, err)
	}
	for _, q := range c.queues.Range {
		q.(*queue).forget(op.Name, op.Key)
	}
	op.Rule.applyToCopy(&op.Op)
	if op.Rule.hasFallback() && op.UseFallback() == nil {
		_ = applyInMemory([]Op{op}) // a reset cannot fail
	}
	return nil
}

// askTimeout is how long a reset waits to hear whether a call that failed has run.
const askTimeout = 250 * time.Millisecond

// settleDoubt returns nil if the call that failed with err ran after all, and marks err if it never will.
func settleDoubt(err error) error {
	doubt, canAsk := errors.AsType[store.InDoubt](err)
	if !canAsk {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	switch ran, unanswered := doubt.Applied(ctx); {
	case unanswered != nil:
		return err
	case ran:
		return nil
	}
	return fmt.Errorf("%w: %w", store.ErrNotApplied, err)
}
