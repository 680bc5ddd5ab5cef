package weir

import (
	"context"
	"sync"
	"time"

	"github.com/weir/weir/internal/algo"
)

// renewEvery lets a slot, which lasts 30 s, survive one failed renewal.
const renewEvery = 10 * time.Second

// A renewer keeps the concurrency slots of live requests from expiring. It has
// one timer for all, which runs only while some slot is held.
type renewer struct {
	mu      sync.Mutex
	batches []*Batch
	timer   *time.Timer
}

// renewal is a batch's place in a renewer.
type renewal struct {
	renewer *renewer
	index   int
}

// KeepAlive renews the batch's concurrency slots until it is settled, cancelled or reset.
func (b *Batch) KeepAlive() {
	if !b.open || b.renewal.renewer != nil {
		return
	}
	for i := range b.entries {
		if l := b.entries[i].Limiter; l.limit.n.Kind == algo.Concurrent {
			l.engine.renewer.add(b)
			return
		}
	}
}

func (r *renewer) add(b *Batch) {
	r.mu.Lock()
	b.renewal = renewal{r, len(r.batches)}
	r.batches = append(r.batches, b)
	if r.timer == nil {
		r.timer = time.AfterFunc(renewEvery, r.renew)
	}
	r.mu.Unlock()
}

func (b *Batch) stopRenewal() {
	r := b.renewal.renewer
	if r == nil {
		return
	}
	r.mu.Lock()
	last := len(r.batches) - 1
	moved := r.batches[last]
	moved.renewal.index = b.renewal.index
	r.batches[moved.renewal.index], r.batches[last] = moved, nil
	r.batches, b.renewal.renewer = r.batches[:last], nil
	r.mu.Unlock()
}

func (r *renewer) renew() {
	type slot struct {
		engine *engine
		op     [1]Op
	}
	var slots []slot
	r.mu.Lock()
	for _, b := range r.batches {
		for i := range b.entries {
			if e := &b.entries[i]; e.Limiter.limit.n.Kind == algo.Concurrent {
				slots = append(slots, slot{e.Limiter.engine, [1]Op{b.ops[e.op]}})
			}
		}
	}
	if len(slots) == 0 {
		r.timer = nil
	} else {
		r.timer.Reset(renewEvery)
	}
	r.mu.Unlock()

	// A few at a time, so that a remote store can batch them.
	const workers = 32
	var wg sync.WaitGroup
	for first := range min(workers, len(slots)) {
		wg.Go(func() {
			for i := first; i < len(slots); i += workers {
				s := &slots[i]
				s.op[0].Verb = Renew
				_ = s.engine.apply(context.Background(), s.op[:]) // the next round tries again
			}
		})
	}
	wg.Wait()
}
