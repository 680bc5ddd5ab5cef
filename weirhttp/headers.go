package weirhttp

import (
	"math/bits"
	"strconv"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

// The rate limit headers, by their place in [fields].
const (
	fieldLimit = iota
	fieldRemaining
	fieldReset
	fieldStanding // RateLimit
	fieldPolicy   // RateLimit-Policy
	fieldCount
)

// fieldNames are spelled as http.Header spells them.
var fieldNames = [fieldCount]string{"X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset", "Ratelimit", "Ratelimit-Policy"}

// fields holds one answer's header values: all of them, or none.
type fields [fieldCount]string

// A quota is a rule's item in RateLimit-Policy, formatted ahead.
type quota struct {
	limit weir.Limit // zero if the item changes with the date
	item  string
}

func quotasOf(pol *policy.Policy) []quota {
	rules := pol.Rules()
	quotas := make([]quota, len(rules))
	for i, r := range rules {
		switch r.Limit.Algorithm() {
		case weir.AlgoBlocked, weir.AlgoUnlimited, weir.AlgoCalendar:
		default:
			quotas[i] = quota{r.Limit, string(appendQuota(nil, r.Name, r.Limit, time.Time{}))}
		}
	}
	return quotas
}

// format sets f for v, as parts of one string.
func (f *fields) format(quotas []quota, v *policy.Verdict, tightest *policy.Standing) {
	if tightest == nil {
		return
	}
	now := time.Now()
	var ends [fieldCount]int
	b := make([]byte, 0, 256)
	b = strconv.AppendInt(b, tightest.Limit.Capacity(), 10)
	ends[fieldLimit] = len(b)
	b = strconv.AppendInt(b, tightest.Remaining, 10)
	ends[fieldRemaining] = len(b)
	b = strconv.AppendInt(b, resetTime(tightest, now), 10)
	ends[fieldReset] = len(b)
	for i := range v.Limits {
		if s := &v.Limits[i]; s.Shown {
			b = appendStanding(appendSeparator(b, ends[fieldReset]), s, v)
		}
	}
	ends[fieldStanding] = len(b)
	for i := range v.Limits {
		s := &v.Limits[i]
		if !s.Shown {
			continue
		}
		b = appendSeparator(b, ends[fieldStanding])
		if q := &quotas[s.Index]; q.limit == s.Limit {
			b = append(b, q.item...)
		} else {
			b = appendQuota(b, s.Rule, s.Limit, now)
		}
	}
	ends[fieldPolicy] = len(b)

	all, start := string(b), 0
	for i, end := range ends {
		f[i], start = all[start:end], end
	}
}

// resetTime returns the Unix second by which s is whole again.
func resetTime(s *policy.Standing, now time.Time) int64 {
	reset := now.Add(s.ResetAfter)
	switch s.Limit.Algorithm() {
	case weir.AlgoFixedWindow, weir.AlgoSlidingWindow, weir.AlgoCalendar:
		// The store read its clock a moment before now, so a window's
		// end seems that much later, and must not round up to the next second.
		const lag = 100 * time.Millisecond
		if s.Limit.Period()%time.Second == 0 && s.ResetAfter > 0 {
			reset = reset.Add(-lag)
		}
	}
	if reset.Nanosecond() > 0 {
		return reset.Unix() + 1
	}
	return reset.Unix()
}

// appendStanding appends an item of RateLimit. The drafts name its two numbers
// differently (r and t, then a and w), and each ignores the other's.
func appendStanding(b []byte, s *policy.Standing, v *policy.Verdict) []byte {
	b = append(appendQuoted(b, s.Rule), ";a="...)
	start := len(b)
	b = strconv.AppendInt(b, s.Remaining, 10)
	available := b[start:]
	if s.Limit.Algorithm() == weir.AlgoConcurrent {
		return append(append(b, ";r="...), available...)
	}
	window := seconds(s.ResetAfter)
	if !v.Allowed && v.Never == nil { // Retry-After is never less than a window
		window = min(window, retrySeconds(v.RetryAfter))
		if s.Refused {
			window = retrySeconds(s.RetryAfter)
		}
	}
	b = append(b, ";w="...)
	start = len(b)
	b = strconv.AppendInt(b, window, 10)
	digits := b[start:]
	b = append(append(b, ";r="...), available...)
	b = append(append(b, ";t="...), digits...)
	if s.Cost != 1 && s.Cost <= maxFieldInteger {
		b = strconv.AppendInt(append(b, ";c="...), s.Cost, 10)
	}
	return b
}

// maxFieldInteger is the largest integer of a structured field (RFC 9651).
const maxFieldInteger = 999_999_999_999_999

// appendQuota appends an item of RateLimit-Policy. Its window is in whole seconds,
// so any other period is rounded up, with the count at the same rate.
func appendQuota(b []byte, name string, l weir.Limit, now time.Time) []byte {
	b = append(appendQuoted(b, name), ";q="...)
	period := l.Period()
	switch l.Algorithm() {
	case weir.AlgoConcurrent:
		return append(strconv.AppendInt(b, l.Count(), 10), `;qu="concurrent-requests"`...)
	case weir.AlgoCalendar:
		start, end := l.Window(now)
		period = end.Sub(start)
	}
	window := seconds(period)
	hi, lo := bits.Mul64(uint64(l.Count()), uint64(window)*uint64(time.Second))
	count, _ := bits.Div64(hi, lo, uint64(period))
	b = strconv.AppendUint(b, min(count, maxFieldInteger), 10)
	return strconv.AppendInt(append(b, ";w="...), window, 10)
}

// appendSeparator separates the items of a list that begins at start.
func appendSeparator(b []byte, start int) []byte {
	if len(b) == start {
		return b
	}
	return append(b, ", "...)
}

func appendQuoted(b []byte, rule string) []byte {
	return append(append(append(b, '"'), rule...), '"')
}

// seconds rounds d up.
func seconds(d time.Duration) int64 {
	whole := int64(d / time.Second)
	if d%time.Second > 0 {
		whole++
	}
	return whole
}

// retrySeconds is never 0, which would invite a retry at once.
func retrySeconds(d time.Duration) int64 { return max(seconds(d), 1) }
