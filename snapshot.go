package weir

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"time"

	"github.com/weir/weir/internal/table"
)

// A snapshot is snapshotMagic and then frames: a kind, the payload's length (uint32,
// little-endian), the payload, and the CRC-32C of all three.
const (
	snapshotMagic   = "weir-state\n"
	snapshotVersion = 1

	headFrame    = 'H' // the version (uint32) and the fingerprints' seed (uint64)
	labelFrame   = 'N' // the next label, as JSON
	recordsFrame = 'R' // one shard's states: see package table
	endFrame     = 'E'

	smallFrame = 16 << 20 // is read under any cap
)

// Errors of [LoadMemoryStore].
var (
	ErrSnapshotDamaged = errors.New("the snapshot is damaged")
	ErrSnapshotTooNew  = errors.New("the snapshot was written by a later release")
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type savedLabel struct {
	Name  []byte `json:"name"`
	Limit Limit  `json:"limit"`
}

// Lasting reports whether l's period or refill time is an hour or longer,
// so that its counts are worth keeping over a restart.
func (l Limit) Lasting() bool {
	return l.n.Count > 0 && max(l.Period(), l.RefillTime()) >= time.Hour
}

// Save writes a snapshot of every pause and of the counts of [Limit.Lasting] limits, and reports
// whether there were any. It holds no key in the clear. Decisions go on meanwhile.
func (m *MemoryStore) Save(w io.Writer) (saved bool, err error) {
	out := bufio.NewWriter(w)
	_, _ = out.WriteString(snapshotMagic) // out keeps its first error for Flush
	frame := func(kind byte, payload []byte) {
		head := binary.LittleEndian.AppendUint32([]byte{kind}, uint32(len(payload)))
		sum := crc32.Update(crc32.Checksum(head, castagnoli), castagnoli, payload)
		for _, part := range [][]byte{head, payload, binary.LittleEndian.AppendUint32(nil, sum)} {
			_, err = out.Write(part)
		}
	}
	frame(headFrame, binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint32(nil, snapshotVersion), m.table.Seed()))

	labels := savedLabels{ids: map[*table.Label]int{}}
	records, named := make([]byte, 0, 1<<20), 0
	for shard := 0; shard < m.table.Shards() && err == nil; shard++ {
		if records = m.table.AppendShard(records[:0], shard, m.clock.now(), labels.lasting, labels.id); len(records) == 0 {
			continue
		}
		for _, l := range labels.byID[named:] {
			text, _ := json.Marshal(savedLabel{[]byte(l.Name()), Limit{l.Limit}}) // every label's limit has a text
			frame(labelFrame, text)
			named++
		}
		frame(recordsFrame, records)
		saved = true
	}
	frame(endFrame, nil)
	return saved, out.Flush()
}

// savedLabels numbers the labels that one snapshot needs. Most records have the label of the one before.
type savedLabels struct {
	byID []*table.Label
	ids  map[*table.Label]int

	lastJudged, lastNumbered *table.Label
	lasts                    bool
	lastID                   int
}

func (s *savedLabels) lasting(l *table.Label) bool {
	if l != s.lastJudged {
		s.lastJudged, s.lasts = l, Limit{l.Limit}.Lasting()
	}
	return s.lasts
}

func (s *savedLabels) id(l *table.Label) int {
	if l != s.lastNumbered {
		id, known := s.ids[l]
		if !known {
			id, s.byID = len(s.byID), append(s.byID, l)
			s.ids[l] = id
		}
		s.lastNumbered, s.lastID = l, id
	}
	return s.lastID
}

// LoadMemoryStore returns a store with the counts that [MemoryStore.Save] wrote. It
// is all or nothing, and fails with [ErrStoreFull] if they do not fit the store's cap.
func LoadMemoryStore(r io.Reader, opts ...MemoryOption) (*MemoryStore, error) {
	config := memoryConfig{maxBytes: DefaultMaxMemory}
	for _, opt := range opts {
		opt(&config)
	}
	in := frameReader{in: bufio.NewReader(r), most: max(smallFrame, config.maxBytes/2)} // no shard takes half the cap
	if magic, err := in.read(int64(len(snapshotMagic))); err != nil {
		return nil, err
	} else if string(magic) != snapshotMagic {
		return nil, damaged("it does not start like one")
	}
	kind, head, err := in.frame()
	switch {
	case err != nil:
		return nil, err
	case kind == headFrame && len(head) >= 4 && binary.LittleEndian.Uint32(head) > snapshotVersion:
		return nil, fmt.Errorf("%w: its format is %d, and this one reads %d", ErrSnapshotTooNew, binary.LittleEndian.Uint32(head), snapshotVersion)
	case kind != headFrame || len(head) != 12:
		return nil, damaged("it has no head")
	}
	m := newMemoryStore(binary.LittleEndian.Uint64(head[4:]), opts)
	var labels []savedLabel
	var bound []*table.Label
	label := func(id int) *table.Label { // only for those in use, so that old rules claim no share of the cap
		if id >= len(labels) || labels[id].Limit.IsZero() {
			return nil
		}
		if bound[id] == nil {
			bound[id] = m.table.Label(string(labels[id].Name), labels[id].Limit.n)
		}
		return bound[id]
	}
	for {
		kind, payload, err := in.frame()
		switch {
		case err != nil:
			return nil, err
		case kind == endFrame:
			return m, nil
		case kind == labelFrame:
			labels, bound = append(labels, savedLabel{}), append(bound, nil)
			err = json.Unmarshal(payload, &labels[len(labels)-1])
		case kind == recordsFrame:
			err = m.table.Restore(payload, label, m.clock.now())
		default:
			err = fmt.Errorf("a frame is of the unknown kind %d", kind)
		}
		if errors.Is(err, table.ErrNoRoom) {
			return nil, fmt.Errorf("%w: %w", ErrStoreFull, err)
		} else if err != nil {
			return nil, damaged(err.Error())
		}
	}
}

func damaged(cause string) error { return fmt.Errorf("%w: %s", ErrSnapshotDamaged, cause) }

type frameReader struct {
	in     io.Reader
	buffer bytes.Buffer
	most   int64 // a longer frame cannot fit the store, and is not held
}

// read returns the next n bytes, which hold until the next read. It takes memory only as they arrive.
func (r *frameReader) read(n int64) ([]byte, error) {
	r.buffer.Reset()
	if _, err := io.CopyN(&r.buffer, r.in, n); errors.Is(err, io.EOF) {
		return nil, damaged("it is cut short")
	} else if err != nil {
		return nil, err
	}
	return r.buffer.Bytes(), nil
}

func (r *frameReader) frame() (kind byte, payload []byte, err error) {
	head, err := r.read(5)
	if err != nil {
		return 0, nil, err
	}
	kind, size, sum := head[0], int64(binary.LittleEndian.Uint32(head[1:])), crc32.Checksum(head, castagnoli)
	tooLong := size > r.most
	for ; tooLong && size > 1<<16; size -= 1 << 16 { // only its checksum tells whether it is damaged too
		if payload, err = r.read(1 << 16); err != nil {
			return 0, nil, err
		}
		sum = crc32.Update(sum, castagnoli, payload)
	}
	if payload, err = r.read(size + 4); err != nil {
		return 0, nil, err
	}
	if crc32.Update(sum, castagnoli, payload[:size]) != binary.LittleEndian.Uint32(payload[size:]) {
		return 0, nil, damaged("a checksum is wrong")
	}
	if tooLong {
		return 0, nil, fmt.Errorf("%w: %w", ErrStoreFull, table.ErrNoRoom)
	}
	return kind, payload[:size], nil
}
