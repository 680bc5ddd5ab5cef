package history

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/internal/history/own"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/policy"
)

// A Range is the part of the history to read.
type Range struct {
	Rules []policy.Rule
	// Span is [time.Hour] or [Day]. The one that Since falls in is the first to be read.
	Span  time.Duration
	Since time.Time
	// Until, if set, is the start of the first hour or day that is not read.
	Until time.Time
}

// From returns the start of the first hour or day in r that a rule still keeps.
func (r Range) From(rule policy.Rule, now time.Time) time.Time {
	keep := rule.History
	if r.Span == time.Hour {
		keep = min(keep, HoursKeptFor)
	}
	return slices.MaxFunc([]time.Time{r.Since, now.Add(-keep)}, time.Time.Compare).UTC().Truncate(r.Span)
}

// An Entry is a caller's use of a rule, in all or in the hour or day from Start.
type Entry struct {
	Rule  string
	Start time.Time
	Row
}

// A Report is what was read. In its entries, Used is 0 once the budget is whole again.
type Report struct {
	Entries []Entry
	// More is how many callers were ranked below the last.
	More int
	// LeftOut has, by rule, the use that no caller's row has.
	LeftOut map[string]Use
	// MayLack says that some callers in the range were left out, even if LeftOut was not read.
	MayLack bool
	// Lost is how many records the store has lost or damaged.
	Lost int
}

// A reading is the rows of a Range.
type reading struct {
	Report
	now    time.Time
	sheets map[string]map[time.Time][]*sheet // by rule and start
}

// read loads some lanes of a range. It starts again if a fold takes the records away meanwhile.
func (h *History) read(ctx context.Context, r Range, wanted uint64) (*reading, error) {
	out := &reading{now: h.Now(), sheets: map[string]map[time.Time][]*sheet{}}
	out.LeftOut = map[string]Use{}
	from, folded := map[string]time.Time{}, map[time.Duration]kind{time.Hour: kindHour, Day: kindDay}[r.Span]
	for _, rule := range r.Rules {
		from[rule.Name], out.sheets[rule.Name] = r.From(rule, out.now), map[time.Time][]*sheet{}
	}
	list := func() ([]segment, error) {
		all, _, err := h.directory.list(ctx)
		return matching(all, func(s segment) bool {
			first, ok := from[s.Rule]
			return ok && (s.Kind == kindDraft || s.Kind == folded) && !s.Start.Before(first) &&
				(r.Until.IsZero() || s.Start.Before(r.Until))
		}), err
	}
	segments, err := list()
	for tries := 0; err == nil; tries++ {
		var sheets []*sheet
		if sheets, out.Lost, err = h.load(ctx, segments, wanted); err != nil {
			break
		}
		read := segments
		if out.Lost > 0 {
			segments, err = list()
		}
		if out.Lost > 0 && (err != nil || !allListed(read, segments)) {
			if tries == 10 {
				err = errors.New("the history is being compacted; ask again")
			}
			continue
		}
		for i, s := range read {
			out.MayLack = out.MayLack || s.Capped
			start := s.Start.UTC().Truncate(r.Span)
			out.sheets[s.Rule][start] = append(out.sheets[s.Rule][start], sheets[i])
		}
		return out, nil
	}
	return nil, err
}

func allListed(some, all []segment) bool {
	return len(some) == len(matching(some, func(s segment) bool {
		return slices.ContainsFunc(all, func(other segment) bool { return other.Name == s.Name })
	}))
}

// expire sets Used to 0 if the budget is whole again.
func (rd *reading) expire(r *Row) {
	if rd.now.UnixMilli() >= r.SeenMS+r.WholeInSec*1000 {
		r.Used = 0
	}
}

// overTime returns the entries of some callers in each hour or day: in the callers' order, and oldest first.
func (rd *reading) overTime(callers []Entry) []Entry {
	type name struct {
		rule string
		id   ID
	}
	places, wanted := map[name]int{}, uint64(0)
	for i, c := range callers {
		places[name{c.Rule, c.ID}] = i
		wanted |= 1 << laneOf(c.ID)
	}
	each := make([][]Entry, len(callers))
	var set rowSet
	for rule, byStart := range rd.sheets {
		for _, start := range slices.SortedFunc(maps.Keys(byStart), time.Time.Compare) {
			for lane := range lanes {
				if wanted>>lane&1 == 0 {
					continue
				}
				sumLane(&set, byStart[start], lane)
				for _, r := range set.rows {
					if i, ok := places[name{rule, r.ID}]; ok && !r.isLeftOut() {
						rd.expire(&r)
						each[i] = append(each[i], Entry{rule, start, r})
					}
				}
			}
		}
	}
	return slices.Concat(each...)
}

func acquire(ctx context.Context, semaphore chan struct{}) error {
	select {
	case semaphore <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Series returns one caller's use of a range's one rule, in each hour or day.
func (h *History) Series(ctx context.Context, r Range, id ID) (Report, error) {
	if err := acquire(ctx, h.series); err != nil {
		return Report{}, err
	}
	defer func() { <-h.series }()
	rd, err := h.read(ctx, r, 1<<laneOf(id))
	if err != nil {
		return Report{}, err
	}
	rd.Entries = rd.overTime([]Entry{{Rule: r.Rules[0].Name, Row: Row{ID: id}}})
	return rd.Report, nil
}

// Top returns the n highest callers in a range: an entry for each or, with overTime, for each of their hours or days.
func (h *History) Top(ctx context.Context, r Range, order Order, n int, overTime bool) (Report, error) {
	if err := acquire(ctx, h.listings); err != nil {
		return Report{}, err
	}
	defer func() { <-h.listings }()
	rd, err := h.read(ctx, r, allLanes)
	if err != nil {
		return Report{}, err
	}
	var set rowSet
	best := ranking{order: order, size: n}
	for rule, byStart := range rd.sheets {
		sheets := slices.Concat(slices.Collect(maps.Values(byStart))...)
		var leftOut Use
		for lane := range lanes {
			sumLane(&set, sheets, lane)
			for i := range set.rows {
				if row := &set.rows[i]; row.isLeftOut() {
					leftOut.add(row.Use)
				} else {
					rd.expire(row)
					best.offer(rule, row)
				}
			}
		}
		if leftOut != (Use{}) {
			rd.LeftOut[rule] = leftOut
		}
	}
	rd.Entries = best.entries()
	rd.More = best.offered - len(rd.Entries)
	if overTime {
		rd.Entries = rd.overTime(rd.Entries)
	}
	return rd.Report, nil
}

// Own is the [own.Reader] that shows a client its history.
func (h *History) Own(ctx context.Context, rule policy.Rule, key string, span time.Duration) ([]own.Point, error) {
	if rule.History == 0 {
		return nil, nil
	}
	report, err := h.Series(ctx, Range{Rules: []policy.Rule{rule}, Span: span}, override.IDOf(key))
	points := make([]own.Point, len(report.Entries))
	for i, e := range report.Entries {
		points[i] = own.Point{Start: e.Start, Admitted: e.Admitted, Refused: e.Refused, Cost: e.Cost}
	}
	return points, err
}
