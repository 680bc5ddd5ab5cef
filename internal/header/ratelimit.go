// Package header reads and writes the headers that HTTP, gRPC and Envoy share: the
// client's address, bearer tokens, and where a client stands with its limits.
package header

import (
	"math/bits"
	"strconv"
	"sync"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/roundup"
	"github.com/weir/weir/policy"
)

// The rate limit headers, by their index in [Fields].
const (
	Limit = iota
	Remaining
	Reset
	Standing // RateLimit
	Policy   // RateLimit-Policy
	FieldCount
)

// FieldNames are spelled as http.Header spells them.
var FieldNames = [FieldCount]string{
	"X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset", "Ratelimit", "Ratelimit-Policy",
}

// Families is a set of families of rate limit headers.
type Families uint8

// The families.
const (
	XFamily    Families = 1 << iota // from Limit to Reset
	IETFFamily                      // Standing and Policy
)

// Fields holds one answer's header values. Those of a family are all set, or none.
type Fields [FieldCount]string

// A formatter keeps its last answer, and writes only the fields that differ. A flood, and
// every client that is far from its limits, gets the same answer for the rest of the second.
type formatter struct {
	fields Fields
	noIETF bool  // fields lacks that family
	second int64 // in which they were made: a calendar's item changes with the date
	reset  int64
	// tightest is the index in items of the one that X-RateLimit-* shows.
	tightest int
	items    []item
	buffer   []byte
}

// An item is all that the headers say of one rule.
type item struct {
	rule  string
	limit weir.Limit
	numbers
}

type numbers struct{ remaining, window, cost int64 }

// changes says which parts of an answer differ from the last.
type changes struct{ limits, numbers, reset bool }

var formatters = sync.Pool{New: func() any { return new(formatter) }}

// Format sets f for v, but for the omitted families. It leaves f empty if no limit is shown to the client.
func (f *Fields) Format(v *policy.Verdict, omitted Families) {
	tightest := v.Tightest()
	if tightest == nil {
		return
	}
	m := formatters.Get().(*formatter)
	if noIETF := omitted&IETFFamily != 0; noIETF != m.noIETF {
		*m = formatter{noIETF: noIETF}
	}
	m.format(v, tightest, v.Time())
	*f = m.fields
	formatters.Put(m)
	if omitted&XFamily != 0 {
		clear(f[:Standing])
	}
}

// update stores the items of v, and returns what differs from the last answer.
func (m *formatter) update(v *policy.Verdict, tightest *policy.Standing, now time.Time) changes {
	var changed changes
	reset, n := resetTime(tightest, now), 0
	changed.reset, changed.limits = reset != m.reset, now.Unix() != m.second
	m.reset, m.second = reset, now.Unix()
	for i := range v.Limits {
		s := &v.Limits[i]
		if !s.Shown {
			continue
		}
		if n == len(m.items) || m.items[n].rule != s.Rule || m.items[n].limit != s.Limit {
			m.items, changed.limits = append(m.items[:n], item{rule: s.Rule, limit: s.Limit}), true
		}
		if next := (numbers{s.Remaining, windowOf(s, v), s.Cost}); m.items[n].numbers != next {
			m.items[n].numbers, changed.numbers = next, true
		}
		if s == tightest && m.tightest != n {
			m.tightest, changed.limits = n, true
		}
		n++
	}
	if n < len(m.items) {
		m.items, changed.limits = m.items[:n], true
	}
	return changed
}

// format brings m's fields up to date. The new ones are parts of one string.
func (m *formatter) format(v *policy.Verdict, tightest *policy.Standing, now time.Time) {
	changed := m.update(v, tightest, now)
	if changed == (changes{}) {
		return
	}
	var ends [FieldCount]int
	b := m.buffer[:0]
	if changed.limits {
		b = strconv.AppendInt(b, tightest.Limit.Capacity(), 10)
	}
	ends[Limit] = len(b)
	b = strconv.AppendInt(b, tightest.Remaining, 10)
	ends[Remaining] = len(b)
	if changed.reset {
		b = strconv.AppendInt(b, m.reset, 10)
	}
	ends[Reset] = len(b)
	for i := range v.Limits {
		if s := &v.Limits[i]; s.Shown && !m.noIETF {
			b = appendStanding(appendSeparator(b, ends[Reset]), s, windowOf(s, v))
		}
	}
	ends[Standing] = len(b)
	if changed.limits && !m.noIETF {
		for _, item := range m.items {
			b = appendQuota(appendSeparator(b, ends[Standing]), item.rule, item.limit, now)
		}
	}
	ends[Policy] = len(b)

	all, start := string(b), 0
	for i, end := range ends {
		if end > start {
			m.fields[i], start = all[start:end], end
		}
	}
	m.buffer = b
}

// resetTime returns the Unix second by which s is fully restored.
func resetTime(s *policy.Standing, now time.Time) int64 {
	fraction := time.Duration(now.Nanosecond()) + s.ResetAfter%time.Second
	switch s.Limit.Algorithm() {
	case weir.AlgoFixedWindow, weir.AlgoSlidingWindow, weir.AlgoCalendar:
		// The store read its clock a moment before now, so a window's
		// end seems that much later, and must not round up to the next second.
		const lag = 100 * time.Millisecond
		if s.Limit.Period()%time.Second == 0 && s.ResetAfter > 0 {
			fraction -= lag
		}
	}
	return now.Unix() + int64(s.ResetAfter/time.Second) + roundup.Seconds(fraction)
}

// windowOf returns the seconds that RateLimit gives for s.
func windowOf(s *policy.Standing, v *policy.Verdict) int64 {
	switch {
	case v.Allowed || v.Never != nil:
		return roundup.Seconds(s.ResetAfter)
	case s.Refused:
		return roundup.RetrySeconds(s.RetryAfter)
	}
	// No window may be longer than Retry-After.
	return min(roundup.Seconds(s.ResetAfter), roundup.RetrySeconds(v.RetryAfter))
}

// appendStanding appends an item of RateLimit. The drafts name its two numbers
// differently (r and t, then a and w), and each ignores the other's.
func appendStanding(b []byte, s *policy.Standing, window int64) []byte {
	b = append(appendQuoted(b, s.Rule), ";a="...)
	start := len(b)
	b = strconv.AppendInt(b, s.Remaining, 10)
	available := b[start:]
	if s.Limit.Algorithm() == weir.AlgoConcurrent {
		return append(append(b, ";r="...), available...)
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
	window := roundup.Seconds(period)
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

// ShowEachRuleOnce hides all but the tightest key of each rule, since a name may stand only once in a header.
func ShowEachRuleOnce(v *policy.Verdict) {
	for i := range v.Limits {
		s := &v.Limits[i]
		for j := 0; j < i && s.Shown; j++ {
			switch earlier := &v.Limits[j]; {
			case !earlier.Shown || earlier.Rule != s.Rule:
			case s.Refused && (!earlier.Refused || s.RetryAfter > earlier.RetryAfter),
				!s.Refused && !earlier.Refused && s.Remaining < earlier.Remaining:
				earlier.Shown = false
			default:
				s.Shown = false
			}
		}
	}
}
