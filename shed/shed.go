// Package shed keeps a service useful when it gets more work than it can do.
//
// A [Shedder] learns by experiment how many calls the service can have in flight. Calls beyond
// that wait. Only once it has seen that load is what makes the service slow does it shed them: the
// lowest priority first, and within a priority the heaviest caller first. There is nothing to tune.
package shed

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/weir/weir/internal/shedhook"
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
	return &Shedder{learner: learner{limit: firstLimit}}
}

func init() {
	shedhook.AssumeOverload = func(shedder any) {
		s := shedder.(*Shedder)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.learner.phase, s.learner.evidence = holding, evidenceLife
	}
}

// Acquire admits a call, perhaps after a short wait. It fails with ErrOverloaded, or with the
// context's error. ctx should last as long as the call, since its end is taken for the client
// leaving. caller is any text that tells callers apart; it is not kept.
func (s *Shedder) Acquire(ctx context.Context, priority Priority, caller string) (*Permit, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	priority = min(max(priority, Low), Critical)
	hash := hashCaller(caller)

	s.mu.Lock()
	now := time.Now()
	lightness := s.callers.count(hash)
	if s.admitted == 0 {
		s.learner.window, s.learner.progress = window{start: now, haste: immediate}, now
	}
	s.queue.noteArrival(priority)
	s.learner.window.arrivals++
	s.advance(now)
	if s.inFlight.Len() < s.learner.limit {
		defer s.mu.Unlock()
		return s.admit(ctx, now, nil), nil
	}
	w := s.queue.push(ctx, now, priority, lightness)
	if s.queue.length > maxQueued && s.learner.mayRefuse() {
		s.refuse(now, s.queue.worst())
	}
	pause := s.untilReview(now, w)
	s.mu.Unlock()
	return s.await(ctx, w, pause)
}

func (s *Shedder) await(ctx context.Context, w *waiter, pause time.Duration) (*Permit, error) {
	timer := time.NewTimer(pause)
	defer timer.Stop()
	for waiting := true; waiting; {
		select {
		case <-w.decided:
			waiting = false
		case <-timer.C:
			pause, waiting = s.review(w)
			if waiting {
				timer.Reset(pause)
			}
		case <-ctx.Done():
			s.leave(w)
			waiting = false
		}
	}
	if err := ctx.Err(); err != nil {
		w.permit.Abandon()
		return nil, err
	}
	if w.permit == nil {
		return nil, ErrOverloaded
	}
	return w.permit, nil
}

func (s *Shedder) patience(now time.Time, w *waiter) time.Duration {
	return s.queue.patience(now, w.priority, s.learner.usual())
}

// untilReview returns how long w may sleep before it looks at the queue again.
func (s *Shedder) untilReview(now time.Time, w *waiter) time.Duration {
	if !s.learner.mayRefuse() {
		return max(minBurstWait, now.Sub(w.since)/4)
	}
	return s.patience(now, w) - now.Sub(w.since)
}

// review sheds w if it has waited too long and may be refused. If w still waits, it is next due after pause.
func (s *Shedder) review(w *waiter) (pause time.Duration, waits bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	s.advance(now)
	if w.place != nil && now.Sub(w.since) >= s.patience(now, w) {
		s.waitedInVain(now, w)
	}
	return s.untilReview(now, w), w.place != nil
}

// leave ends the wait of a client that has gone, unless it has just been decided.
func (s *Shedder) leave(w *waiter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	// Clients that time out sooner than the queue does are as sure a sign that it is too long.
	base := s.learner.base.latency
	if w.place != nil && w.place.Prev() == nil && base > 0 && now.Sub(w.since) > 2*base {
		s.waitedInVain(now, w)
	}
	if w.place != nil {
		s.queue.remove(w)
	}
}

func (s *Shedder) waitedInVain(now time.Time, w *waiter) {
	if s.learner.mayRefuse() {
		s.refuse(now, w)
	} else {
		s.noteOverload(now, w.priority)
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
		s.observe(now, longest, false)
	}
	if s.queue.length > 0 {
		s.learner.noteWaiting(now, s.queue.length)
	}
	for s.queue.length > 0 && s.inFlight.Len() < s.learner.limit {
		w := s.queue.best(now, s.learner.atEase >= easeReadings, s.learner.phase == probing)
		if s.learner.mayRefuse() && now.Sub(w.since) > s.patience(now, w) {
			s.refuse(now, w)
			continue
		}
		w.permit = s.admit(w.caller, now, w)
		s.queue.remove(w)
	}
}

func (s *Shedder) observe(now time.Time, latency time.Duration, lost bool) {
	call := sample{latency: latency, queued: s.queue.length > 0, lost: lost}
	couldRefuse := s.learner.mayRefuse()
	s.learner.observe(now, call, s.inFlight.Len(), s.queue.length, s.queue.overloaded(now, Low))
	if !couldRefuse && s.learner.mayRefuse() {
		s.refuseStale(now)
	}
}

// refuseStale sheds the calls that waited too long while there was no evidence.
func (s *Shedder) refuseStale(now time.Time) {
	for i := range s.queue.lanes {
		for lane := &s.queue.lanes[i]; lane.Len() > 0; {
			w := lane.Front().Value.(*waiter)
			if now.Sub(w.since) <= s.patience(now, w) {
				break
			}
			s.refuse(now, w)
		}
	}
}

func (s *Shedder) admit(ctx context.Context, now time.Time, w *waiter) *Permit {
	s.admitted++
	p := &Permit{shedder: s, since: now, caller: ctx, waiter: w}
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
	s.queue.noteOverload(now, priority, s.learner.base.latency, s.learner.capacity())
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
	return Stats{
		Limit:    s.learner.limit,
		InFlight: s.inFlight.Len(),
		Queued:   s.queue.length,
		Admitted: s.admitted,
		Shed:     s.shed,
	}
}
