package redisstore

import (
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"math"

	"github.com/weir/weir/internal/algo"
	"github.com/weir/weir/store"
)

// The script takes two strings of little-endian binary, in which a number is a float64.
//
// The first has a header of four numbers: the earliest and the latest time at which the call may run,
// a test's clock or 0, and how many of KEYS hold a value. The ledgers follow those. Then it has, for each op:
//
//	uint16  the index in KEYS of its state, from 1
//	uint16  the index of its ledger among the ledgers, from 1, or 0
//	uint32  where its parameters start in the second string, from 1
//	uint16  how many more ops its decision has
//	uint16  how many decisions repeat it
//
// Parameters are everything else about an op, so that ops on different keys can share them.
// appendParams writes them, and readParams in lua/op.lua reads them.
//
// A third string, if there is one, is what to write in the marker, which is then the last value: see doubt.go.
const (
	headerSize = 32
	opSize     = 12
	maxRepeats = 127
)

// encodedOp is an op's parts, as slices of its request's buffer.
type encodedOp struct {
	key, ledger, params []byte
}

// encode fills r with ops, given an estimate of the time on Redis's clock.
func (r *request) encode(prefix string, ops []store.Op, now algo.Micros) error {
	r.ops = r.ops[:0]
	r.earliest, r.latest = 0, algo.Horizon
	b := r.buffer[:0]
	cut := func(from int) []byte { return b[from:len(b):len(b)] } // stays valid if b grows
	for i := range ops {
		op := &ops[i]
		if i == 0 || op.Key != ops[i-1].Key {
			r.digest = digestOf(op.Key)
		}
		l, err := algo.LimitOf(op.Limit)
		if err != nil {
			return fmt.Errorf("%w limit for %q: %w", store.ErrInvalid, op.Name, err)
		}
		var e encodedOp
		from := len(b)
		b = appendKey(b, prefix, &r.digest, stateKey, op.Name)
		e.key = cut(from)
		if l.Kind.Shape() == algo.LedgerShape || op.Verb == store.Reset {
			from = len(b)
			b = appendKey(b, prefix, &r.digest, ledgerKey, op.Name)
			e.ledger = cut(from)
		}
		from = len(b)
		b = r.appendParams(b, op, &l, now)
		e.params = cut(from)
		r.ops = append(r.ops, e)
	}
	r.buffer = b
	return nil
}

func (r *request) appendParams(b []byte, op *store.Op, l *algo.Limit, now algo.Micros) []byte {
	take, late := op.Verb == store.Take, op.Verb == store.ChargeLate
	target := l.Capacity - op.Reserve - op.Amount
	var tag byte
	var ofShape [4]int64
	switch l.Kind.Shape() {
	case algo.BucketShape:
		tag = bucketTag
		cost, room := l.Refill(op.Amount), l.Refill(max(target, 0))
		ofShape = [4]int64{int64(cost.Until), cost.Rem, int64(room.Until), room.Rem}
	case algo.WindowShape:
		tag = windowTag
		ofShape[0] = gridOf(l)
		if l.Kind == algo.Calendar {
			start, end := l.Window(now)
			ofShape[1], ofShape[2] = int64(start), int64(end)
			r.earliest, r.latest = max(r.earliest, start), min(r.latest, end-1)
		}
	case algo.LedgerShape:
		tag = ledgerTag
		if take || late {
			ofShape[0] = op.Receipt.ID
		}
	}
	var pause algo.Micros
	if take || op.Verb == store.Pause {
		pause = algo.Span(op.Pause)
	}
	maxWait := algo.Span(max(op.MaxWait, 0))
	force := (take || late) && op.Force || op.Verb == store.Surcharge

	b = append(b, fastPathOf(op, l), byte(op.Verb), tag)
	b = append(b, bit(take && op.Dry), bit(force), bit(op.Advisory), bit(l.Kind == algo.LeakyBucket))
	b = appendNumbers(b, l.Count, int64(l.Period), l.Capacity, op.Amount, op.Most, target, int64(maxWait), int64(pause))
	b = appendNumbers(b, ofShape[:]...)
	if late {
		b = appendNumbers(b, int64(algo.Span(max(op.Age, 0))))
	} else if !take {
		c := &op.Receipt
		b = appendNumbers(b, c.ID, c.Amount, c.At, c.Until, c.Rem, c.Refunded, c.Epoch)
	}
	return b
}

// The ways in which the script may run an op. The first two can be added up.
const (
	mergeRepeats = 1 // repeats of a take of one unit from a window or a log are one step
	fastTake     = 2 // lua/take.lua may run it
	recordPath   = 4 // no limit at all, but an op on a record
	resolvePath  = 6 // nor here: it asks whether a call in doubt ran
)

func fastPathOf(op *store.Op, l *algo.Limit) (path byte) {
	ordinary := op.Verb == store.Take && !op.Dry && !op.Force && op.Most <= op.Amount && op.Pause == 0
	if !ordinary || op.Amount < 1 || op.Amount > l.Capacity-op.Reserve {
		return 0
	}
	isWindow := l.Kind.Shape() == algo.WindowShape
	if isWindow || l.Kind == algo.TokenBucket && op.MaxWait <= 0 {
		path += fastTake
	}
	if op.Amount == 1 && (isWindow || l.Kind == algo.SlidingLog) {
		path += mergeRepeats
	}
	return path
}

// gridOf names a way to cut time into windows of a given period: 0 for
// fixed, -1 for sliding, and for a calendar a hash of its zone and first day.
func gridOf(l *algo.Limit) int64 {
	switch l.Kind {
	case algo.FixedWindow:
		return 0
	case algo.SlidingWindow:
		return -1
	}
	h := fnv.New64a()
	h.Write([]byte{l.FirstDay})
	h.Write([]byte(l.Zone.String()))
	return 1 + int64(h.Sum64()>>12)
}

func bit(b bool) byte {
	if b {
		return 1
	}
	return 0
}

func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(float64(n)))
	}
	return b
}
