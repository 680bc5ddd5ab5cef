// Package roundup gives waits in the units of headers and JSON. It rounds up, since a
// client that is told too little comes back too early.
package roundup

import "time"

// Seconds returns d in whole seconds.
func Seconds(d time.Duration) int64 { return in(time.Second, d) }

// RetrySeconds is Seconds but never 0, which would invite a retry at once.
func RetrySeconds(d time.Duration) int64 { return max(Seconds(d), 1) }

// Millis returns d in whole milliseconds.
func Millis(d time.Duration) int64 { return in(time.Millisecond, d) }

func in(unit, d time.Duration) int64 {
	whole := int64(d / unit)
	if d%unit > 0 {
		whole++
	}
	return whole
}
