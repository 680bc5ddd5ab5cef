package store

import (
	"context"
	"time"
)

// Records is a store's ability to keep small values that expire. Tickets and overrides need it.
type Records interface {
	// ApplyRecords runs ops in order, as one atomic step on the store's own clock. They are either
	// one op that is not Listed, or any number of Listed ops on one collection.
	// It returns by the time ctx ends, and keeps no reference to ops.
	ApplyRecords(ctx context.Context, ops []RecordOp) error

	// ListRecords returns the values of a listed collection. cursor is "", or that of an earlier
	// Listing, in which case the store may return only the changes since. A simple store ignores it.
	ListRecords(ctx context.Context, collection, cursor string) (Listing, error)
}

// MaxListed is the most records that a listed collection needs to hold.
// A store may refuse more, with [ErrFull].
const MaxListed = 100_000

// A RecordVerb says what a [RecordOp] does. To every verb, a record that has expired does not exist.
type RecordVerb uint8

const (
	// GetRecord reads the record into Value.
	GetRecord RecordVerb = iota
	// PutRecord creates or replaces the record, with Value and TTL.
	PutRecord
	// ExtendRecord gives the record a new TTL, if it exists.
	ExtendRecord
	// DeleteRecord removes the record.
	DeleteRecord
	// CreateRecord is a PutRecord if the record does not exist, and otherwise changes nothing.
	CreateRecord
)

// A RecordOp is one operation on one record.
type RecordOp struct {
	Verb            RecordVerb
	Collection, Key string // UTF-8 text

	// Listed is set on every op of a collection that is read with ListRecords, and only so.
	// Such an op is a PutRecord or a DeleteRecord. A store may keep all other records
	// spread over its servers, and may evict them when it is full.
	Listed bool

	// Value is what to put, or what was read. On a Listed DeleteRecord it is
	// a tombstone: what a [Listing] of changes has in place of the record.
	Value []byte
	TTL   time.Duration // from now; 0 for no expiry

	// Found is set by the store: whether the record existed before the op. A Listed op need not set it.
	Found bool
}

// A Listing is what a collection holds, or how it has changed.
type Listing struct {
	// Values has each record's value, in any order. It may repeat some, or include expired ones.
	Values [][]byte
	// ChangesOnly says that Values has instead the Value of each op since the cursor, oldest first.
	ChangesOnly bool
	Cursor      string
	Now         time.Time // on the store's clock
}
