package redisstore

import (
	"context"
	"errors"
	"net"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/weir/weir/internal/algo"
	"github.com/weir/weir/internal/remote"
	"github.com/weir/weir/store"
)

// A batch is what a worker sends in one round trip: one call, or on a Cluster one for each slot.
type batch struct {
	queue     *nodeQueue
	calls     []*call
	used      int
	decisions int
	ops       int
	own       rueidis.DedicatedClient // set if its only caller sends it, under that caller's context
	commands  rueidis.Commands
}

const maxDecisions = 128 // in one batch

// Add implements [remote.Batch].
func (b *batch) Add(r *request, now algo.Micros) bool {
	q := b.queue
	deadline := q.ClockAt(r.Deadline)
	if q.store.clock != nil {
		deadline = algo.Horizon
	}
	// The script refuses a whole call for one late request, so those that may be late go apart.
	hurried := r.Deadline-now < 2*q.RoundTrip()
	c := b.callFor(r.slot, hurried)
	if c.marker == nil {
		c.marker = q.markers.take(q.store.prefix, r)
	}
	c.add(r, deadline)
	b.decisions++
	b.ops += len(r.ops)
	return b.decisions < maxDecisions && b.ops < store.MaxOps/2
}

// Send implements [remote.Batch]. It needs no deadline, since the client drops a silent connection.
func (b *batch) Send(ctx context.Context) { _ = b.queue.send(ctx, b) } // its requests have the error

func (b *batch) callFor(slot uint16, hurried bool) *call {
	for _, c := range b.calls[:b.used] {
		if c.slot == slot && c.hurried == hurried {
			return c
		}
	}
	if b.used == len(b.calls) {
		b.calls = append(b.calls, new(call))
	}
	c := b.calls[b.used]
	c.slot, c.hurried = slot, hurried
	b.used++
	return c
}

// send runs b, finishes its requests, empties it, and returns the last error.
// A call is sent again only if Redis has said that it did not run it.
func (q *nodeQueue) send(ctx context.Context, b *batch) (err error) {
	if b.decisions > 0 {
		q.store.calls.Add(int64(b.used))
		q.store.decisions.Add(int64(b.decisions))
	}
	pending := b.calls[:b.used]
	for load := false; len(pending) > 0; load = true {
		sentAt := remote.Now()
		results := q.run(ctx, b, pending, load)
		var again []*call
		for i, c := range pending {
			reply, failure := results[i].ToString()
			if failure == nil && len(reply) < 8 {
				failure = errBadReply
			}
			redisErr, replied := rueidis.IsRedisErr(failure)
			switch {
			case failure == nil:
				q.deliver(c, reply, sentAt)
			case replied && redisErr.IsNoScript():
				again = append(again, c)
			case !replied && b.own != nil && endedByContext(ctx, failure):
				q.NoteGivingUp(ctx, &c.groups[0].first.Request)
				lost := q.lost(c, ctx.Err())
				finishAll(c.reset(true), 0, lost)
			default:
				q.deliverError(c, failure)
				err = failure
			}
		}
		pending = again
	}
	b.used, b.decisions, b.ops = 0, 0, 0
	return err
}

// endedByContext reports whether ctx caused an error. A connection's deadline may pass a moment before ctx's.
func endedByContext(ctx context.Context, err error) bool {
	if errors.Is(err, context.DeadlineExceeded) {
		<-ctx.Done()
	}
	return ctx.Err() != nil
}

// run sends the calls. With load set, the first carries the script's text.
func (q *nodeQueue) run(ctx context.Context, b *batch, calls []*call, load bool) []rueidis.RedisResult {
	b.commands = b.commands[:0]
	for i, c := range calls {
		var clock int64
		if q.store.clock != nil {
			clock = q.store.clock().UnixMicro()
		}
		keys, args := c.keys, append(make([]string, 0, 3), rueidis.BinaryString(c.ops), rueidis.BinaryString(c.params))
		if c.marker != nil {
			keys, args = append(keys, c.marker.key), append(args, c.marker.arg())
		}
		appendNumbers(c.ops[:0], int64(c.earliest), int64(c.latest), clock, int64(len(keys)))
		keys = append(keys, c.ledgers...)
		c.keys = keys[:len(c.keys)] // keeps the room for next time
		var command rueidis.Completed
		if load && i == 0 {
			command = q.client.B().Eval().Script(script).Numkeys(int64(len(keys))).Key(keys...).Arg(args...).Build()
		} else {
			command = q.client.B().Evalsha().Sha1(scriptSHA).Numkeys(int64(len(keys))).Key(keys...).Arg(args...).Build()
		}
		b.commands = append(b.commands, command)
	}
	if b.own != nil {
		return []rueidis.RedisResult{b.own.Do(ctx, b.commands[0])}
	}
	if len(calls) == 1 {
		return []rueidis.RedisResult{q.client.Do(ctx, b.commands[0])}
	}
	return q.client.DoMulti(ctx, b.commands...)
}

// deliver hands each of a call's requests its part of the reply.
func (q *nodeQueue) deliver(c *call, reply string, sentAt algo.Micros) {
	clock, rest := section(" "+reply[:8]).time(0), reply[8:]
	q.NoteClock(clock, sentAt)
	q.NoteSuccess(sentAt)
	q.markers.put(c.marker)
	groups := c.reset(false) // before any request is finished, since c's keys lie in their buffers
	if rest == "" {
		finishAll(groups, clock, nil)
		return
	}
	for _, g := range groups {
		var answers, last string
		for r, ahead := g.first, 0; r != nil; ahead++ {
			if last == "" || !coversGroup(last) {
				from := rest
				for range r.ops {
					last, rest = cutAnswer(rest)
				}
				answers = from[:len(from)-len(rest)]
			}
			r.ahead, r.behind = ahead, g.length-1-ahead
			if last == "" {
				r = r.finish("", 0, errBadReply)
			} else {
				r = r.finish(answers, clock, nil)
			}
		}
	}
}

func (q *nodeQueue) deliverError(c *call, cause error) {
	redisErr, replied := rueidis.IsRedisErr(cause)
	netErr, isNetErr := errors.AsType[*net.OpError](cause)
	unsent := isNetErr && netErr.Op == "dial"
	err := cause
	if replied || unsent {
		q.markers.put(c.marker)
	} else {
		err = q.lost(c, cause)
	}
	groups := c.reset(true)
	if replied && redisErr.IsTryAgain() { // the slot is on the move, with only some of these keys
		time.AfterFunc(2*time.Millisecond, func() { finishAll(groups, 0, nil) })
		return
	}
	if len(groups) > 0 {
		q.probeLike(groups[0].first)
	}
	// A script that failed part way may have written. Redis's other errors come before it starts.
	midway := replied && strings.Contains(cause.Error(), "user_script")
	if replied && !midway || unsent {
		err = remote.NotApplied(cause)
	}
	q.MarkDown(cause)
	finishAll(groups, 0, err)
}
