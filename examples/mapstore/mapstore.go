// Package mapstore is a whole Weir store over a map and a mutex, to copy as the start of your own.
// The mutex stands for a database's transaction, and the map for its table. docs/stores.md explains it.
package mapstore

import (
	"bytes"
	"context"
	"maps"
	"sync"
	"time"

	"github.com/weir/weir/store"
)

// Store implements [store.Store] and [store.Records].
type Store struct {
	now func() time.Time

	mu      sync.Mutex
	rows    map[rowID]row
	sweepAt int // the number of rows at which to drop those that have expired
}

// A rowID is a count's name and key, or a record's collection and key.
type rowID struct {
	isRecord  bool
	name, key string
}

type row struct {
	value   []byte
	expires time.Time // zero for never
}

func (r row) expired(now time.Time) bool { return !r.expires.IsZero() && !now.Before(r.expires) }

// New returns an empty store that takes its time from now, such as [time.Now].
func New(now func() time.Time) *Store { return &Store{now: now, rows: map[rowID]row{}} }

// Apply reads each op's state, lets [store.Step] decide, and writes back what has changed.
func (s *Store) Apply(_ context.Context, ops []store.Op) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	states := make([]*store.State, len(ops))
	for i, op := range ops {
		states[i] = new(store.State)
		if err := states[i].UnmarshalBinary(s.rows[rowID{name: op.Name, key: op.Key}].value); err != nil {
			return err
		}
	}
	now := s.now()
	if err := store.Step(now, ops, states); err != nil {
		return err
	}
	for i, op := range ops {
		if states[i].Changed() {
			value, _ := states[i].AppendBinary(nil) // it never fails
			s.put(rowID{name: op.Name, key: op.Key}, row{value, states[i].Expires()}, now)
		}
	}
	return nil
}

// ApplyRecords gets, puts, creates, extends and deletes records.
func (s *Store) ApplyRecords(_ context.Context, ops []store.RecordOp) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.now()
	for i := range ops {
		op := &ops[i]
		id := rowID{isRecord: true, name: op.Collection, key: op.Key}
		old, exists := s.rows[id]
		op.Found = exists && !old.expired(now)
		var expires time.Time
		if op.TTL > 0 {
			expires = now.Add(op.TTL)
		}
		switch {
		case op.Verb == store.PutRecord, op.Verb == store.CreateRecord && !op.Found:
			s.put(id, row{bytes.Clone(op.Value), expires}, now)
		case op.Verb == store.DeleteRecord:
			delete(s.rows, id)
		case op.Verb == store.ExtendRecord && op.Found:
			s.put(id, row{old.value, expires}, now)
		case op.Verb == store.GetRecord && op.Found:
			op.Value = bytes.Clone(old.value)
		}
	}
	return nil
}

// ListRecords returns a whole collection, whatever the cursor.
func (s *Store) ListRecords(_ context.Context, collection, _ string) (store.Listing, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	listing := store.Listing{Now: s.now()}
	for id, r := range s.rows {
		if id.isRecord && id.name == collection {
			listing.Values = append(listing.Values, bytes.Clone(r.value))
		}
	}
	return listing, nil
}

// put writes a row. Each time that the map has doubled, it drops the rows that have expired.
func (s *Store) put(id rowID, r row, now time.Time) {
	s.rows[id] = r
	if len(s.rows) > s.sweepAt {
		maps.DeleteFunc(s.rows, func(_ rowID, r row) bool { return r.expired(now) })
		s.sweepAt = 2*len(s.rows) + 1000
	}
}
