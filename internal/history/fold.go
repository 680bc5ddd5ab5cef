package history

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/weir/weir/store"
)

const (
	// One node folds at a time. Its turn ends well before its lock does.
	foldTimeout = 30 * time.Second
	lockTTL     = 45 * time.Second
	// wholeBelow is the size under which an hour or a day is one record.
	wholeBelow = 32 << 10
)

// Fold adds finished drafts to their hour and day, and deletes what has expired, unless another node is at it.
func (h *History) Fold(ctx context.Context) error {
	h.folding.Lock()
	defer h.folding.Unlock()
	ctx, cancel := context.WithTimeout(ctx, foldTimeout)
	defer cancel()
	if _, due, waste, err := h.chores(ctx); err != nil || len(due)+len(waste) == 0 {
		return err
	}
	lock := []store.RecordOp{{Verb: store.CreateRecord, Collection: rowsCollection, Key: "lock", TTL: lockTTL}}
	if h.Shared {
		if err := h.Store.ApplyRecords(ctx, lock); err != nil || lock[0].Found {
			return err
		}
	}
	for {
		all, due, waste, err := h.chores(ctx)
		switch {
		case err != nil:
		case len(waste) > 0:
			err = h.discard(ctx, waste)
		case len(due) > 0:
			err = h.fold(ctx, all, matching(due, func(s segment) bool {
				return s.Rule == due[0].Rule && s.Start.Equal(due[0].Start)
			}))
		case h.Shared:
			lock[0].Verb = store.DeleteRecord
			return h.Store.ApplyRecords(ctx, lock)
		default:
			return nil
		}
		if err != nil {
			return err // the lock stays, since a change in doubt may yet be applied
		}
	}
}

// chores returns all segments, the drafts that are due to be folded, and the segments to delete.
func (h *History) chores(ctx context.Context) (all, due, waste []segment, err error) {
	all, now, err := h.directory.list(ctx)
	due = matching(all, func(s segment) bool {
		return s.Kind == kindDraft && (s.Finished || now.Sub(s.Flushed) > abandonedAfter)
	})
	waste = matching(all, func(s segment) bool {
		return s.Kind == kindGarbage || s.Kind != kindDraft && !h.Now().Before(s.expires())
	})
	return all, due, waste, err
}

func (h *History) discard(ctx context.Context, waste []segment) error {
	for _, s := range waste {
		if !s.Whole {
			s.Lanes = allLanes // a node may have died before it could list a lane
		}
		err := eachLane(ctx, s.Lanes, func(lane int) error {
			_, err := h.apply(ctx, store.DeleteRecord, &s, lane, nil)
			return err
		})
		if err != nil {
			return err
		}
		if err := h.put(ctx, segment{Name: s.Name, Kind: kindDeleted}); err != nil {
			return err
		}
	}
	return nil
}

// fold replaces some drafts of one rule and hour, and that hour and its day, by a new hour and day.
func (h *History) fold(ctx context.Context, all, drafts []segment) error {
	fresh, err := h.loadToRewrite(ctx, drafts)
	if err != nil {
		return err
	}
	latest := slices.MaxFunc(drafts, func(a, b segment) int { return a.Flushed.Compare(b.Flushed) })
	changes := asGarbage(drafts...)
	for _, into := range []struct {
		kind          kind
		span          time.Duration
		pool, largest int64
	}{
		{kindHour, time.Hour, h.sixteenths(2), h.sixteenths(1)},
		{kindDay, Day, h.sixteenths(7), h.sixteenths(2)},
	} {
		next := segment{Kind: into.kind, Rule: latest.Rule, Start: latest.Start.Truncate(into.span), KeepSec: latest.KeepSec}
		isOld := func(s segment) bool { return s.Kind == next.Kind && s.Rule == next.Rule && s.Start.Equal(next.Start) }
		old := matching(all, isOld)
		sheets, err := h.loadToRewrite(ctx, old)
		if err != nil {
			return err
		}
		sum := merged(append(sheets, fresh...))
		h.noteLeftOut(next.Rule, sum.fit(into.largest))
		need, _ := sum.demands()
		share, err := h.makeRoom(ctx, into.pool, matching(all, func(s segment) bool { return s.Kind == next.Kind && !isOld(s) }), need)
		if err != nil {
			return err
		}
		if err := h.write(ctx, &next, sum, share); err != nil {
			return err
		}
		changes = append(append(changes, next), asGarbage(old...)...)
	}
	return h.put(ctx, changes...)
}

// makeRoom trims segments to their shares of a pool, and returns that of one more.
func (h *History) makeRoom(ctx context.Context, pool int64, segments []segment, more demand) (int64, error) {
	shares := shareOut(pool, segments, more)
	for i, old := range segments {
		if old.Bytes <= max(shares[i], int64(longestLeftOut)) {
			continue
		}
		sheets, err := h.loadToRewrite(ctx, segments[i:i+1])
		if err != nil {
			return 0, err
		}
		// Unprotected rows are trimmed further than they must be, so that this is not due at every fold.
		spare := max(shares[i]-old.Demand.Protected-int64(longestLeftOut), 0) / 8
		trimmed := old
		if err := h.write(ctx, &trimmed, sheets[0], shares[i]-spare); err != nil {
			return 0, err
		}
		if err := h.put(ctx, append(asGarbage(old), trimmed)...); err != nil {
			return 0, err
		}
		if err := h.discard(ctx, segments[i:i+1]); err != nil {
			return 0, err
		}
	}
	return shares[len(segments)], nil
}

func (h *History) loadToRewrite(ctx context.Context, segments []segment) ([]*sheet, error) {
	sheets, lost, err := h.load(ctx, segments, allLanes)
	if err == nil && lost > 0 {
		h.Log.Error("the store has lost or damaged a part of the history",
			"rule", segments[0].Rule, "start", segments[0].Start, "records", lost)
	}
	return sheets, err
}

// write stores rows, cut to a size, under a new name. Until s is put, they are listed as garbage.
func (h *History) write(ctx context.Context, s *segment, rows *sheet, size int64) error {
	h.noteLeftOut(s.Rule, rows.fit(size))
	s.Name, s.Bytes, s.Capped = rand.Text(), rows.size(), rows.hasLeftOut()
	s.Demand, _ = rows.demands()
	if s.Whole = s.Bytes < wholeBelow; s.Whole {
		rows = &sheet{slices.Concat(rows[:]...)}
	}
	s.Lanes = lanesOf(rows)
	if err := h.put(ctx, asGarbage(*s)...); err != nil {
		return err
	}
	return eachLane(ctx, s.Lanes, func(lane int) error { return h.putRows(ctx, s, lane, rows[lane]) })
}

func asGarbage(segments ...segment) []segment {
	garbage := slices.Clone(segments)
	for i := range garbage {
		garbage[i].Kind = kindGarbage
	}
	return garbage
}
