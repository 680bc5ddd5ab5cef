package history

import (
	"cmp"
	"encoding/binary"
	"iter"
	"math"
	"unsafe"

	"github.com/weir/weir/internal/override"
)

// An ID stands for a caller's key. The zero ID is that of the row which sums the callers who were left out.
type ID = override.ID

// Use counts requests under one rule. Shadowed requests are in Admitted too.
type Use struct{ Admitted, Refused, Shadowed, Cost int64 }

func (u *Use) add(other Use) {
	u.Admitted += other.Admitted
	u.Refused += other.Refused
	u.Shadowed += other.Shadowed
	if sum := u.Cost + other.Cost; other.Cost > 0 && sum < u.Cost {
		u.Cost = math.MaxInt64
	} else {
		u.Cost = sum
	}
}

func (u Use) negated() Use { return Use{-u.Admitted, -u.Refused, -u.Shadowed, -u.Cost} }

func (u Use) requests() int64 { return u.Admitted + u.Refused }

// A Standing is where a caller stood after a request. The zero value stands for no request.
type Standing struct {
	SeenMS      int64 // Unix time
	Used, Limit int64
	WholeInSec  int64 // from SeenMS until nothing is used
}

// A Row is one caller's use of one rule.
type Row struct {
	ID  ID
	Key string // masked
	Use
	Standing
	Identified, Dollars bool
}

func (r *Row) add(other *Row) {
	r.Use.add(other.Use)
	r.Identified = r.Identified || other.Identified
	if cmp.Or(cmp.Compare(other.SeenMS, r.SeenMS), cmp.Compare(other.Used, r.Used)) > 0 {
		r.Standing, r.Dollars, r.Key = other.Standing, other.Dollars, cmp.Or(other.Key, r.Key)
	}
}

func (r *Row) isLeftOut() bool { return r.ID == ID{} }

// protected reports whether r is among the last to be left out. A row with no requests corrects
// a charge that was counted elsewhere, and whose caller may be identified.
func (r *Row) protected() bool { return r.Identified || r.requests() == 0 }

// byWorth orders rows from the first to keep to the first to leave out.
func byWorth(a, b Row) int {
	if a.protected() != b.protected() {
		return int(bit(b.protected()) - bit(a.protected()))
	}
	return cmp.Or(cmp.Compare(b.weight(), a.weight()), cmp.Compare(b.SeenMS, a.SeenMS))
}

func (r *Row) weight() int64 { return max(r.Cost, r.requests()) }

func bit(set bool) int64 {
	if set {
		return 1
	}
	return 0
}

// rowNumbers is how many varints follow a stored row's ID. The last is the length of the key, which follows them.
const rowNumbers = 10

// longestLeftOut is the most bytes that a row with no key takes.
const longestLeftOut = len(ID{}) + rowNumbers*binary.MaxVarintLen64

func (r *Row) appendTo(b []byte) []byte {
	b = append(b, r.ID[:]...)
	for _, n := range [rowNumbers]int64{
		r.Admitted, r.Refused, r.Shadowed, r.Cost, r.SeenMS, r.Used, r.Limit, r.WholeInSec,
		bit(r.Identified) | bit(r.Dollars)<<1, int64(len(r.Key)),
	} {
		b = binary.AppendVarint(b, n)
	}
	return append(b, r.Key...)
}

// rowsIn yields each whole row that b has, with its bytes. The Row is reused, and its Key shares b's memory.
func rowsIn(b []byte) iter.Seq2[*Row, []byte] {
	return func(yield func(*Row, []byte) bool) {
		var r Row
		for len(b) > len(r.ID) {
			var n [rowNumbers]int64
			at := len(r.ID)
			for i := range n {
				value, size := binary.Varint(b[at:])
				if size <= 0 {
					return
				}
				n[i], at = value, at+size
			}
			if n[9] < 0 || n[9] > int64(len(b)-at) {
				return
			}
			end := at + int(n[9])
			r = Row{
				ID: ID(b), Key: unsafe.String(unsafe.SliceData(b[at:]), end-at),
				Use: Use{n[0], n[1], n[2], n[3]}, Standing: Standing{n[4], n[5], n[6], n[7]},
				Identified: n[8]&1 != 0, Dollars: n[8]&2 != 0,
			}
			if !yield(&r, b[:end]) {
				return
			}
			b = b[end:]
		}
	}
}

// A rowSet sums rows by ID. The zero value is empty.
type rowSet struct {
	rows  []Row
	index map[ID]int32
}

func (s *rowSet) find(id ID) *Row {
	if i, ok := s.index[id]; ok {
		return &s.rows[i]
	}
	return nil
}

func (s *rowSet) add(r *Row) {
	if known := s.find(r.ID); known != nil {
		known.add(r)
		return
	}
	if s.index == nil {
		s.index = map[ID]int32{}
	}
	s.index[r.ID] = int32(len(s.rows))
	s.rows = append(s.rows, *r)
}

func (s *rowSet) reset() {
	s.rows = s.rows[:0]
	clear(s.index)
}
