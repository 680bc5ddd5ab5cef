package weir

import (
	"context"

	"github.com/weir/weir/internal/algo"
	"github.com/weir/weir/internal/shared"
	"github.com/weir/weir/internal/table"
)

// tryFastPath decides a few checks with no options on memory stores, and reports whether it could.
func (b *Batch) tryFastPath() (done bool) {
	n := len(b.entries)
	if n == 0 || n > table.MaxAttempts {
		return false
	}
	var attempts [table.MaxAttempts]table.Attempt
	if cap(b.ops) < n {
		b.ops = make([]shared.Op, 0, n)
	}
	ops := b.ops[:n] // they stay out of b.ops until they are decided
	for i := range ops {
		e, op := &b.entries[i], &ops[i]
		hasOptions := e.MaxWait > 0 || e.Reserve != 0 || e.BlockFor != 0 || e.Advisory || e.most != 0
		if hasOptions || e.Limiter == nil || !e.Limiter.hasFastPath(e.Key, e.Cost) || i > 0 && b.indexOf(&e.Check) < i {
			return false
		}
		*op = shared.Op{}
		e.Limiter.rule.Address(op, e.Key)
		op.Amount, e.op, e.trueCost, e.never = e.Cost, i, e.Cost, false
		attempts[i].Op, attempts[i].Ref = &op.Op, op.Rule.Ref
	}
	b.fastAt, b.allowed, done = table.TryAll(attempts[:n])
	if done {
		b.ops, b.open = ops, b.allowed
	}
	return done
}

// take asks the stores within their timeout. It asks once more if they refused
// only because this process holds the missing units in leases.
func (b *Batch) take(ctx context.Context, mode mode, vetoed bool) (admitted bool, err error) {
	deadline := shared.Deadline{Caller: ctx}
	defer deadline.End()
	admitted, err = b.takeInGroups(&deadline, mode, vetoed)
	if admitted || err != nil || vetoed || !shared.ShouldRetry(&deadline, b.ops) {
		return admitted, err
	}
	b.dropOps()
	return b.takeInGroups(&deadline, mode, vetoed)
}

// dropOps forgets what the stores were asked.
func (b *Batch) dropOps() {
	b.ops = b.ops[:0]
	for i := range b.entries {
		b.entries[i].op = -1
	}
}

// takeInGroups takes the checks in groups that are atomic: first those that leases answer, then the periodic
// ones of each store, and then all on memory stores, all on one shared store, or all on one key of a sharded store.
// If a group refuses or fails, those before it are undone. To peek is to ask the store, even under periodic sync.
func (b *Batch) takeInGroups(deadline *shared.Deadline, mode mode, vetoed bool) (admitted bool, err error) {
	admitted = !vetoed
	if mode == taking && admitted {
		admitted = b.takeFromLeases()
	}
	for {
		first, local := b.nextGroup(mode)
		if first < 0 {
			return admitted, nil
		}
		start := len(b.ops)
		b.addGroup(first, local, mode, !admitted)
		ops := b.ops[start:]
		if client := ops[0].Rule.Client; local {
			err = client.TakeLocally(ops)
		} else {
			err = client.Take(deadline, ops)
		}
		fits := err == nil
		for i := range ops {
			fits = fits && (ops[i].Result.OK || ops[i].Advisory)
		}
		if !fits && admitted && start > 0 {
			b.undo(start)
		}
		if err != nil {
			return false, err
		}
		admitted = admitted && fits
	}
}

// nextGroup returns the first check of the next group, or -1, and whether the local copy decides it.
func (b *Batch) nextGroup(mode mode) (first int, local bool) {
	first = -1
	for i := range b.entries {
		switch e := &b.entries[i]; {
		case !e.awaitsOp():
		case mode != peeking && e.Limiter.rule.IsPeriodic():
			return i, true
		case first < 0:
			first = i
		}
	}
	return first, false
}

// addGroup adds the ops of the first-th check, and of the later ones that can be one step with it.
func (b *Batch) addGroup(first int, local bool, mode mode, refused bool) {
	key, client := b.entries[first].Key, b.entries[first].Limiter.rule.Client
	apart := !local && !client.IsMemory() && len(b.entries) > 1 && client.KeysApart()
	for i := first; i < len(b.entries); i++ {
		e := &b.entries[i]
		other := &e.Limiter.rule
		together := other.Client.IsMemory() && client.IsMemory() || other.Client == client && (!apart || e.Key == key)
		if together && e.awaitsOp() && (!local || other.IsPeriodic()) {
			b.addOp(e, mode, refused)
		}
	}
}

// takeFromLeases answers the checks that need no call, and reports whether all of those fit.
func (b *Batch) takeFromLeases() (admitted bool) {
	admitted = true
	for i := range b.entries {
		e := &b.entries[i]
		if !e.Limiter.rule.HasLeases() {
			continue
		}
		if op := b.addOp(e, taking, false); op.TakeFromLease(e.MaxWait <= 0) {
			admitted = admitted && (op.Result.OK || e.Advisory)
		} else {
			b.ops, e.op = b.ops[:e.op], -1
		}
	}
	if !admitted {
		b.undo(len(b.ops))
	}
	return admitted
}

func (e *entry) awaitsOp() bool {
	return e.op < 0 && e.Limiter.limit.n.Kind.Shape() != algo.NoShape
}

func (b *Batch) addOp(e *entry, mode mode, refused bool) *shared.Op {
	e.op = len(b.ops)
	b.ops = append(b.ops, shared.Op{})
	op := &b.ops[e.op]
	e.Limiter.rule.Address(op, e.Key)
	op.Dry, op.Force, op.Advisory = mode == peeking || refused, mode == forcing && !refused, e.Advisory
	op.Strict = op.Strict && !e.Advisory
	op.Amount, op.Most, op.Reserve, op.Pause = e.Cost, e.most, e.Reserve, e.BlockFor
	if e.never { // ask only for the key's standing
		op.Amount, op.Dry = 0, true
	}
	switch kind := e.Limiter.limit.n.Kind; {
	case kind == algo.Concurrent:
		op.Receipt.ID = shared.NewSlotID()
	case e.MaxWait > 0:
		op.MaxWait = e.MaxWait
	case e.MaxWait == 0 && kind == algo.LeakyBucket:
		op.MaxWait = e.Limiter.limit.RefillTime()
	}
	return op
}

// undo gives back the first n ops. If a store fails at that, the charge stands, which never admits more.
func (b *Batch) undo(n int) {
	for i := range n {
		op := &b.ops[i]
		charged := op.Receipt.Amount
		_ = giveBack(op)
		if op.Result.Paused == 0 {
			op.Result.Used -= charged
			op.Result.Remaining = max(op.Limit.Capacity-op.Reserve-op.Result.Used, 0)
		}
	}
}
