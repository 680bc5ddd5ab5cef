// Package shed keeps a service useful when it gets more work than it can do.
package shed

import (
	"context"
	"errors"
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
type Shedder struct{}

// New returns a Shedder that has yet to learn its service.
func New() *Shedder { return new(Shedder) }

// Acquire admits a call, perhaps after a short wait. It fails with ErrOverloaded, or with the
// context's error. caller is any text that tells callers apart; it is not kept.
func (s *Shedder) Acquire(ctx context.Context, priority Priority, caller string) (*Permit, error) {
	return new(Permit), ctx.Err()
}

// A Permit is an admitted call's place. The first of Begun, Done and Abandon to be called gives
// the place up and the rest do nothing, from any goroutine. All do nothing on a nil Permit.
type Permit struct{}

// Begun says that the response has begun. The time until now is the call's latency,
// and a stream that goes on from here takes no place.
func (p *Permit) Begun() {}

// Done says that the call has ended. Call it also when the client gave up or the call timed out.
func (p *Permit) Done() {}

// Abandon ends a call whose duration says nothing of the service, such as one that a limit refused.
func (p *Permit) Abandon() {}

// Stats is a Shedder's state at one moment.
type Stats struct {
	Limit    int    // how many calls may be in flight
	InFlight int    // how many are
	Queued   int    // how many wait for a place
	Admitted uint64 // calls admitted so far
	Shed     uint64 // calls shed so far
}

// Stats returns the current state.
func (s *Shedder) Stats() Stats { return Stats{} }
