package history

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/weir/weir/store"
)

// The collections' names have the version of the format.
const (
	directoryCollection = "history.1"
	rowsCollection      = "history.1.rows"
)

// A kind says what a segment is.
type kind string

const (
	kindDraft   kind = "draft" // one node's count of one hour
	kindHour    kind = "hour"
	kindDay     kind = "day"
	kindGarbage kind = "garbage" // not yet whole, or replaced; its records are to be deleted
	kindDeleted kind = "deleted" // a tombstone
)

// A segment is the directory's entry for the rows of one rule in one hour or day.
type segment struct {
	Name    string    `json:"name"`
	Kind    kind      `json:"kind"`
	Rule    string    `json:"rule,omitzero"`
	Start   time.Time `json:"start,omitzero"`
	KeepSec int64     `json:"keep,omitzero"` // the rule's history

	// Lanes has a bit for each lane that has a record. If Whole is set, that of lane 0 has all the rows.
	Lanes uint64 `json:"lanes,omitzero"`
	Whole bool   `json:"whole,omitzero"`
	// Bytes is the most that the records take, and Demand what they would without the cap.
	Bytes  int64  `json:"bytes,omitzero"`
	Demand demand `json:"demand,omitzero"`
	// Capped says that some callers were left out.
	Capped bool `json:"capped,omitzero"`

	// Flushed is when a draft's node last wrote it, on the store's clock, and Finished that it will not again.
	Flushed  time.Time `json:"flushed,omitzero"`
	Finished bool      `json:"finished,omitzero"`
}

func (s *segment) expires() time.Time {
	keep := time.Duration(s.KeepSec) * time.Second
	if s.Kind == kindHour {
		return s.Start.Add(time.Hour + min(keep, HoursKeptFor))
	}
	return s.Start.Truncate(Day).Add(Day + keep)
}

// ttl is how long the store keeps a segment if no node is left to delete it.
func (s *segment) ttl(now time.Time) time.Duration { return max(s.expires().Sub(now), 0) + time.Hour }

// A directory is this node's copy of the list of segments.
type directory struct {
	store store.Records

	mu       sync.Mutex
	cursor   string
	segments map[string]segment
}

// list returns the segments as they were at one moment, and the time on the store's clock.
func (d *directory) list(ctx context.Context) ([]segment, time.Time, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	listing, err := d.follow(ctx)
	if err == nil && !listing.ChangesOnly && listing.Cursor != "" {
		listing, err = d.follow(ctx) // a whole listing may have seen half of a change
	}
	return slices.Collect(maps.Values(d.segments)), listing.Now, err
}

func (d *directory) follow(ctx context.Context) (store.Listing, error) {
	listing, err := d.store.ListRecords(ctx, directoryCollection, d.cursor)
	if err != nil {
		return listing, err
	}
	if !listing.ChangesOnly {
		d.segments = map[string]segment{}
	}
	d.cursor = ""
	for _, value := range listing.Values {
		var s segment
		if err := json.Unmarshal(value, &s); err != nil {
			return listing, fmt.Errorf("the history's directory is damaged: %w", err)
		}
		d.segments[s.Name] = s
		if s.Kind == kindDeleted {
			delete(d.segments, s.Name)
		}
	}
	d.cursor = listing.Cursor
	return listing, nil
}

// put changes the directory in one atomic step.
func (h *History) put(ctx context.Context, segments ...segment) error {
	ops := make([]store.RecordOp, len(segments))
	for i, s := range segments {
		value, err := json.Marshal(s)
		if err != nil {
			return err
		}
		ops[i] = store.RecordOp{
			Verb: store.PutRecord, Collection: directoryCollection, Key: s.Name, Listed: true,
			Value: value, TTL: s.ttl(h.Now()),
		}
		if s.Kind == kindDeleted {
			ops[i].Verb = store.DeleteRecord
		}
	}
	return h.Store.ApplyRecords(ctx, ops)
}

// matching returns the segments that pass a test.
func matching(all []segment, test func(segment) bool) []segment {
	return slices.DeleteFunc(slices.Clone(all), func(s segment) bool { return !test(s) })
}

// shareOut allots a budget among some segments and one more, whose share is the last.
func shareOut(budget int64, segments []segment, more demand) []int64 {
	var demands []demand
	for _, s := range segments {
		demands = append(demands, s.Demand)
	}
	return allot(budget, append(demands, more))
}
