// Package shared is what all limiters on one store share within this process. For a remote store
// that is deadlines (deadline.go), a local copy of the counts (copy.go), charges that are still to be sent
// (queue.go), what to do while the store is down (outage.go) and leases (lease.go).
// Ops on a memory store pass straight through. Every store has its waiters, tickets and slots to renew.
package shared

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/table"
	"github.com/weir/weir/internal/throttle"
	"github.com/weir/weir/internal/ticket"
	"github.com/weir/weir/internal/waitqueue"
	"github.com/weir/weir/store"
)

// A Client is this process's use of one store. It is safe for concurrent use.
type Client struct {
	store    store.Store
	table    *table.Table // set if the store is a memory store
	Waiters  waitqueue.Set
	Tickets  ticket.Issuer
	renewers [8]renewer // several, so that busy limits do not share one lock

	// For a remote store only.
	measured    store.Measured // nil if it is not
	health      store.Health   // likewise
	latestTimer atomic.Pointer[sharedTimer]
	local       *table.Table // has the local copy of rules that bring no table of their own
	locks       keyLocks
	queues      sync.Map // an interval to its *queue
	leases      leases

	decisions, fallbacks, dropped atomic.Int64
	dropLogs                      throttle.Throttle
}

// InMemory returns the client of the memory store that keeps its counts in t.
func InMemory(t *table.Table) *Client { return &Client{table: t} }

// IsMemory reports whether c's store is a memory store.
func (c *Client) IsMemory() bool { return c.table != nil }

// KeysApart reports whether ops on different keys need separate calls.
func (c *Client) KeysApart() bool {
	sharded, ok := store.As[store.Sharded](c.store)
	return ok && sharded.KeysApart()
}

// Take runs Takes as one step. They are all of c or, if that is a memory store, of any memory stores.
// If a remote store fails, each op's failure mode answers in its place.
func (c *Client) Take(d *Deadline, ops []Op) error {
	if c.IsMemory() {
		return applyInMemory(ops)
	}
	for i := range ops {
		if op := &ops[i]; op.findLease() {
			op.lease.askForSlice(op)
		}
	}
	c.countDecision(ops)
	sent := clock.System()
	err := errStoreBehind
	if !c.refusedByUnsent(ops) {
		err = c.apply(d.context(c, ops, sent), ops)
	}
	for i := range ops {
		op := &ops[i]
		if op.lease != nil {
			op.lease.update(op, op.Amount, sent, err)
		}
		if err == nil {
			c.remember(op, sent)
		} else if op.HoldsSlots() && !op.Dry && mayHaveRun(err) {
			set := c.locks.lockAll(ops[i : i+1])
			op.Rule.queue.addRelease(op)
			c.locks.unlockAll(set)
		}
	}
	switch {
	case err == nil || errors.Is(err, store.ErrInvalid) || errors.Is(err, store.ErrFull):
	case d.Caller.Err() != nil:
		err = d.Caller.Err()
	default:
		err = c.takeLocally(ops, err)
	}
	if err == nil && len(ops) == 1 {
		ops[0].topUpFromLease()
	}
	return err
}

// isPeek reports whether Takes only look, as an operator's lookup does. That is no decision, and no fallback.
func isPeek(ops []Op) bool {
	for i := range ops {
		if !ops[i].Dry {
			return false
		}
	}
	return true
}

func (c *Client) countDecision(ops []Op) {
	if !isPeek(ops) {
		c.decisions.Add(1)
	}
}

// Adjust applies ops that follow up Takes, each where its Take was answered, and may reorder them.
// They have to be done even if their request was abandoned, so they take no context.
func (c *Client) Adjust(ops []Op) error {
	var err error
	if c.IsMemory() {
		err = applyInMemory(ops)
	} else {
		err = c.adjustRemote(ops)
	}
	for i := range ops {
		c.Waiters.Wake(ops[i].Name, ops[i].Key)
	}
	return err
}

func (c *Client) adjustRemote(ops []Op) (err error) {
	remote := 0
	for i := range ops {
		if !c.adjustHere(&ops[i]) {
			ops[remote], ops[i] = ops[i], ops[remote]
			remote++
		}
	}
	for rest := ops[:remote]; len(rest) > 0; {
		n := 1
		for n < len(rest) && (rest[n].Key == rest[0].Key || !c.KeysApart()) {
			n++
		}
		failure := c.Call(rest[:n])
		for i := range n {
			op := &rest[i]
			if op.Rule.keepsCopy() && (failure != nil || op.Result.OK) {
				op.Rule.applyToCopy(&op.Op)
			}
			if failure != nil {
				err = errors.Join(err, c.adjustFailed(*op, failure))
			}
		}
		rest = rest[n:]
	}
	return err
}

// adjustHere applies an op that needs nothing of the remote store, and reports whether it is one.
func (c *Client) adjustHere(op *Op) bool {
	switch op.Source {
	case FromStore:
		return false
	case FromLease:
		return op.Verb == store.Refund && op.lease.putBack(op)
	case FromLocal:
		c.adjustLocally(op)
	}
	return true
}

// PauseOrReset runs one of those ops on the store, and on all that this process knows of the key.
func (c *Client) PauseOrReset(op Op) error {
	defer c.Waiters.Wake(op.Name, op.Key)
	if c.IsMemory() {
		return c.Call([]Op{op})
	}
	defer c.leases.invalidate(op.Name, op.Key)
	if op.Verb == store.Pause {
		return c.pause(op)
	}
	return c.reset(op)
}

// Call runs ops within their timeout, with no failure mode. If they are on a table in memory, they run there.
func (c *Client) Call(ops []Op) error {
	if ops[0].ref != nil {
		return applyInMemory(ops)
	}
	d := Deadline{Caller: context.Background()}
	defer d.End()
	return c.apply(d.context(c, ops, clock.System()), ops)
}

var opBuffers = sync.Pool{New: func() any { return new([]store.Op) }}

// apply runs ops on the remote store.
func (c *Client) apply(ctx context.Context, ops []Op) error {
	buffer := opBuffers.Get().(*[]store.Op)
	defer opBuffers.Put(buffer)
	sent := (*buffer)[:0]
	for i := range ops {
		sent = append(sent, ops[i].Op)
	}
	*buffer = sent
	err := c.store.Apply(ctx, sent)
	for i := range ops {
		ops[i].Receipt, ops[i].Result = sent[i].Receipt, sent[i].Result
	}
	return err
}

// applyInMemory runs ops on the tables that they refer to. The steps of a few ops stay on the stack.
func applyInMemory(ops []Op) error {
	var steps []table.Step
	switch n := len(ops); {
	case n == 1:
		steps = make([]table.Step, 1)
	case n <= 4:
		steps = make([]table.Step, 4)[:n]
	default:
		steps = make([]table.Step, n)
	}
	for i := range ops {
		steps[i].Set(&ops[i].Op, ops[i].ref)
	}
	return table.Run(steps)
}

// inParallel calls do for 0 to n-1, several at a time, so that a remote store can batch the calls.
func inParallel(n int, do func(i int)) {
	const most = 256
	var (
		next atomic.Int64
		wg   sync.WaitGroup
	)
	for range min(most, (n+3)/4) {
		wg.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				do(i)
			}
		})
	}
	wg.Wait()
}
