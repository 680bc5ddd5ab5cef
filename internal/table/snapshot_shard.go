package table

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/weir/weir/internal/algo"
	"github.com/weir/weir/store"
)

// A snapshot of a shard is a run of records: a kind, a ref's id (uvarint), a fingerprint
// (uint64, little-endian), the state's end, and the numbers of its kind (all uvarints).
// Refs count from 0, in the order of their frames. Times are microseconds since the Unix epoch.
// A fingerprint is XXH3-64 of the key, seeded with XXH3-64 of the rule's name under the snapshot's seed.
// A key has a windowRecord for each window that it is counted under. A log's ref is that of the
// longest period that it has entries of.
const (
	bucketRecord = 'B' // the remainder
	windowRecord = 'W' // the last charge's time, the count, the previous count
	ledgerRecord = 'L' // how many entries; for each its expiry, amount and id
	marksRecord  = 'M' // the end of a pause, the refunded time, the epoch
)

// errNoRoom is the error of restore for records that are sound.
var errNoRoom = fmt.Errorf("%w: its keys do not fit in the memory cap", store.ErrFull)

var errMalformed = errors.New("a record is malformed")

// appendShard appends the records of a shard's pauses, and of its live states under lasting limits.
// It locks only that shard, and only to copy it.
func (t *Table) appendShard(b []byte, shard int, now algo.Micros, refs *savedRefs) []byte {
	s := t.shards[shard].Load()
	if s == nil {
		return b
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	begin := func(kind byte, tag tag, hash uint64, until algo.Micros, always bool) bool {
		l := t.refOf(tag)
		if until <= now || !always && !refs.limits.IsLasting(l.Limit) {
			return false
		}
		b = binary.AppendUvarint(append(b, kind), uint64(refs.id(l)))
		b = binary.AppendUvarint(binary.LittleEndian.AppendUint64(b, hash), uint64(until))
		return true
	}
	for slot := range s.buckets.scattered {
		if begin(bucketRecord, slot.tag, slot.hash, slot.until, false) {
			b = algo.AppendNumbers(b, slot.tag.spare())
		}
	}
	for slot := range s.windows.scattered {
		if begin(windowRecord, slot.tag, slot.hash, slot.until, false) {
			var w algo.Window
			windowIn(slot, &w)
			b = w.Append(b)
		}
	}
	for slot := range s.ledgers.scattered {
		if begin(ledgerRecord, slot.tag, slot.hash, slot.until, false) {
			b = slot.rest.Append(b)
		}
	}
	for slot := range s.marks.scattered {
		if begin(marksRecord, slot.tag, slot.hash, slot.until, slot.rest.Paused > now) {
			b = slot.rest.Append(b)
		}
	}
	return b
}

// scattered yields the used slots in an order that is far from the table's. Added
// in the table's own order to one that is still growing, they would all pile up at its start.
func (t *slots[Rest]) scattered(yield func(*slot[Rest]) bool) {
	n := len(t.all)
	if t.used == 0 {
		return
	}
	stride := n * 618 / 1000
	for gcd(stride, n) != 1 {
		stride++
	}
	for left, i := n, 0; left > 0; left-- {
		if s := &t.all[i]; s.hash != 0 && !yield(s) {
			return
		}
		i += stride
		if i >= n {
			i -= n
		}
	}
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// restore adds the records that appendShard made in a table of the same seed.
// ref returns this table's ref for an id of that one, or nil.
func (t *Table) restore(records []byte, ref func(id int) *LimitRef, now algo.Micros) error {
	for r := (algo.Reader{Rest: records}); len(r.Rest) > 0; {
		kind := r.Bytes(1)[0]
		l := ref(int(r.Number(math.MaxInt32)))
		if len(r.Rest) < 8 || l == nil {
			return errMalformed
		}
		p := t.locationOf(binary.LittleEndian.Uint64(r.Bytes(8)))
		p.mu.Lock()
		p.advance(now)
		err := p.restoreRecord(kind, l, &r)
		p.mu.Unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

func (p location) restoreRecord(kind byte, l *LimitRef, r *algo.Reader) error {
	c, until := cell{location: p, ref: l}, r.Time()
	c.Limit, c.Under = &l.Limit, &l.Limit
	switch shape := l.Limit.Kind.Shape(); {
	case kind == marksRecord:
		c.Under, c.marksUntil = nil, until
		c.Marks = r.Marks()
	case kind == bucketRecord && shape == algo.BucketShape:
		c.Bucket = algo.Bucket{Until: until, Rem: r.Number(l.Limit.Count - 1)}
	case kind == windowRecord && shape == algo.WindowShape:
		c.Window = algo.Window{Until: until, Tally: r.Tally()}
	case kind == ledgerRecord && shape == algo.LedgerShape:
		c.Ledger = r.Ledger()
	default:
		r.Bad = true
	}
	switch {
	case r.Bad:
		return errMalformed
	case until <= p.now:
	case kind == marksRecord:
		c.saveMarks()
	default:
		c.save()
	}
	// A log may come back with more spare room than it had, so the check is loose.
	if p.bytes-p.entryBytes/2 > p.budget()+p.budget()/8 {
		return errNoRoom
	}
	return nil
}
