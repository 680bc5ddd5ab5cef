package policy

import (
	"context"
	"errors"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/policyaccess"
)

// An Observer hears what a policy does. Any field may be nil. The functions run on
// the request's goroutine, so they must be quick and safe for concurrent use.
type Observer struct {
	// Decided hears of every decision but a peek. It must not change or keep v; v's strings may be
	// kept, best as clones. With an error, v.Limits names the rules that had been found to
	// apply, and the rest of v means nothing. took is 0 unless Timed asked for it.
	Decided func(v *Verdict, err error, took time.Duration)
	// DecidedOn is Decided for an observer that also reads about the request.
	DecidedOn func(r RequestView, v *Verdict, err error, took time.Duration)
	// Timed is asked before each decision whether to time it, which costs two readings of the clock.
	Timed func() bool
	// HoldOpened hears of an admitted request that has concurrency slots to free or a charge to
	// correct, and HoldSettled of its end. A ticket is settled at any node, or never.
	HoldOpened, HoldSettled func()
	// Corrected hears of each charge that is settled at another cost, or is given back, at the node where that happens.
	Corrected func(Correction)
	// IdentityFailed hears of each address, key or token that did not tell who is calling.
	IdentityFailed func(IdentityFailure)
}

// WithObserver adds an observer. A policy with none pays nothing for them.
func WithObserver(observer Observer) Option {
	return func(o *options) { o.observers = append(o.observers, observer) }
}

// Policy returns the policy that gave v.
func (v *Verdict) Policy() *Policy { return v.policy }

// Charged returns what an admitted request asked of the i-th of Limits: its Cost, or 0 for a part that only peeked.
func (v *Verdict) Charged(i int) int64 { return v.batch.Check(i).Cost }

// Limiter returns the limiter under which c.Key was charged.
func (c Correction) Limiter() *weir.Limiter { return c.Policy.byName[c.Rule].overridable.With(c.Limit) }

var epoch = time.Now() // Since reads one clock where Now reads two

// judgeObserved calls judge, and tells the observers the outcome.
func (p *Policy) judgeObserved(ctx context.Context, v *Verdict, req *Request) error {
	var (
		timed       uint64 // a bit for each observer that asked
		began, took time.Duration
	)
	for i := range p.observers {
		if ask := p.observers[i].Timed; ask != nil && ask() {
			timed |= 1 << i
		}
	}
	if timed != 0 {
		began = time.Since(epoch)
	}
	err := p.judge(ctx, v, req)
	if errors.Is(err, policyaccess.ErrBodyPending) { // the request will be back
		return err
	}
	if timed != 0 {
		took = max(time.Since(epoch)-began, 1)
	}
	v.observed = err == nil
	v.held = err == nil && v.charged && v.leavesHold()
	for i := range p.observers {
		o := &p.observers[i]
		if o.Decided != nil {
			o.Decided(v, err, took*time.Duration(timed>>i&1))
		}
		if o.DecidedOn != nil {
			o.DecidedOn(RequestView{v, req.Parts}, v, err, took*time.Duration(timed>>i&1))
		}
		if v.held && o.HoldOpened != nil {
			o.HoldOpened()
		}
	}
	return err
}

func (v *Verdict) leavesHold() bool {
	for i := range v.Limits {
		if v.awaitsEnd(&v.Limits[i]) {
			return true
		}
	}
	return false
}

// awaitsEnd reports whether the end of an admitted request matters to a rule.
func (v *Verdict) awaitsEnd(s *Standing) bool {
	r := v.policy.rules[s.Index]
	readsResponse := r.needs != nil && (r.llmCost == nil || s.estimated || len(r.refundIf) > 0)
	return (readsResponse || s.Limit.Algorithm() == weir.AlgoConcurrent) && s.holdsCharge()
}

// endHold tells the observers, once, that v's hold is over.
func (v *Verdict) endHold() {
	if v.held {
		v.held = false
		v.policy.holdSettled()
	}
}

func (p *Policy) holdSettled() {
	for _, o := range p.observers {
		if o.HoldSettled != nil {
			o.HoldSettled()
		}
	}
}
