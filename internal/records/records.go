// Package records keeps the records of the memory store.
package records

import (
	"container/list"
	"context"
	"maps"
	"sync"
	"time"

	"github.com/weir/weir/store"
)

// overhead is what a record takes beside its key and value: its struct, list element and map entry.
const overhead = 200

// Memory implements [store.Records]. Past its cap it evicts the records that were written
// longest ago. Listed records are never evicted, and do not count towards the cap.
type Memory struct {
	now      func() time.Time
	maxBytes int64
	reserve  func(bytes int64)

	mu        sync.Mutex
	byName    map[name]*list.Element
	byAge     list.List // of *record, oldest first
	bytes     int64
	evictions int64
	listed    map[string]map[string]*record // by collection and key
}

type name struct{ collection, key string }

type record struct {
	name
	value   string
	expires time.Time // zero for never
}

func (r *record) size() int64 { return int64(overhead + len(r.key) + len(r.value)) }

func (r *record) expired(now time.Time) bool { return !r.expires.IsZero() && !now.Before(r.expires) }

func newRecord(op *store.RecordOp, value string, now time.Time) *record {
	r := &record{name: name{op.Collection, op.Key}, value: value}
	if op.TTL > 0 {
		r.expires = now.Add(op.TTL)
	}
	return r
}

// New returns an empty Memory. It tells reserve of each change in the bytes that it takes.
func New(maxBytes int64, now func() time.Time, reserve func(bytes int64)) *Memory {
	return &Memory{
		now: now, maxBytes: maxBytes, reserve: reserve,
		byName: map[name]*list.Element{}, listed: map[string]map[string]*record{},
	}
}

// ApplyRecords implements [store.Records].
func (m *Memory) ApplyRecords(_ context.Context, ops []store.RecordOp) error {
	now := m.now()
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range ops {
		if ops[i].Listed {
			m.applyListed(&ops[i], now)
		} else {
			m.apply(&ops[i], now)
		}
	}
	m.trim(now)
	return nil
}

func (m *Memory) apply(op *store.RecordOp, now time.Time) {
	var value string
	old := m.byName[name{op.Collection, op.Key}]
	op.Found = old != nil && !old.Value.(*record).expired(now)
	if op.Found {
		value = old.Value.(*record).value
	}
	if op.Verb == store.GetRecord {
		op.Value = []byte(value)
		return
	}
	if op.Verb == store.CreateRecord && op.Found {
		return
	}
	if old != nil {
		m.remove(old)
	}
	switch {
	case op.Verb == store.PutRecord, op.Verb == store.CreateRecord:
		m.add(newRecord(op, string(op.Value), now))
	case op.Verb == store.ExtendRecord && op.Found:
		m.add(newRecord(op, value, now))
	}
}

func (m *Memory) add(r *record) {
	m.byName[r.name] = m.byAge.PushBack(r)
	m.bytes += r.size()
	m.reserve(r.size())
}

func (m *Memory) remove(e *list.Element) {
	r := m.byAge.Remove(e).(*record)
	delete(m.byName, r.name)
	m.bytes -= r.size()
	m.reserve(-r.size())
}

// trim drops the oldest records for as long as they have expired or the cap is exceeded.
func (m *Memory) trim(now time.Time) {
	for oldest := m.byAge.Front(); oldest != nil; oldest = m.byAge.Front() {
		if !oldest.Value.(*record).expired(now) {
			if m.bytes <= m.maxBytes {
				return
			}
			m.evictions++
		}
		m.remove(oldest)
	}
}

func (m *Memory) applyListed(op *store.RecordOp, now time.Time) {
	if op.Verb == store.DeleteRecord {
		delete(m.listed[op.Collection], op.Key)
		return
	}
	if m.listed[op.Collection] == nil {
		m.listed[op.Collection] = map[string]*record{}
	}
	m.listed[op.Collection][op.Key] = newRecord(op, string(op.Value), now)
}

// ListRecords implements [store.Records]. It always returns the whole collection.
func (m *Memory) ListRecords(_ context.Context, collection, _ string) (store.Listing, error) {
	listing := store.Listing{Now: m.now()}
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.listed[collection], func(_ string, r *record) bool { return r.expired(listing.Now) })
	for _, r := range m.listed[collection] {
		listing.Values = append(listing.Values, []byte(r.value))
	}
	return listing, nil
}

// Sweep frees the memory of records that have expired.
func (m *Memory) Sweep() { _ = m.ApplyRecords(context.Background(), nil) }

// Stats returns how many records count towards the cap, and how many were evicted.
func (m *Memory) Stats() (records, evictions int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return int64(len(m.byName)), m.evictions
}
