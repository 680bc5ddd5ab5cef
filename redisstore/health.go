package redisstore

import (
	"time"

	"github.com/weir/weir/internal/algo"
)

const (
	probeWhileDown = 50 * time.Millisecond
	probeWhileIdle = time.Second
)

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
