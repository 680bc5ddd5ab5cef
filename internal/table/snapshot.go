package table

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/weir/weir/internal/algo"
)

// A snapshot of a shard is a run of records: a kind, a label's id (uvarint), a fingerprint
// (uint64, little-endian), the state's end, and the numbers of its kind (all uvarints).
const (
	bucketRecord = 'B' // the remainder
	windowRecord = 'W' // the last charge's time, the count, the previous count
	ledgerRecord = 'L' // how many entries; for each its expiry, amount and id
	marksRecord  = 'M' // the end of a pause, the refunded time, the epoch
)

// ErrNoRoom is the error of Restore for records that are sound.
var ErrNoRoom = errors.New("its keys do not fit in the memory cap")

var errMalformed = errors.New("a record is malformed")

// Seed returns what fingerprints depend on.
func (t *Table) Seed() uint64 { return t.seed }

// Shards returns how many shards there are.
func (t *Table) Shards() int { return len(t.shards) }

// AppendShard appends the records of a shard's pauses, and of its live states whose label keep picks.
// id gives a label's id in the snapshot. It locks only that shard, and only to copy it.
func (t *Table) AppendShard(b []byte, shard int, now algo.Micros, keep func(*Label) bool, id func(*Label) int) []byte {
	s := t.shards[shard].Load()
	if s == nil {
		return b
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	numbers := func(numbers ...int64) {
		for _, n := range numbers {
			b = binary.AppendUvarint(b, uint64(n))
		}
	}
	begin := func(kind byte, tag tag, hash uint64, until algo.Micros, always bool) bool {
		l := t.labelOf(tag)
		if until <= now || !always && !keep(l) {
			return false
		}
		b = binary.AppendUvarint(append(b, kind), uint64(id(l)))
		b = binary.AppendUvarint(binary.LittleEndian.AppendUint64(b, hash), uint64(until))
		return true
	}
	for slot := range s.buckets.scattered {
		if begin(bucketRecord, slot.tag, slot.hash, slot.until, false) {
			numbers(slot.tag.spare())
		}
	}
	for slot := range s.windows.scattered {
		if begin(windowRecord, slot.tag, slot.hash, slot.until, false) {
			var w algo.Window
			windowIn(slot, &w)
			numbers(int64(w.Last), w.Count, w.Prev)
		}
	}
	for slot := range s.ledgers.scattered {
		if begin(ledgerRecord, slot.tag, slot.hash, slot.until, false) {
			numbers(int64(slot.rest.Len()))
			for e := range slot.rest.Entries {
				numbers(int64(e.Expires), e.Amount, e.ID)
			}
		}
	}
	for slot := range s.marks.scattered {
		if begin(marksRecord, slot.tag, slot.hash, slot.until, slot.rest.Paused > now) {
			numbers(int64(slot.rest.Paused), int64(slot.rest.Refunded), slot.rest.Epoch)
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
		if i += stride; i >= n {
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

// recordReader reads numbers until one is missing or out of range.
type recordReader struct {
	rest []byte
	bad  bool
}

func (r *recordReader) number(most int64) int64 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 || n > uint64(most) {
		r.rest, r.bad = nil, true
		return 0
	}
	r.rest = r.rest[size:]
	return int64(n)
}

func (r *recordReader) time() algo.Micros { return algo.Micros(r.number(int64(algo.Horizon))) }

// Restore adds the records that AppendShard made in a table of the same seed.
// label returns this table's label for an id of that one, or nil.
func (t *Table) Restore(records []byte, label func(id int) *Label, now algo.Micros) error {
	for r := (recordReader{rest: records}); len(r.rest) > 0; {
		kind := r.rest[0]
		r.rest = r.rest[1:]
		l := label(int(r.number(math.MaxInt32)))
		if len(r.rest) < 8 || l == nil {
			return errMalformed
		}
		p := t.place(binary.LittleEndian.Uint64(r.rest))
		r.rest = r.rest[8:]
		p.mu.Lock()
		p.Advance(now)
		err := p.restoreRecord(kind, l, &r)
		p.mu.Unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

func (p Place) restoreRecord(kind byte, l *Label, r *recordReader) error {
	c, until := Cell{Place: p, label: l}, r.time()
	c.Under = &l.Limit
	switch shape := l.Limit.Kind.Shape(); {
	case kind == marksRecord:
		c.Under, c.marksUntil = nil, until
		c.Marks = algo.Marks{Paused: r.time(), Refunded: r.time(), Epoch: r.number(algo.MaxUse)}
	case kind == bucketRecord && shape == algo.BucketShape:
		c.Bucket = algo.Bucket{Until: until, Rem: r.number(l.Limit.Count - 1)}
	case kind == windowRecord && shape == algo.WindowShape:
		c.Window = algo.Window{Until: until, Tally: algo.Tally{Last: r.time(), Count: r.number(algo.MaxUse), Prev: r.number(algo.MaxUse)}}
	case kind == ledgerRecord && shape == algo.LedgerShape:
		for range r.number(int64(len(r.rest))) {
			e := algo.Entry{Expires: r.time(), Amount: r.number(algo.MaxUse), ID: r.number(1 << 52)}
			if r.bad || e.Expires < c.Ledger.Until() {
				return errMalformed
			}
			c.Ledger.Add(e)
		}
	default:
		r.bad = true
	}
	switch {
	case r.bad:
		return errMalformed
	case until <= p.now:
	case kind == marksRecord:
		c.SaveMarks()
	default:
		c.Save()
	}
	// A log may come back with more spare room than it had, so the check is loose.
	if p.bytes-p.entryBytes/2 > p.budget()+p.budget()/8 {
		return ErrNoRoom
	}
	return nil
}
