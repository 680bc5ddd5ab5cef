// Package storewait bounds the wait for a remote store.
//
// A timeout that the user has set is a hard bound. The default one is there only to find a store that
// has failed, so it follows the store's distance, and leaves out delays of this process's own making.
package storewait

import (
	"cmp"
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/weir/weir/store"
)

// The bounds of the default timeout.
const (
	Shortest = 50 * time.Millisecond
	Longest  = time.Second
)

const (
	steps      = 5                    // how often in a timeout a wait checks that this process is running
	spareSteps = 20                   // the most that it repeats because the process was not
	timerSlack = 2 * time.Millisecond // a timer that is later than this was held up
)

// ForRoundTrip returns the default timeout at a round trip, which is 0 if none has been measured.
func ForRoundTrip(roundTrip time.Duration) time.Duration {
	if roundTrip == 0 {
		return Longest
	}
	return min(max(4*roundTrip, Shortest), Longest)
}

// Default returns a store's default timeout at present. s is nil for a store that does not measure.
func Default(s store.Measured) time.Duration {
	if s == nil {
		return Shortest
	}
	return ForRoundTrip(s.RoundTrip())
}

// Start returns the context for a call to s, which may be nil. It ends with the cause
// [store.ErrUnavailable] after the timeout or, if that is 0, after the default one.
func Start(parent context.Context, s store.Measured, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout > 0 || s == nil {
		return context.WithTimeoutCause(parent, cmp.Or(timeout, Shortest), store.ErrUnavailable)
	}
	w := &wait{store: s, began: time.Now(), timeout: Default(s), spare: spareSteps}
	w.Context, w.cancel = context.WithCancelCause(parent)
	w.end.Store(int64(w.timeout))
	w.due = w.timeout / steps
	first := time.AfterFunc(w.due, w.run) // most calls are over by then
	return w, func() {
		first.Stop()
		w.cancel(nil)
	}
}

// IsDefault reports whether ctx is under the default timeout, so that its deadline may move later.
func IsDefault(ctx context.Context) bool { return ctx.Value(waitKey{}) != nil }

type waitKey struct{}

// A wait is a context under the default timeout. Its times count from began.
type wait struct {
	context.Context
	cancel context.CancelCauseFunc
	store  store.Measured
	began  time.Time
	end    atomic.Int64

	timeout  time.Duration
	due      time.Duration // when the present step ends
	spare    int
	absorbed time.Duration // a first hold-up that has not moved the end
}

// Deadline returns the earliest time at which the wait may time out.
func (w *wait) Deadline() (time.Time, bool) {
	end := w.began.Add(time.Duration(w.end.Load()))
	if parents, ok := w.Context.Deadline(); ok && parents.Before(end) {
		return parents, true
	}
	return end, true
}

func (w *wait) Err() error {
	err := w.Context.Err()
	if err != nil && context.Cause(w.Context) == store.ErrUnavailable { //nolint:errorlint // run's own value
		return context.DeadlineExceeded
	}
	return err
}

func (w *wait) Value(key any) any {
	if key == (waitKey{}) {
		return w
	}
	return w.Context.Value(key)
}

// run ends the wait when its time is up. It starts at the end of the first step.
func (w *wait) run() {
	for {
		if w.store.Err() == nil {
			w.extend()
		}
		now, end := time.Since(w.began), time.Duration(w.end.Load())
		if now >= end {
			w.cancel(store.ErrUnavailable)
			return
		}
		w.due = min(now+w.timeout/steps, end)
		select {
		case <-w.Done():
			return
		case <-time.After(w.due - now):
		}
	}
}

// extend moves the end of the wait by what the last step has shown not to be the store's fault.
func (w *wait) extend() {
	runtime.Gosched() // a timer jumps the queue of goroutines, and the one that reads a reply does not
	now, end := time.Since(w.began), time.Duration(w.end.Load())
	if late := now - w.due; late > timerSlack {
		end = w.afterHoldUp(late, now, end)
	}
	if timeout := Default(w.store); timeout > w.timeout {
		end += timeout - w.timeout
		w.timeout = timeout
	}
	if w.store.Busy() { // the call is behind others from this process
		end = max(end, min(now+w.timeout/2, Longest))
	}
	w.end.Store(int64(end))
}

// afterHoldUp returns the end of the wait, given that the process has just been held up for late.
// The timeout has room for one short hold-up, such as a garbage collection. Another shows
// a busy machine, on which the store may not have run either, and then all are made up for.
func (w *wait) afterHoldUp(late, now, end time.Duration) time.Duration {
	if w.spare == spareSteps && late < w.timeout/2 {
		w.spare, w.absorbed = w.spare-1, late
		return max(end, now+min(late, w.timeout/steps)) // time to read a reply that has come meanwhile
	}
	end, w.absorbed = end+late+w.absorbed, 0
	if w.spare > 0 { // a reply may be waiting to be read
		w.spare--
		end = max(end, now+timerSlack)
		if late > Shortest/steps { // the process may not have run at all in this step
			end += w.timeout / steps
		}
	}
	return end
}
