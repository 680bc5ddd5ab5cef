package weir

import (
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/algo"
)

// The system clock is the wall time at start plus the monotonic time since,
// which never runs backwards and takes one reading instead of two.
var (
	started     = time.Now()
	startedUnix atomic.Int64 // nanoseconds
	nextCatchUp atomic.Int64 // nanoseconds since started
	offWall     atomic.Bool  // the wall clock has been set to another time since
)

func init() { startedUnix.Store(started.UnixNano()) }

func systemNow() algo.Micros {
	elapsed := int64(time.Since(started))
	if elapsed >= nextCatchUp.Load() {
		catchUp(elapsed)
	}
	return algo.Micros(uint64(startedUnix.Load()+elapsed) / 1e3)
}

// catchUp follows a wall clock that has got ahead, as it does while a machine
// sleeps, so that windows still end when the calendar says.
func catchUp(elapsed int64) {
	nextCatchUp.Store(elapsed + int64(time.Second))
	now := time.Now()
	unix := now.UnixNano() - int64(now.Sub(started))
	if unix > startedUnix.Load()+int64(100*time.Millisecond) {
		startedUnix.Store(unix)
	}
	offWall.Store(time.Duration(unix-startedUnix.Load()).Abs() > time.Millisecond)
}

// steadyClock holds a user's clock at the latest time that it has shown.
type steadyClock struct {
	read   func() time.Time
	latest atomic.Int64
}

// now reads c, or the system clock if c is nil.
func (c *steadyClock) now() algo.Micros {
	if c == nil {
		return systemNow()
	}
	now := min(c.read().UnixMicro(), int64(algo.Horizon)-1)
	for {
		latest := c.latest.Load()
		if now <= latest || c.latest.CompareAndSwap(latest, now) {
			return algo.Micros(max(now, latest))
		}
	}
}
