package weir

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/weir/weir/internal/algo"
)

// renewEvery lets a slot, which lasts 30 s, survive one failed renewal.
const renewEvery = 10 * time.Second

func newSlotID() int64 { return int64(1 + rand.Uint64()>>12) }

// A renewer keeps the concurrency slots of live requests from expiring. It has
// one timer for all, which runs only while some slot is held.
type renewer struct {
	mu    sync.Mutex
	held  []*renewal
	timer *time.Timer
	_     [88]byte // keeps renewers off each other's cache lines
}

// renewal is a holder's place in a renewer.
type renewal struct {
	renewer *renewer
	index   int
	holder  slotHolder
}

type slotHolder interface {
	// appendRenewals appends the Take of each slot held.
	appendRenewals([]Op) []Op
}

// KeepAlive renews the batch's concurrency slots until it is settled, cancelled or reset.
func (b *Batch) KeepAlive() {
	if !b.open || b.renewal.renewer != nil || b.plain || b.stub != nil {
		return
	}
	for i := range b.entries {
		if e := &b.entries[i]; e.Limiter.limit.n.Kind == algo.Concurrent {
			b.renewal.start(e.Limiter.engine, b.ops[e.op].Receipt.ID, b)
			return
		}
	}
}

func (b *Batch) appendRenewals(renewals []Op) []Op {
	for i := range b.entries {
		if e := &b.entries[i]; e.Limiter.limit.n.Kind == algo.Concurrent && e.op >= 0 {
			renewals = append(renewals, b.ops[e.op])
		}
	}
	return renewals
}

func (n *renewal) start(e *engine, slotID int64, holder slotHolder) {
	r := &e.renewers[uint64(slotID)%uint64(len(e.renewers))]
	r.mu.Lock()
	n.renewer, n.index, n.holder = r, len(r.held), holder
	r.held = append(r.held, n)
	if r.timer == nil {
		r.timer = time.AfterFunc(renewEvery, r.renew)
	}
	r.mu.Unlock()
}

func (n *renewal) stop() {
	r := n.renewer
	if r == nil {
		return
	}
	r.mu.Lock()
	last := len(r.held) - 1
	moved := r.held[last]
	moved.index = n.index
	r.held[moved.index], r.held[last] = moved, nil
	r.held, n.renewer = r.held[:last], nil
	r.mu.Unlock()
}

func (r *renewer) renew() {
	var renewals []Op
	r.mu.Lock()
	for _, n := range r.held {
		renewals = n.holder.appendRenewals(renewals)
	}
	if len(renewals) == 0 {
		r.timer = nil
	} else {
		r.timer.Reset(renewEvery)
	}
	r.mu.Unlock()

	inParallel(len(renewals), func(i int) {
		renewals[i].Verb = Renew
		_ = renewals[i].limiter.engine.adjust(renewals[i : i+1]) // the next round tries again
	})
}
