package shed

import (
	"container/list"
	"context"
	"time"
)

const inVainRun = 20

// A Permit is an admitted call's place. The first of Begun, Done and Abandon to be called gives
// the place up and the rest do nothing, from any goroutine. All do nothing on a nil Permit.
type Permit struct {
	shedder *Shedder
	since   time.Time
	place   *list.Element // nil once given up

	// If it had to wait.
	waiter *waiter
	caller context.Context
}

// Begun says that the response has begun. The time until now is the call's latency,
// and a stream that goes on from here takes no place.
func (p *Permit) Begun() { p.end(true) }

// Done says that the call has ended. Call it also when the client gave up or the call timed out.
func (p *Permit) Done() { p.end(true) }

// Abandon ends a call whose duration says nothing of the service, such as one that a limit refused.
func (p *Permit) Abandon() { p.end(false) }

func (p *Permit) end(sample bool) {
	if p == nil {
		return
	}
	s := p.shedder
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.place == nil {
		return
	}
	now := time.Now()
	s.release(p)
	// If one client after another waits and then times out in the service, that is an overload too.
	if p.waiter == nil || p.caller.Err() == nil {
		s.inVain = 0
	} else if s.inVain++; s.inVain >= inVainRun {
		s.noteOverload(now, p.waiter.priority)
	}
	if sample {
		latency := min(now.Sub(p.since), s.learner.longestHold())
		s.learner.observe(now, latency, s.inFlight.Len(), s.queue.overloaded(now, Low))
	}
	s.advance(now)
}
