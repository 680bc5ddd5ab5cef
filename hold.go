package weir

import (
	"context"
	"sync"

	"github.com/weir/weir/internal/algo"
	"github.com/weir/weir/internal/table"
)

// A Hold is a charge that is settled once, later: an estimate of a cost, or a concurrency
// slot. Unsettled, an estimate stands, and a slot is renewed for as long as the process
// lives. Only the first of Settle, Release and Cancel counts, so Release can be deferred.
// They do nothing on a refused or nil Hold, and work even if their context has ended.
type Hold struct {
	Decision

	mu    sync.Mutex
	batch *Batch       // nil once settled
	slots *memorySlots // in place of a batch
}

// memorySlots is concurrency slots that were taken from a memory store without a Batch.
type memorySlots struct {
	limiter *Limiter
	key     string
	place   table.Place
	id      int64
	until   algo.Micros
	renewal renewal
}

func (s *memorySlots) appendRenewals(renewals []Op) []Op {
	op := Op{Receipt: Receipt{ID: s.id, Until: int64(s.until)}}
	s.limiter.address(&op, s.key)
	return append(renewals, op)
}

// reserveSlots returns nil if the request needs a Batch.
func (l *Limiter) reserveSlots(key string, n int64) *Hold {
	if l.label == nil || l.limit.n.Kind != algo.Concurrent || n < 1 || n > l.limit.n.Capacity || len(key) > MaxKeyLength {
		return nil
	}
	place, id := l.label.Place(key), newSlotID()
	st, until, done := l.label.TrySlots(place, l.clock.now(), n, id)
	if !done {
		return nil
	}
	h := new(Hold)
	if l.describe(&h.Decision, st); h.Allowed {
		s := spareSlots.Get().(*memorySlots)
		s.limiter, s.key, s.place, s.id, s.until = l, key, place, id, until
		s.renewal.start(l.engine, id, s)
		h.slots = s
	}
	return h
}

var spareSlots = sync.Pool{New: func() any { return new(memorySlots) }}

func (s *memorySlots) release() {
	s.renewal.stop()
	s.place.Release(s.id, s.until)
	s.limiter.engine.lines.wake(count{s.limiter.name, s.key})
	spareSlots.Put(s)
}

// Reserve charges n units to key if they fit right now, like [Limiter.AllowN], and returns a Hold on them.
func (l *Limiter) Reserve(ctx context.Context, key string, n int64) (*Hold, error) {
	if h := l.reserveSlots(key, n); h != nil {
		return h, nil
	}
	return ReserveAll(ctx, l.Check(key, n))
}

// ReserveAll is [AllowAll] with a Hold on what it charged. The Hold is never nil.
func ReserveAll(ctx context.Context, checks ...Check) (*Hold, error) {
	b := batches.Get().(*Batch)
	d, err := b.decideNow(ctx, taking, checks)
	return newHold(b, d), err
}

// newHold takes over a pooled batch.
func newHold(b *Batch, d Decision) *Hold {
	if !b.open {
		b.recycle()
		return &Hold{Decision: d}
	}
	b.KeepAlive()
	return &Hold{Decision: d, batch: b}
}

// Settle corrects the charge to its true cost and frees any concurrency slot. Upward the
// difference is debt. Downward only what of the charge has not drained by itself comes
// back, so a refund never mints budget. With several checks, each is settled at cost.
func (h *Hold) Settle(ctx context.Context, cost int64) error {
	return h.end(func(b *Batch) error {
		for i := range b.entries {
			b.SetCost(i, cost)
		}
		return b.Settle(ctx)
	})
}

// Release frees any concurrency slot, and lets the estimate stand.
func (h *Hold) Release(ctx context.Context) error {
	return h.end(func(b *Batch) error {
		for i := range b.entries {
			b.SetCost(i, b.entries[i].Cost)
		}
		return b.Settle(ctx)
	})
}

// Cancel is Settle at a cost of 0.
func (h *Hold) Cancel(ctx context.Context) error { return h.Settle(ctx, 0) }

func (h *Hold) end(settle func(*Batch) error) error {
	if h == nil {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.slots != nil {
		h.slots.release()
		h.slots = nil
	}
	if h.batch == nil {
		return nil
	}
	err := settle(h.batch)
	if !h.batch.open { // a bad cost leaves it open
		h.batch.recycle()
		h.batch = nil
	}
	return err
}
