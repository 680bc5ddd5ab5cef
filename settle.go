package weir

import (
	"context"
	"errors"
	"fmt"

	"github.com/weir/weir/internal/algo"
	"github.com/weir/weir/internal/shared"
	"github.com/weir/weir/store"
)

// KeepAlive renews the batch's concurrency slots until it is settled, cancelled, reset or decided again.
// If b becomes unreachable before that, the slots expire, and [log/slog.Default] gets a warning.
func (b *Batch) KeepAlive() {
	if !b.open || b.ticket != nil {
		return
	}
	for i := range b.ops {
		if b.ops[i].HoldsSlots() {
			if b.renewal == nil {
				b.renewal = shared.NewRenewal()
			}
			b.renewal.Start(b.ops)
			return
		}
	}
}

// SetCost sets the true cost of the i-th check, for Settle. It does not apply to a concurrency limit.
func (b *Batch) SetCost(i int, cost int64) { b.entries[i].trueCost = cost }

// TrueCost returns what SetCost has set for the i-th check, or else its Cost.
func (b *Batch) TrueCost(i int) int64 { return b.entries[i].trueCost }

// Settle frees the concurrency slots and corrects each charge to its true cost. Upward that
// is debt; downward it returns only what of the charge is still in the state.
// Only the first Settle or Cancel counts, and both work even if their context has ended.
// On a resumed batch that holds across the fleet, and the error may be [ErrBadTicket].
func (b *Batch) Settle(context.Context) error {
	if !b.open {
		return nil
	}
	adjusts := false
	for i := range b.entries {
		e := &b.entries[i]
		slots, corrected := e.Limiter.limit.n.Kind == algo.Concurrent, e.trueCost != e.Cost
		adjusts = adjusts || slots || corrected
		if corrected && !slots && (e.trueCost < 0 || e.trueCost > MaxCost) {
			return fmt.Errorf("%w true cost of %d for %q: it must be from 0 to %d",
				ErrInvalid, e.trueCost, e.Limiter.Name(), MaxCost)
		}
	}
	if err := b.close(); err != nil || !adjusts {
		return err
	}
	return b.adjust(func(e *entry, op *shared.Op) (store.Verb, int64) {
		switch charged := op.Receipt.Amount; {
		case op.HoldsSlots():
			return store.Refund, charged
		case !op.Result.OK || op.Dry: // an advisory check that did not fit
			return store.Refund, 0
		case e.trueCost > charged:
			return store.Surcharge, e.trueCost - charged
		default:
			return store.Refund, charged - e.trueCost
		}
	})
}

// close ends an open batch, unless its ticket has been settled elsewhere.
func (b *Batch) close() error {
	if err := b.ticket.Close(); err != nil {
		return err
	}
	b.open = false
	b.renewal.Stop()
	return nil
}

// adjust applies to each op of the batch the verb that choose gives, unless its amount is 0.
// Neighbours on one store go in one call.
func (b *Batch) adjust(choose func(*entry, *shared.Op) (store.Verb, int64)) error {
	var (
		ops    = b.spare[:0]
		client *shared.Client
		err    error
	)
	flush := func() {
		if len(ops) > 0 {
			err = errors.Join(err, client.Adjust(ops))
			b.spare, ops = ops, ops[:0]
		}
	}
	for i := range b.entries {
		e := &b.entries[i]
		if e.op < 0 {
			continue
		}
		if verb, amount := choose(e, &b.ops[e.op]); amount > 0 {
			if e.Limiter.rule.Client != client {
				flush()
				client = e.Limiter.rule.Client
			}
			ops = append(ops, b.ops[e.op])
			ops[len(ops)-1].Verb, ops[len(ops)-1].Amount = verb, amount
		}
	}
	flush()
	return err
}

// Cancel gives back all that is left of every charge.
func (b *Batch) Cancel(context.Context) error {
	if !b.open {
		return nil
	}
	if err := b.close(); err != nil {
		return err
	}
	var err error
	for i := range b.ops {
		err = errors.Join(err, giveBack(&b.ops[i]))
	}
	return err
}

// giveBack returns the whole charge of a Take whose request never went ahead.
func giveBack(take *shared.Op) error {
	if take.Receipt.Amount == 0 {
		return nil
	}
	ops := []shared.Op{*take}
	ops[0].Verb, ops[0].Amount = store.Refund, take.Receipt.Amount
	if take.Result.Delay > 0 {
		ops[0].Verb = store.Withdraw
	}
	take.Receipt.Amount = 0
	return take.Rule.Client.Adjust(ops)
}
