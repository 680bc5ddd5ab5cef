package alerts

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/weir/weir/store"
)

// The collections. Each has an event's id as its key.
const (
	pendingEvents = "alerts1"       // listed; events that are still to be delivered
	claims        = "alerts1-claim" // a node is sending the event, or it is waiting for its next try
	markers       = "alerts1-sent"  // the event has been delivered, or given up
)

const (
	storeTimeout = 2 * time.Second
	// markerMargin lets a marker outlive its window for the sake of nodes that are late to add the event.
	markerMargin = 5 * time.Minute
)

// An outbox keeps events in the store's records. An event is pending before anything else is written of it, and
// until its marker has been, so a node that is killed between any two writes loses nothing.
type outbox struct {
	records store.Records
	size    atomic.Int64 // pending events, as far as this node knows

	// Only list uses these.
	cursor  string
	pending map[string]*event
}

func (o *outbox) apply(ctx context.Context, op store.RecordOp) (found bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	op.Listed = op.Collection == pendingEvents
	ops := []store.RecordOp{op}
	err = o.records.ApplyRecords(ctx, ops)
	return ops[0].Found, err
}

func encode(e *event) []byte {
	text, _ := json.Marshal(e) // it is plain data, and its key is printable
	return text
}

// add makes e pending, unless it has been delivered.
func (o *outbox) add(ctx context.Context, e *event) error {
	if sent, err := o.isSent(ctx, e); sent || err != nil {
		return err
	}
	// It outlasts giveUpAfter, so that some node sees it expire and says so.
	op := store.RecordOp{Verb: store.PutRecord, Collection: pendingEvents, Key: e.ID, Value: encode(e), TTL: 2 * giveUpAfter}
	_, err := o.apply(ctx, op)
	if err == nil {
		o.size.Add(1)
	}
	return err
}

func (o *outbox) isSent(ctx context.Context, e *event) (bool, error) {
	return o.apply(ctx, store.RecordOp{Verb: store.GetRecord, Collection: markers, Key: e.ID})
}

// claim reports whether this node is the one to send e for the next while.
func (o *outbox) claim(ctx context.Context, e *event, ttl time.Duration) (bool, error) {
	taken, err := o.apply(ctx, store.RecordOp{Verb: store.CreateRecord, Collection: claims, Key: e.ID, TTL: ttl})
	return !taken && err == nil, err
}

// extendClaim keeps others from e for longer. If it fails, they at worst send e again.
func (o *outbox) extendClaim(ctx context.Context, e *event, ttl time.Duration) {
	_, _ = o.apply(ctx, store.RecordOp{Verb: store.ExtendRecord, Collection: claims, Key: e.ID, TTL: ttl})
}

// finish marks e as sent, and then takes it out of the pending events.
func (o *outbox) finish(ctx context.Context, e *event) error {
	ttl := max(time.Until(e.Data.WindowEnd), 0) + markerMargin
	if _, err := o.apply(ctx, store.RecordOp{Verb: store.PutRecord, Collection: markers, Key: e.ID, TTL: ttl}); err != nil {
		return err
	}
	tombstone := encode(&event{ID: e.ID})
	_, err := o.apply(ctx, store.RecordOp{Verb: store.DeleteRecord, Collection: pendingEvents, Key: e.ID, Value: tombstone})
	return err
}

// list brings o.pending up to date. It passes over a record that it cannot read, and returns the error.
func (o *outbox) list(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	listing, err := o.records.ListRecords(ctx, pendingEvents, o.cursor)
	if err != nil {
		return err
	}
	if !listing.ChangesOnly {
		o.pending = map[string]*event{}
	}
	for _, value := range listing.Values {
		e := new(event)
		switch unreadable := json.Unmarshal(value, e); {
		case unreadable != nil:
			err = fmt.Errorf("a pending alert is damaged: %w", unreadable)
		case e.Type == "":
			delete(o.pending, e.ID)
		default:
			o.pending[e.ID] = e
		}
	}
	o.cursor = listing.Cursor
	o.size.Store(int64(len(o.pending)))
	return err
}
