package store

import (
	"slices"
	"time"

	"github.com/weir/weir/internal/algo"
)

// State is all that is kept for one Name and Key, under every algorithm. A store treats it as opaque:
// it decodes it with [State.UnmarshalBinary], runs [Step] on it, and encodes it again.
// The zero State is that of a key that has used nothing. Do not step a copy of a State.
type State struct {
	changed   bool
	changedAt algo.Micros

	bucket      algo.Bucket
	bucketLimit algo.Limit // that it was written under
	windows     []window
	ledger      algo.Ledger
	marks       algo.Marks
	marksUntil  algo.Micros
}

// A window is a key's count under one way of cutting time into windows.
type window struct {
	algo.Window
	grid grid
}

// A grid is what limits have in common if they share a window.
type grid struct {
	algorithm Algorithm
	firstDay  uint8
	period    algo.Micros
	zone      string
}

func gridOf(l *Limit) grid { return grid{l.Algorithm, l.FirstDay, algo.Span(l.Period), l.Zone} }

// Changed reports whether a Step has changed s since it was decoded.
func (s *State) Changed() bool { return s.changed }

// Expires returns the time from which s equals the zero State, and may be dropped. It may have passed.
func (s *State) Expires() time.Time { return time.UnixMicro(int64(max(s.countsUntil(), s.marksUntil))) }

func (s *State) countsUntil() algo.Micros {
	until := max(s.bucket.Until, s.ledger.Until())
	for _, w := range s.windows {
		until = max(until, w.Until)
	}
	return until
}

// load gives a step the part of s that the limit l counts in.
func (s *State) load(step *algo.Step, l *Limit) {
	if s.marksUntil > step.Now {
		step.Marks = s.marks
	}
	switch step.Limit.Kind.Shape() {
	case algo.BucketShape:
		if s.bucket.Until > step.Now {
			step.Bucket, step.Under = s.bucket, &s.bucketLimit
		}
	case algo.LedgerShape:
		step.Ledger, step.Under = s.ledger, step.Limit
	case algo.WindowShape:
		for _, w := range s.windows {
			switch {
			case w.Until <= step.Now:
			case w.grid == gridOf(l):
				step.Window, step.Under = w.Window, step.Limit
			default:
				other := algo.OtherWindow{Window: w.Window, Period: w.grid.period}
				other.Slides = w.grid.algorithm == SlidingWindow
				step.OtherWindows = append(step.OtherWindows, other)
			}
		}
	}
}

// save takes over what a step has changed, and drops what has expired. wasUntil is when the loaded count ended.
func (s *State) save(step *algo.Step, l *Limit, change algo.Change, wasUntil algo.Micros) {
	now := step.Now
	switch shape := step.Limit.Kind.Shape(); {
	case change.Reset:
		wasUntil = s.countsUntil()
		s.bucket, s.windows, s.ledger = algo.Bucket{}, nil, algo.Ledger{}
	case !change.State:
	case shape == algo.BucketShape:
		s.bucket, s.bucketLimit = step.Bucket, *step.Under
	case shape == algo.LedgerShape:
		s.ledger = step.Ledger
	default:
		s.windows = slices.DeleteFunc(s.windows, func(w window) bool { return w.grid == gridOf(l) })
		s.windows = append(s.windows, window{step.Window, gridOf(l)})
	}
	// Marks outlive the counts, so that they cover every receipt that is still good.
	s.marks = step.Marks
	if s.marks == (algo.Marks{}) {
		s.marksUntil = 0
	} else {
		s.marksUntil = max(s.marksUntil, s.marks.Paused, wasUntil, s.countsUntil())
	}
	s.changed, s.changedAt = true, now
	s.windows = slices.DeleteFunc(s.windows, func(w window) bool { return w.Until <= now })
	if s.bucket.Until <= now {
		s.bucket = algo.Bucket{}
	}
	if s.ledger.Until() <= now {
		s.ledger = algo.Ledger{}
	}
}
