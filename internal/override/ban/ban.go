// Package ban lists the callers whom a rule's block_for has shut out, as records in a store.
// The records are only for operators to read: what refuses a caller is the pause on their count.
package ban

import (
	"context"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/store"
)

const collection = "bans"

// An Entry is one ban or, if it has LeftOut, a node's note of those that it had no room to list.
type Entry struct {
	override.Ref `json:",inline"`
	MaskedKey    string    `json:"key,omitzero"`
	StoreKey     []byte    `json:"store_key,omitempty"` // only if MaskedKey hides none of it
	Created      time.Time `json:"created,omitzero"`
	Expires      time.Time `json:"expires"`
	LeftOut      int       `json:"left_out,omitzero"`
}

// Write stores the entries, all or none. It removes any that has ended by now.
func Write(ctx context.Context, records store.Records, entries []Entry, now time.Time) error {
	ops := make([]store.RecordOp, len(entries))
	for i, e := range entries {
		value, err := json.Marshal(e, override.JSON)
		if err != nil {
			return err
		}
		ops[i] = store.RecordOp{Verb: store.DeleteRecord, Collection: collection, Key: e.Key(), Listed: true, Value: value}
		if e.Expires.After(now) {
			ops[i].Verb, ops[i].TTL = store.PutRecord, max(e.Expires.Sub(now), time.Millisecond)
		}
	}
	return records.ApplyRecords(ctx, ops)
}

// List returns the entries that have not ended, in any order.
func List(ctx context.Context, records store.Records) ([]Entry, error) {
	listing, err := records.ListRecords(ctx, collection, "")
	if err != nil {
		return nil, err
	}
	var all []Entry
	seen := map[override.Ref]bool{}
	for _, value := range listing.Values {
		var e Entry
		if err := json.Unmarshal(value, &e, override.JSON); err != nil {
			return nil, fmt.Errorf("a listed ban cannot be read: %w", err)
		}
		if e.Expires.After(listing.Now) && !seen[e.Ref] {
			all, seen[e.Ref] = append(all, e), true
		}
	}
	return all, nil
}
