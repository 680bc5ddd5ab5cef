package redisstore

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/algo"
)

const (
	workers      = 2       // so that one batch gathers while Redis runs another
	maxDecisions = 128     // in one batch
	queueLength  = 1 << 15 // past it, decisions fail at once

	callTimeout    = 500 * time.Millisecond // at least; it only frees a worker, since callers keep their own time
	directWithin   = 100 * time.Millisecond // the longest that a caller may be deaf to cancellation
	probeWhileDown = 50 * time.Millisecond
	probeWhileIdle = time.Second
)

var (
	errQueueFull = notApplied(errors.New("redisstore: too many decisions are waiting for Redis"))
	errExpired   = notApplied(context.DeadlineExceeded)
	errSilent    = errors.New("redisstore: no reply within the store timeout")
)

// A lane carries decisions to one primary. Callers queue and wait on their own
// context, while workers send what has gathered. With a lane
// for each primary, one that hangs does not hold up the others.
type lane struct {
	store   *Store
	client  rueidis.Client
	cluster bool
	queue   chan *request

	lone   atomic.Bool // whether the last batch had one decision, on a client that Dial set up
	direct struct {
		sync.Mutex
		batch
	}

	down     atomic.Pointer[error] // set while decisions fail without being tried
	wentDown chan struct{}
	heard    atomic.Int64           // when the last good reply came, on the local clock
	offset   atomic.Int64           // Redis's clock less the local one, or a little under
	probeAt  atomic.Pointer[digest] // a key's digest that leads to this primary
	quietTil atomic.Int64           // no outage is logged before this local time
	logged   atomic.Bool            // whether the present outage was
}

func (s *Store) newLane(client rueidis.Client) *lane {
	l := &lane{store: s, client: client, cluster: client.Mode() == rueidis.ClientModeCluster, queue: make(chan *request, queueLength), wentDown: make(chan struct{}, 1)}
	l.offset.Store(started.UnixMicro())
	l.probeAt.Store(new(digestOf("")))
	for range workers {
		s.goroutines.Go(l.work)
	}
	s.goroutines.Go(l.watch)
	return l
}

// do queues r and waits for its answers. After an error, r must not be reused.
func (l *lane) do(ctx context.Context, r *request) error {
	if err := l.down.Load(); err != nil {
		return *err
	}
	if err := ctx.Err(); err != nil {
		return notApplied(err)
	}
	if r.phase.Store(queued); l.lone.Load() && r.deadline-r.begun <= algo.Span(directWithin) && l.direct.TryLock() {
		l.sendDirectly(ctx, r)
		l.direct.Unlock()
	} else {
		select {
		case l.queue <- r:
		default:
			return errQueueFull
		}
	}
	ended := ctx.Done()
	if ended == nil {
		ended = l.store.ctx.Done()
	}
	select {
	case <-r.done:
		return r.err
	case <-ended:
	}
	select {
	case <-r.done: // a reply that came in time counts, however late this goroutine runs
		return r.err
	default:
	}
	err := ctx.Err()
	if err == nil {
		err = ErrClosed
	} else if errors.Is(context.Cause(ctx), weir.ErrStoreUnavailable) && algo.Micros(l.heard.Load()) < (r.begun+r.deadline)/2 {
		l.fail(errSilent, r.digest)
	}
	if r.phase.CompareAndSwap(queued, abandoned) {
		return notApplied(err)
	}
	return err
}

// sendDirectly spares a lone caller the two hand-offs to and from a worker, which would add a
// half to its round trip. The client then heeds ctx's deadline, but not its being cancelled.
func (l *lane) sendDirectly(ctx context.Context, r *request) {
	r.phase.Store(sent)
	l.add(&l.direct.batch, r)
	l.direct.impatient = true
	_ = l.send(ctx, &l.direct.batch) // r has the error
}

func (l *lane) work() {
	var b batch
	for {
		select {
		case r := <-l.queue:
			l.gather(&b, r)
			sent := b.decisions
			err := l.sendPatiently(&b)
			if l.lone.Store(sent == 1 && l.store.owned && !l.cluster); err == nil && sent > 1 {
				// The callers just woken are likely to be back, and make the next batch fuller.
				runtime.Gosched()
			}
		case <-l.store.ctx.Done():
			return
		}
	}
}

// gather fills b with r and what else is waiting. It never waits for more, so a lone caller pays one round trip.
func (l *lane) gather(b *batch, r *request) {
	now := localNow()
	for ops := 0; ; {
		switch down := l.down.Load(); {
		case !r.phase.CompareAndSwap(queued, sent):
		case down != nil:
			r.finish("", 0, *down)
		case r.deadline <= now:
			r.finish("", 0, errExpired)
		default:
			l.add(b, r)
			ops += len(r.ops)
		}
		if b.decisions == maxDecisions || ops >= maxOps/2 {
			return
		}
		select {
		case r = <-l.queue:
		default:
			return
		}
	}
}

func (l *lane) add(b *batch, r *request) {
	offset := algo.Micros(l.offset.Load())
	if l.store.clock != nil {
		offset = algo.Horizon
	}
	b.callFor(r.slot).add(r, offset)
	b.decisions++
	b.timeout = max(b.timeout, (r.deadline - r.begun).Duration())
}

// hear records a good reply to a call that was sent at the given local time.
func (l *lane) hear(clock, sent algo.Micros) {
	now := localNow()
	l.heard.Store(int64(now))
	// The true offset lies between these two. Keep the best lower bound, unless the clock has stepped back.
	if least, most, known := clock-now, clock-sent, algo.Micros(l.offset.Load()); least > known || most < known {
		l.offset.Store(int64(least))
	}
	if l.down.Load() != nil && l.down.Swap(nil) != nil && l.logged.Swap(false) {
		l.store.log.Info("Redis is back; limits are shared again")
	}
}

// fail holds the primary to be down until it gives a good reply.
func (l *lane) fail(cause error, at digest) {
	if l.down.Load() != nil || !l.down.CompareAndSwap(nil, new(notApplied(cause))) {
		return
	}
	l.probeAt.Store(&at)
	select {
	case l.wentDown <- struct{}{}:
	default:
	}
	// A server that keeps coming and going is logged every few seconds, not each time.
	if now := localNow(); int64(now) >= l.quietTil.Load() {
		l.quietTil.Store(int64(now + algo.Span(5*time.Second)))
		l.logged.Store(true)
		l.store.log.Warn("Redis is unavailable; each limit follows its on_store_error", "error", cause)
	}
}

// watch probes the primary: often while it is down, and now and then while no decision does.
func (l *lane) watch() {
	for {
		wait := probeWhileIdle
		if l.down.Load() != nil {
			wait = probeWhileDown
		}
		select {
		case <-l.store.ctx.Done():
			return
		case <-l.wentDown:
		case <-time.After(wait):
		}
		if l.down.Load() != nil || localNow()-algo.Micros(l.heard.Load()) >= algo.Span(probeWhileIdle) {
			_ = l.probe() // it marks the lane up or down
		}
	}
}

// probe runs the script with no ops. Redis refuses that too if it cannot take writes.
func (l *lane) probe() error {
	var b batch
	c := b.callFor(0)
	c.start()
	c.keys = []string{string(appendKey(nil, l.store.prefix, l.probeAt.Load(), stateKey, ""))}
	return l.sendPatiently(&b)
}
