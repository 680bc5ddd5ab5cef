// Package shed keeps a service useful when it gets more work than it can do.
//
// A [Shedder] learns from latency how many calls the service can have in flight. Calls beyond
// that wait briefly, and are shed if no place comes free: the lowest priority first, and within
// a priority the heaviest caller first. There is nothing to tune.
package shed

import (
	"container/list"
	"context"
	"errors"
	"hash/maphash"
	"sync"
	"time"
)

// ErrOverloaded is what Acquire returns for a call that is shed.
var ErrOverloaded = errors.New("shed: the service is overloaded")

// RetryAfter is how long to tell a caller that was shed to stay away.
const RetryAfter = time.Second

// A Priority orders calls: the lowest is shed first. The zero value is Normal.
type Priority int8

// The priorities. A value beyond either end counts as that end.
const (
	Low Priority = iota - 1
	Normal
	High
	Critical
)

// A Shedder guards one service. It is safe for concurrent use, runs no goroutine and needs no closing.
type Shedder struct {
	seed maphash.Seed

	mu             sync.Mutex
	learner        learner
	callers        callers
	queue          queue
	inFlight       list.List // of *Permit, oldest first
	admitted, shed uint64
	inVain         int // calls in a row that waited, were admitted, and lost their client
}

// New returns a Shedder that has yet to learn its service.
func New() *Shedder {
	return &Shedder{seed: maphash.MakeSeed(), learner: learner{limit: firstLimit}}
}

// Acquire admits a call, perhaps after a short wait. It fails with ErrOverloaded, or with the
// context's error. caller is any text that tells callers apart; it is not kept.
func (s *Shedder) Acquire(ctx context.Context, priority Priority, caller string) (*Permit, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	priority = min(max(priority, Low), Critical)
	hash := maphash.String(s.seed, caller)

	s.mu.Lock()
	now := time.Now()
	lightness := s.callers.count(hash)
	if s.admitted == 0 {
		s.learner.restart(now, 0)
	}
	s.queue.noteArrival(priority)
	s.advance(now)
	if s.inFlight.Len() < s.learner.limit {
		defer s.mu.Unlock()
		return s.admit(now), nil
	}
	s.learner.window.full = true
	w := s.queue.push(now, priority, lightness)
	if s.queue.length > maxQueued {
		s.refuse(now, s.queue.worst())
	}
	patience := s.queue.patience(now, priority, s.learner.usual())
	s.mu.Unlock()
	return s.await(ctx, w, patience)
}

func (s *Shedder) await(ctx context.Context, w *waiter, patience time.Duration) (*Permit, error) {
	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case <-w.decided:
	case <-timer.C:
		s.giveUp(w, true)
	case <-ctx.Done():
		s.giveUp(w, false)
	}
	if err := ctx.Err(); err != nil {
		w.permit.Abandon()
		return nil, err
	}
	if w.permit == nil {
		return nil, ErrOverloaded
	}
	w.permit.waiter, w.permit.caller = w, ctx
	return w.permit, nil
}

// giveUp ends a wait, unless it has just been decided.
func (s *Shedder) giveUp(w *waiter, expired bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	switch {
	case w.place == nil:
	// Clients that time out sooner than the queue does are as sure a sign of overload.
	case expired, s.learner.base > 0 && now.Sub(w.since) > 2*s.learner.base && w.place.Prev() == nil:
		s.refuse(now, w)
	default:
		s.queue.remove(w)
	}
}

// advance takes back the places that were held too long, and gives free places to waiters.
func (s *Shedder) advance(now time.Time) {
	for s.inFlight.Len() > 0 {
		oldest := s.inFlight.Front().Value.(*Permit)
		longest := s.learner.longestHold()
		if now.Sub(oldest.since) <= longest {
			break
		}
		s.release(oldest)
		s.learner.observe(now, longest, s.inFlight.Len(), s.queue.overloaded(now, Low))
	}
	for s.queue.length > 0 && s.inFlight.Len() < s.learner.limit {
		w := s.queue.best(now, s.learner.atEase >= easeReadings)
		if now.Sub(w.since) > s.queue.patience(now, w.priority, s.learner.usual()) {
			s.refuse(now, w)
			continue
		}
		w.permit = s.admit(now)
		s.queue.remove(w)
	}
}

func (s *Shedder) admit(now time.Time) *Permit {
	s.admitted++
	p := &Permit{shedder: s, since: now}
	p.place = s.inFlight.PushBack(p)
	return p
}

func (s *Shedder) release(p *Permit) {
	s.inFlight.Remove(p.place)
	p.place = nil
}

func (s *Shedder) refuse(now time.Time, w *waiter) {
	s.shed++
	s.noteOverload(now, w.priority)
	s.queue.remove(w)
}

func (s *Shedder) noteOverload(now time.Time, priority Priority) {
	if !s.queue.overloaded(now, Low) {
		s.learner.restart(now, 0) // what came before the overload says nothing of capacity
	}
	s.queue.noteShed(now, priority, s.learner.base, s.learner.capacity())
}

// Stats is a Shedder's state at one moment.
type Stats struct {
	Limit    int    // how many calls may be in flight
	InFlight int    // how many are
	Queued   int    // how many wait for a place
	Admitted uint64 // calls admitted so far
	Shed     uint64 // calls shed so far
}

// Stats returns the current state.
func (s *Shedder) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Stats{Limit: s.learner.limit, InFlight: s.inFlight.Len(), Queued: s.queue.length, Admitted: s.admitted, Shed: s.shed}
}
