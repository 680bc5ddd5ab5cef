package history

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"strconv"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/store"
)

const (
	allLanes = ^uint64(0)
	// callsAtOnce hides the store's latency, and keeps short the queue that decisions wait in.
	callsAtOnce = 4
	// readsAtOnce is higher, since somebody is waiting.
	readsAtOnce = 16
)

// lanesOf returns a bit for each lane that has rows.
func lanesOf(s *sheet) (bits uint64) {
	for lane, rows := range s {
		bits |= uint64(bit(len(rows) > 0)) << lane
	}
	return bits
}

// eachLane calls do for the lanes that have a bit, a few at a time, and starts no more after an error.
func eachLane(ctx context.Context, bits uint64, do func(lane int) error) error {
	calls, running := errgroup.WithContext(ctx)
	calls.SetLimit(callsAtOnce)
	for lane := range lanes {
		if bits>>lane&1 != 0 {
			calls.Go(func() error {
				if err := running.Err(); err != nil {
					return err
				}
				return do(lane)
			})
		}
	}
	return calls.Wait()
}

// apply runs a verb on the record of a lane, and returns the op's Value.
func (h *History) apply(ctx context.Context, verb store.RecordVerb, s *segment, lane int, value []byte) ([]byte, error) {
	ops := []store.RecordOp{{
		Verb: verb, Collection: rowsCollection, Key: s.Name + "-" + strconv.Itoa(lane), Value: value, TTL: s.ttl(h.Now()),
	}}
	err := h.Store.ApplyRecords(ctx, ops)
	return ops[0].Value, err
}

// putRows stores a lane's rows, after their checksum.
func (h *History) putRows(ctx context.Context, s *segment, lane int, rows []byte) error {
	value := append(binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(rows)), rows...)
	_, err := h.apply(ctx, store.PutRecord, s, lane, value)
	return err
}

// load returns the wanted lanes of each segment, and how many records are missing or damaged.
func (h *History) load(ctx context.Context, segments []segment, wanted uint64) ([]*sheet, int, error) {
	var lost atomic.Int64
	sheets := make([]*sheet, len(segments))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(readsAtOnce)
	for i := range segments {
		s := &segments[i]
		sheets[i] = new(sheet)
		for lane := range lanes {
			if s.Lanes>>lane&1 == 0 || wanted>>lane&1 == 0 && !s.Whole {
				continue
			}
			reads.Go(func() error {
				value, err := h.apply(ctx, store.GetRecord, s, lane, nil)
				switch {
				case len(value) < crc32.Size || binary.BigEndian.Uint32(value) != crc32.ChecksumIEEE(value[crc32.Size:]):
					lost.Add(1)
				case s.Whole:
					for r, encoded := range rowsIn(value[crc32.Size:]) {
						sheets[i][laneOf(r.ID)] = append(sheets[i][laneOf(r.ID)], encoded...)
					}
				default:
					sheets[i][lane] = value[crc32.Size:]
				}
				return err
			})
		}
	}
	err := reads.Wait()
	return sheets, int(lost.Load()), err
}
