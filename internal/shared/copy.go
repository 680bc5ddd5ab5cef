package shared

import (
	"fmt"
	"hash/maphash"
	"math/bits"
	"sync"

	"github.com/weir/weir/internal/algo"
	"github.com/weir/weir/internal/table"
	"github.com/weir/weir/store"
)

// The local copy of a key is the standing that the store last reported, and on top of it what is
// in the queue (queue.go). It decides periodic rules always, and the others while the store is down.

// keyLocks makes a change to a key's local copy and to its entries in the queues one step.
type keyLocks [lockCount]struct {
	sync.Mutex
	_ [56]byte // keeps locks off each other's cache lines
}

const lockCount = 64 // so that a set of them is a uint64

var lockSeed = maphash.MakeSeed()

func lockOf(key string) int { return int(maphash.String(lockSeed, key) % lockCount) }

// lockAll locks the keys of ops, in an order that cannot deadlock, and returns the set for unlockAll.
func (ls *keyLocks) lockAll(ops []Op) (set uint64) {
	for i := range ops {
		set |= 1 << lockOf(ops[i].Key)
	}
	for rest := set; rest != 0; rest &= rest - 1 {
		ls[bits.TrailingZeros64(rest)].Lock()
	}
	return set
}

func (ls *keyLocks) unlockAll(set uint64) {
	for ; set != 0; set &= set - 1 {
		ls[bits.TrailingZeros64(set)].Unlock()
	}
}

// keepsCopy reports whether r may ever be decided by its local copy.
func (r *Rule) keepsCopy() bool { return r.copy != nil && (r.periodic || r.OnError == FailLocal) }

// TakeLocally answers Takes of periodic rules from the local copy, as one step, and queues their charges.
// Those whose syncs are failing follow their failure modes.
func (c *Client) TakeLocally(ops []Op) error {
	c.countDecision(ops)
	return c.takeLocally(ops, nil)
}

// takeLocally is TakeLocally, or with storeErr the answer to any Takes that the store has failed.
func (c *Client) takeLocally(ops []Op, storeErr error) error {
	defer c.locks.unlockAll(c.locks.lockAll(ops))
	var failures []error // by op; nil if there are none
	for i := range ops {
		op, failure := &ops[i], storeErr
		if op.Rule.copy == nil {
			return fmt.Errorf("%w: %d other pairs of a name and a limit are in use", store.ErrFull, table.MaxRefs)
		}
		op.Source, op.ref, op.Receipt = FromLocal, op.Rule.copy, store.Receipt{ID: op.Receipt.ID}
		if op.lease != nil { // only the store gives slices
			op.Most = 0
		}
		if storeErr == nil {
			failure = op.Rule.queue.watch(op)
		}
		if failure != nil {
			if failures == nil {
				failures = make([]error, len(ops))
			}
			failures[i] = failure
		}
	}
	if failures != nil {
		return c.takeInOutage(ops, failures, storeErr)
	}
	if err := applyInMemory(ops); err != nil {
		return err
	}
	for i := range ops {
		ops[i].Rule.queue.addTake(&ops[i], lateTerms{debt: true})
	}
	return nil
}

// remember brings the local copy up to date with the store's answer to a Take that was sent at the given time.
func (c *Client) remember(op *Op, sent algo.Micros) {
	r := op.Rule
	if !r.keepsCopy() {
		return
	}
	if r.queue.owed.Load() == 0 {
		r.copy.Restore(&op.Op, sent, false)
		return
	}
	lock := &c.locks[lockOf(op.Key)]
	lock.Lock()
	defer lock.Unlock()
	e := r.queue.find(op.Name, op.Key)
	owes := e != nil && e.open > 0
	r.copy.Restore(&op.Op, sent, owes)
	if !owes {
		return
	}
	e.replay()
	if op.Dry && r.periodic { // the store does not yet know all that this process has admitted
		local := []Op{*op}
		local[0].ref = r.copy
		if applyInMemory(local) == nil {
			op.Result = local[0].Result
		}
	}
}

// applyToCopy does to the local copy what op does in the store, and reports whether it was done.
// Slots that the store gave are kept there without their IDs.
func (r *Rule) applyToCopy(op *store.Op) bool {
	switch {
	case r.copy == nil || op.Verb == store.Renew:
		return false
	case op.Receipt.ID != 0:
		r.copy.Release(op.Key, op.Amount)
		return true
	}
	local := []Op{{Op: *op, ref: r.copy}}
	local[0].Limit, local[0].Strict = r.Limit, false
	return applyInMemory(local) == nil && local[0].Result.OK
}

// adjustLocally follows up a Take that the local copy answered.
func (c *Client) adjustLocally(op *Op) {
	ops := []Op{*op}
	defer c.locks.unlockAll(c.locks.lockAll(ops))
	_ = applyInMemory(ops) // it fails only if the local store is full
	if op.OnFallback {
		ops[0].ref, ops[0].Limit = op.Rule.copy, op.Rule.Limit
		done := ops[0].Result.OK
		_ = applyInMemory(ops)
		ops[0].Result.OK = done
	}
	if !op.HoldsSlots() && (op.Verb != store.Withdraw || ops[0].Result.OK) {
		op.Rule.queue.addAdjustment(op, nil)
	}
}
