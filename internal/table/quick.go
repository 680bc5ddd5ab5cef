package table

import (
	"github.com/zeebo/xxh3"

	"github.com/weir/weir/internal/algo"
)

// Standing is the answer to a plain request, which was charged if Wait is 0.
type Standing struct {
	Remaining  int64
	Wait, Rest algo.Micros
}

// Try decides a plain request in place, with no Cell. The cost n is from 1 to the
// limit's capacity. If the key has marks or another limit, or memory is short,
// Try changes nothing and reports that it is not done.
func (l *Label) Try(key string, now algo.Micros, n int64) (_ Standing, done bool) {
	l.Tend(now)
	hash := xxh3.HashStringSeed(key, l.seed)
	p := l.table.find(hash)
	if p.Shard == nil {
		p = l.table.place(hash)
	}
	p.mu.Lock()
	st, done := p.try(l, p.Advance(now), n, nil)
	p.mu.Unlock()
	return st, done
}

// TrySlots is Try for a concurrency limit. It sets until to when the slots, known by id, expire.
func (l *Label) TrySlots(p Place, now algo.Micros, n, id int64) (st Standing, until algo.Micros, done bool) {
	l.Tend(now)
	p.mu.Lock()
	if now = p.Advance(now); !p.isMarked() {
		st, done = p.tryLedger(l, now, n, id)
	}
	p.mu.Unlock()
	return st, now + l.Limit.Period, done
}

// Release frees the slots that TrySlots took, if they are still held.
func (p Place) Release(r *algo.Receipt) {
	p.mu.Lock()
	if s := p.ledgers.find(p.hash); s != nil {
		s.rest.Remove(r, r.Amount)
		s.until = s.rest.Until()
	}
	p.mu.Unlock()
}

func (p Place) isMarked() bool { return p.marked && p.marks.find(p.hash) != nil }

func (p Place) tryLedger(l *Label, now algo.Micros, n, id int64) (st Standing, done bool) {
	s := p.ledgers.find(p.hash)
	if s == nil && p.roomy() {
		s = claim(p.Shard, &p.ledgers, p.hash, l)
	}
	if s == nil || !s.tag.is(l) {
		return st, false
	}
	if growth := int64(s.rest.Growth()) * entrySize; growth > 0 && (!p.roomy() || p.table.isLarge(s.tag.spare()+growth)) {
		return st, false
	}
	st.Remaining, st.Wait = s.rest.Try(&l.Limit, now, n, id)
	p.restate(s, l)
	st.Rest = s.until - now
	return st, true
}

// undo is a bucket's or window's slot as it was before a charge.
type undo = slot[algo.Tally]

func (p Place) try(l *Label, now algo.Micros, n int64, was *undo) (st Standing, done bool) {
	if p.isMarked() {
		return st, false
	}
	switch l.Limit.Kind {
	case algo.TokenBucket:
		s := p.buckets.find(p.hash)
		if s == nil && p.roomy() {
			s = claim(p.Shard, &p.buckets, p.hash, l)
		}
		if s == nil || !s.tag.is(l) {
			return st, false
		}
		if was != nil {
			was.until, was.tag = s.until, s.tag
		}
		price := &l.one
		if n != 1 {
			price = new(l.Limit.Price(n))
		}
		b := algo.Bucket{Until: s.until, Rem: s.tag.spare()}
		if st.Wait = b.Wait(price, now); st.Wait == 0 {
			b = b.Pay(&l.Limit, price, now)
			s.until, s.tag = b.Until, newTag(l, b.Rem)
		}
		if st.Rest = b.Until - now; st.Wait == 0 || n > 1 {
			st.Remaining = b.Remaining(&l.Limit, now)
		}
	case algo.FixedWindow, algo.SlidingWindow, algo.Calendar:
		s := p.windows.find(p.hash)
		if s == nil && p.roomy() {
			s = claim(p.Shard, &p.windows, p.hash, l)
		}
		if s == nil || !s.tag.is(l) {
			return st, false
		}
		if was != nil {
			*was = *s
		}
		w := algo.Window{Until: s.until, Tally: s.rest}
		if st.Remaining, st.Wait = w.Try(&l.Limit, now, n); st.Wait == 0 {
			s.until, s.rest.Last, s.rest.Count, s.rest.Prev = w.Until, w.Last, w.Count, w.Prev
		}
		st.Rest = w.Rest(&l.Limit) - now
	case algo.SlidingLog:
		if was != nil {
			return st, false
		}
		return p.tryLedger(l, now, n, 0)
	default:
		return st, false
	}
	return st, true
}

// MaxTries is the most requests that TryAll takes.
const MaxTries = 4

// A Request is a plain request for TryAll, and its answer.
type Request struct {
	Label *Label
	Place Place
	Cost  int64
	Standing
	Used int64
	At   algo.Micros
	Rem  int64 // of a bucket that was charged
}

// TryAll is Try for requests that are charged all or none. Of several, it takes only buckets and windows.
func TryAll(requests []Request, now algo.Micros) (admitted, done bool) {
	var (
		shards [MaxTries]*Shard
		was    [MaxTries]undo
	)
	for i := range requests {
		r := &requests[i]
		r.Label.Tend(now)
		shards[i] = r.Place.Shard
		for j := range i {
			if requests[j].Place == r.Place {
				return false, false
			}
		}
	}
	locked := Lock(shards[:len(requests)])
	tried := 0
	for admitted, done = true, true; done && tried < len(requests); {
		r, undo := &requests[tried], &was[tried]
		if len(requests) == 1 {
			undo = nil
		}
		r.At = r.Place.Advance(now)
		if r.Standing, done = r.Place.try(r.Label, r.At, r.Cost, undo); done {
			admitted = admitted && r.Wait == 0
			tried++
		}
	}
	for i := range tried {
		r := &requests[i]
		if r.Used = r.Label.Limit.Capacity - r.Remaining; admitted && done {
			if r.Label.Limit.Kind == algo.TokenBucket {
				r.Rem = r.Place.buckets.seek(r.Place.hash).tag.spare()
			}
			continue
		}
		if r.Wait == 0 {
			r.Place.restore(r.Label, &was[i])
		}
		if r.Wait == 0 || r.Remaining == 0 { // the standing counts a charge that was undone, or may hide a debt
			r.Used, r.Rest = r.Place.use(r.Label, r.At)
			r.Remaining = max(r.Label.Limit.Capacity-r.Used, 0)
		}
	}
	Unlock(locked)
	return admitted, done
}

// use returns how much a key that has no marks uses, and for how long.
func (p Place) use(l *Label, now algo.Micros) (used int64, rest algo.Micros) {
	switch l.Limit.Kind.Shape() {
	case algo.BucketShape:
		if s := p.buckets.find(p.hash); s != nil {
			return algo.Bucket{Until: s.until, Rem: s.tag.spare()}.Used(&l.Limit, now), max(s.until-now, 0)
		}
	case algo.WindowShape:
		if s := p.windows.find(p.hash); s != nil {
			w := algo.Window{Until: s.until, Tally: s.rest}
			return w.Used(&l.Limit, now), max(w.Rest(&l.Limit)-now, 0)
		}
	case algo.LedgerShape:
		if s := p.ledgers.find(p.hash); s != nil {
			return s.rest.Used(), s.until - now
		}
	}
	return 0, 0
}

// restore undoes a try. If its slot has been swept since, the try charged nothing.
func (p Place) restore(l *Label, was *undo) {
	if l.Limit.Kind == algo.TokenBucket {
		if s := p.buckets.find(p.hash); s != nil {
			s.until, s.tag = was.until, was.tag
		}
	} else if s := p.windows.find(p.hash); s != nil {
		*s = *was
	}
}
