package history

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/store"
)

// A node writes to a draft only within draftLease of its last flush, and others fold
// it only after abandonedAfter. The gap is longer than a flush, so that no row is counted twice.
const (
	flushTimeout   = 15 * time.Second
	draftLease     = time.Minute
	abandonedAfter = 90 * time.Second
)

// A draft is what a node has stored of a tally.
type draft struct {
	entry  segment // the zero value before the first flush
	stored sheet
	unsure [lanes]bool // the put of this lane failed, and may or may not have been applied
}

// Flush stores what has been counted so far.
func (h *History) Flush(ctx context.Context) error { return h.flushAll(ctx, false) }

// Finish is the last Flush. Nothing may be counted during it.
func (h *History) Finish(ctx context.Context) error { return h.flushAll(ctx, true) }

func (h *History) flushAll(ctx context.Context, last bool) (err error) {
	h.flushing.Lock()
	defer h.flushing.Unlock()
	h.mu.Lock()
	tallies := slices.Clone(h.tallies)
	h.mu.Unlock()
	for _, t := range tallies {
		h.noteLeftOut(t.rule, int(t.evicted.Swap(0)))
		over := last || h.Now().Sub(t.hour) > time.Hour+flushEvery // by then no request is about to add to it
		if err := h.flush(ctx, t); err != nil {
			return err
		}
		if over {
			h.forget(t)
			// This is tried once: after a lost reply, the draft may have been folded. If it fails, the draft is abandoned.
			if t.entry.Finished = true; t.entry.Name != "" {
				err = errors.Join(err, h.put(ctx, t.entry))
			}
		}
	}
	return err
}

func (h *History) flush(ctx context.Context, t *tally) error {
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	all, now, err := h.directory.list(ctx)
	if err != nil {
		return err
	}
	h.checkLease(t, all, now)
	totals := t.totals()
	if t.entry.Name == "" {
		if totals.size() == 0 {
			return nil
		}
		t.entry = segment{Name: rand.Text(), Kind: kindDraft, Rule: t.rule, Start: t.hour}
	}
	t.entry.Flushed, t.entry.KeepSec = now, t.keep.Load()/int64(time.Second)
	t.entry.Demand, _ = totals.demands()
	room, err := h.claim(ctx, t, all)
	if err != nil {
		return err
	}
	h.noteLeftOut(t.rule, totals.fit(room))
	before := t.entry
	t.entry.Capped = t.entry.Capped || totals.hasLeftOut()
	used := t.entry.Lanes | lanesOf(totals) | lanesOf(&t.stored)
	err = eachLane(ctx, used, func(lane int) error {
		if !t.unsure[lane] && bytes.Equal(totals[lane], t.stored[lane]) {
			return nil
		}
		err := h.putRows(ctx, &t.entry, lane, totals[lane])
		if !errors.Is(err, store.ErrNotApplied) {
			t.stored[lane] = totals[lane]
		}
		t.unsure[lane] = err != nil
		return err
	})
	if err != nil {
		return err
	}
	if t.entry.Lanes, t.entry.Bytes = used, totals.size(); t.entry == before {
		return nil
	}
	err = h.put(ctx, t.entry)
	t.unsure[0] = err != nil // new lanes may be unlisted
	return err
}

// checkLease gives up a draft that another node may be folding, or that the store has lost.
// What it holds is taken out of the tally, and the rest goes to a new draft.
func (h *History) checkLease(t *tally, all []segment, now time.Time) {
	i := slices.IndexFunc(all, func(s segment) bool { return s.Name == t.entry.Name })
	if t.entry.Name == "" || i >= 0 && now.Sub(all[i].Flushed) < draftLease {
		return
	}
	if slices.Contains(t.unsure[:], true) {
		h.Log.Warn("the history may lack a few seconds from the start of the store's outage", "rule", t.rule)
	}
	if i >= 0 {
		for lane := range t.stored {
			if all[i].Lanes>>lane&1 == 0 { // no reader will look for it
				t.stored[lane] = nil
			}
		}
	}
	h.rows.Add(t.subtract(&t.stored))
	t.draft = draft{}
}

// claim renews a draft's lease, and returns how many bytes it may take. A node announces its
// claim before it looks at those of the others, so that nodes which grow at once cannot pass the cap.
func (h *History) claim(ctx context.Context, t *tally, all []segment) (int64, error) {
	isRival := func(s segment) bool { return s.Kind == kindDraft && s.Name != t.entry.Name }
	pool, held := h.sixteenths(4), t.stored.size()
	// The eighth that is not shared out lets a draft grow before the others have made room.
	shares := shareOut(pool*7/8, matching(all, isRival), t.entry.Demand)
	share := shares[len(shares)-1]
	t.entry.Bytes = max(held, share)
	if err := h.put(ctx, t.entry); err != nil || share <= held {
		return share, err
	}
	all, _, err := h.directory.list(ctx)
	for _, s := range matching(all, isRival) {
		pool -= s.Bytes
	}
	return min(share, max(pool, held)), err
}
