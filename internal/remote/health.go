package remote

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/algo"
	"github.com/weir/weir/internal/storewait"
	"github.com/weir/weir/internal/throttle"
	"github.com/weir/weir/store"
)

const (
	probeWhileDown = 50 * time.Millisecond
	probeWhileIdle = 450 * time.Millisecond // twice this is within the shortest idle timeout that Redis can have
	probeOverlap   = 250 * time.Millisecond // after which a probe that hangs no longer holds up the next
)

var errSilent = errors.New("no reply within the store timeout")

// A Server is what a [Monitor] watches.
type Server struct {
	Name  string // for the log, such as "Redis"
	Log   *slog.Logger
	Life  *Life
	Store store.Measured // that it belongs to
	// Probe makes a call that fails if a decision would, and tells the monitor how it went.
	Probe func()
	// MayResume, if set, is asked before a server that was down is used again. It may block.
	MayResume func() bool
}

// A Monitor follows a server's health, distance and clock.
type Monitor struct {
	server     Server
	down       atomic.Pointer[error] // set while decisions fail without being tried
	suspect    chan struct{}         // asks for a probe
	roundTrip  roundTrip
	lastReply  atomic.Int64 // when the last good one came, on the local clock
	offset     atomic.Int64 // the server's clock less the local one, or a little under
	outageLogs throttle.Throttle
	logged     atomic.Bool // whether the present outage was logged

	crewStarters []func() // of its queues
}

// NewMonitor returns a monitor that is yet to be started.
func NewMonitor(server Server) *Monitor {
	m := &Monitor{server: server, suspect: make(chan struct{}, 1)}
	m.offset.Store(started.UnixMicro())
	return m
}

// Start starts the probes and the workers of the server's queues, which run until the store is closed.
func (m *Monitor) Start() {
	m.startCrews()
	m.server.Life.Go(m.watch)
}

func (m *Monitor) startCrews() {
	for _, start := range m.crewStarters {
		start()
	}
}

// Err returns why the server is held to be down, or nil.
func (m *Monitor) Err() error {
	if err := m.down.Load(); err != nil {
		return *err
	}
	return nil
}

// ClockAt returns a time that the server's clock has surely reached at a local time.
func (m *Monitor) ClockAt(local algo.Micros) algo.Micros { return local + algo.Micros(m.offset.Load()) }

// NoteClock records a reading of the server's clock, from a call that was sent at the given local time.
func (m *Monitor) NoteClock(clock, sent algo.Micros) {
	now := Now()
	m.lastReply.Store(int64(now))
	// The true offset lies between these two. Keep the best lower bound, unless the clock has stepped back.
	least, most := clock-now, clock-sent
	known := algo.Micros(m.offset.Load())
	if least > known || most < known {
		m.offset.Store(int64(least))
	}
}

// NoteSuccess records a call that was sent at the given local time, and has shown that the server works.
func (m *Monitor) NoteSuccess(sent algo.Micros) {
	now := Now()
	m.lastReply.Store(int64(now))
	if m.down.Load() == nil {
		m.roundTrip.add(sent, now, roundTripWindow)
		return
	}
	m.roundTrip.add(sent, now, 0)
	if now-sent > max(m.Patience(), 4*m.RoundTrip()) {
		return // the next probe tells whether that was a stall, or the server is now further away
	}
	if m.server.MayResume != nil && !m.server.MayResume() {
		return
	}
	wasDown := m.down.Swap(nil) != nil
	if wasDown && m.logged.CompareAndSwap(true, false) {
		m.server.Log.Info(m.server.Name+" answers again", "round_trip", m.RoundTrip().Duration().String())
	}
}

// IsAnswering reports whether the server's last reply is so recent that a call that waits is only behind others.
func (m *Monitor) IsAnswering() bool { return Now()-algo.Micros(m.lastReply.Load()) <= m.Patience()/3 }

// timedOut reports whether ctx was ended by the store timeout, and not by its caller.
func timedOut(ctx context.Context) bool { return errors.Is(context.Cause(ctx), store.ErrUnavailable) }

// heldUp reports whether r has timed out, and this process is late to notice.
func heldUp(ctx context.Context, r *Request) bool {
	return timedOut(ctx) && Now()-deadlineOf(ctx, r.Begun) > algo.Span(2*LastLook)
}

// NoteGivingUp judges the server by a request whose context has ended. A timeout that the user set
// shows a failure only if it is long, and this process was not held up. Otherwise a probe finds out.
func (m *Monitor) NoteGivingUp(ctx context.Context, r *Request) {
	now := Now()
	silent := algo.Micros(m.lastReply.Load()) < (r.Begun+now)/2 // for the second half of the wait
	long := now-r.Begun > 4*m.Patience()
	switch {
	case !silent || !timedOut(ctx):
	case storewait.IsDefault(ctx) || long && !heldUp(ctx, r):
		m.MarkDown(errSilent)
	default:
		m.Suspect()
	}
}

// Suspect has the server probed at once.
func (m *Monitor) Suspect() { Signal(m.suspect) }

// MarkDown holds the server to be down until a call succeeds. It does nothing once the store is closing.
func (m *Monitor) MarkDown(cause error) {
	if m.down.Load() != nil || m.server.Life.Context.Err() != nil || !m.down.CompareAndSwap(nil, new(NotApplied(cause))) {
		return
	}
	m.Suspect()
	// A server that keeps coming and going is logged every few seconds, not each time.
	if m.outageLogs.Allow(5 * time.Second) {
		m.logged.Store(true)
		m.server.Log.Warn(m.server.Name+" is unavailable; each limit follows its on_store_error", "error", cause)
	}
}

// watch probes the server: often while it is down, at once if it is suspect, and now and then while it is idle.
func (m *Monitor) watch() {
	var outage *error
	for {
		suspect := false
		select {
		case <-m.server.Life.Context.Done():
			return
		case <-m.suspect:
			suspect = true
		case <-time.After(probeWhileIdle):
		}
		if suspect || Now()-algo.Micros(m.lastReply.Load()) >= algo.Span(probeWhileIdle) {
			m.awaitProbe(suspect)
		}
		for down := m.down.Load(); down != nil; down = m.down.Load() {
			if down != outage {
				outage = down
				m.startCrews()
			}
			select {
			case <-m.startProbe():
			case <-time.After(probeOverlap):
			}
			if m.down.Load() != nil && !m.server.Life.Sleep(probeWhileDown) {
				return
			}
		}
	}
}

// awaitProbe marks the server down if it answers nothing, not even a probe, within the default timeout.
// While no caller has cause to suspect it, it gets longer, since callers may have set a long timeout.
func (m *Monitor) awaitProbe(suspect bool) {
	if m.down.Load() != nil {
		return
	}
	began, probed := Now(), m.startProbe()
	if !suspect {
		select {
		case <-probed:
			return
		case <-m.suspect:
		case <-time.After(probeWhileIdle):
		}
	}
	ctx, cancel := storewait.Start(m.server.Life.Context, m.server.Store, 0)
	defer cancel()
	select {
	case <-probed:
	case <-ctx.Done():
		if algo.Micros(m.lastReply.Load()) < began {
			m.MarkDown(errSilent)
		}
	}
}

// startProbe returns a channel that is closed when a new probe has marked the server up or down.
func (m *Monitor) startProbe() <-chan struct{} {
	done := make(chan struct{})
	m.server.Life.Go(func() {
		defer close(done)
		m.server.Probe()
	})
	return done
}

// Probe waits for the outcome of a probe.
func (m *Monitor) Probe() error {
	select {
	case <-m.startProbe():
	case <-time.After(CallTimeout):
		m.MarkDown(errSilent)
	}
	return m.Err()
}
