package pgstore

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/weir/weir/internal/algo"
	"github.com/weir/weir/internal/remote"
	"github.com/weir/weir/store"
)

// ApplyRecords implements [store.Records]. It fails at once while the database is known to be down.
func (s *Store) ApplyRecords(ctx context.Context, ops []store.RecordOp) error {
	if len(ops) == 0 {
		return nil
	}
	op := &ops[0]
	if op.Listed {
		return s.changeListed(ctx, ops)
	}
	r := &request{record: *op, keys: []rowKey{keyOf(recordKind, op.Collection, op.Key)}, locks: []int32{lockOf(op.Key)}}
	r.record.Value = append([]byte{}, op.Value...)
	if err := s.submit(ctx, r); err != nil {
		return err
	}
	op.Found = r.found != nil
	if op.Verb == store.GetRecord {
		op.Value = bytes.Clone(r.found)
	}
	return nil
}

// apply runs an op on a record's row, and returns the value that it had, or nil.
func (r *row) apply(op *store.RecordOp, now algo.Micros) (found []byte) {
	if r.expires > now {
		found = r.value
	}
	switch {
	case op.Verb == store.PutRecord, op.Verb == store.CreateRecord && found == nil:
		r.value, r.expires, r.changed = op.Value, expiryOf(op, now), true
	case (op.Verb == store.ExtendRecord || op.Verb == store.DeleteRecord) && found != nil:
		r.expires, r.changed = expiryOf(op, now), true
	}
	return found
}

func expiryOf(op *store.RecordOp, now algo.Micros) algo.Micros {
	switch {
	case op.Verb == store.DeleteRecord:
		return 0
	case op.TTL > 0:
		return now + algo.Span(op.TTL)
	}
	return algo.Horizon
}

// changeListed writes the ops under one new version. A deleted record stays for a while, as a tombstone.
func (s *Store) changeListed(ctx context.Context, ops []store.RecordOp) error {
	if err := s.Err(); err != nil {
		return err
	}
	now := s.timeAt(s.monitor.ClockAt(remote.Now()))
	var w writes
	deleted := make([]bool, len(ops))
	for i, op := range ops {
		w.add(keyOf(recordKind, op.Collection, op.Key), append([]byte{}, op.Value...), max(expiryOf(&op, now), now))
		deleted[i] = op.Verb == store.DeleteRecord
	}
	b := begin()
	b.Queue(s.sql(`SELECT pg_advisory_xact_lock('weir_listed'::regclass::integer, 0)`)) // so versions commit in order
	b.Queue(s.sql(`INSERT INTO weir_listed
		SELECT DISTINCT ON (key) key, $1::text, value, expires, deleted,
			(SELECT greatest(max(version) + 1, weir_clock()) FROM weir_listed WHERE collection = $1)
		FROM unnest($2::uuid[], $3::bytea[], $4::bigint[], $5::boolean[]) WITH ORDINALITY op(key, value, expires, deleted, n)
		ORDER BY key, n DESC
		ON CONFLICT (key) DO UPDATE SET
			(value, expires, deleted, version) = (excluded.value, excluded.expires, excluded.deleted, excluded.version)`),
		ops[0].Collection, w.keys, w.values, w.expiries, deleted)
	return s.commit(ctx, b)
}

// A cursor is how far a reader has got. origin changes when the database restarts, fails over or is restored.
type cursor struct {
	version, readAt int64
	origin          string
}

// ListRecords implements [store.Records]. While nothing changes, it costs one short read.
func (s *Store) ListRecords(ctx context.Context, collection, cursorText string) (store.Listing, error) {
	var from cursor
	_, _ = fmt.Sscan(cursorText, &from.version, &from.readAt, &from.origin) // without one, it reads from the start
	listing, to := store.Listing{ChangesOnly: from.version > 0}, from
	b := begin()
	b.Queue(s.sql(`SELECT weir_clock(), concat(extract(epoch FROM pg_postmaster_start_time()), '/', pg_relation_filenode('weir_listed'))`)).
		QueryRow(func(row pgx.Row) error { return row.Scan(&to.readAt, &to.origin) })
	b.Queue(s.sql(`SELECT value, deleted, version FROM weir_listed WHERE collection = $1 AND version > $2 ORDER BY version`),
		collection, from.version).Query(func(rows pgx.Rows) error {
		var value []byte
		var deleted bool
		_, err := pgx.ForEachRow(rows, []any{&value, &deleted, &to.version}, func() error {
			if listing.ChangesOnly || !deleted {
				listing.Values = append(listing.Values, value)
			}
			return nil
		})
		return err
	})
	if err := s.commit(ctx, b); err != nil {
		return store.Listing{}, err
	}
	mayMissChanges := to.origin != from.origin || to.readAt-from.readAt > listedKeptFor.Microseconds()/2
	if listing.ChangesOnly && mayMissChanges {
		return s.ListRecords(ctx, collection, "")
	}
	listing.Cursor = fmt.Sprint(to.version, " ", to.readAt, " ", to.origin)
	listing.Now = time.UnixMicro(int64(s.timeAt(algo.Micros(to.readAt))))
	return listing, nil
}
