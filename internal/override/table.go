package override

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/internal/throttle"
	"github.com/weir/weir/store"
)

// A Table is this process's copy of the overrides in a store. It is safe for concurrent use.
type Table struct {
	mu      sync.RWMutex
	entries map[Ref]*Entry
	counts  map[string]*atomic.Int64 // of each rule's entries

	blockCount        *atomic.Int64 // that of EveryRule
	blockedAttributes atomic.Pointer[[][]string]

	records          store.Records
	clockOffset      atomic.Int64 // how far the store's clock is ahead
	started          sync.Once
	pollFailed       bool
	writing          sync.Mutex
	reading          sync.Mutex // guards cursor
	cursor           string
	sweeps, warnings throttle.Throttle
}

func newTable(records store.Records) *Table {
	t := &Table{records: records, entries: map[Ref]*Entry{}, counts: map[string]*atomic.Int64{}}
	t.blockCount = t.Count(EveryRule)
	t.blockedAttributes.Store(new([][]string))
	return t
}

// Count returns the live count of a rule's entries, which is read-only. While it is 0, Find is not worth asking.
func (t *Table) Count(rule string) *atomic.Int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts[rule] == nil {
		t.counts[rule] = new(atomic.Int64)
	}
	return t.counts[rule]
}

// unexpired returns the entry that ref names, even if it is a copy, or nil.
func (t *Table) unexpired(ref Ref) *Entry {
	t.mu.RLock()
	e := t.entries[ref]
	t.mu.RUnlock()
	if e == nil || !e.Expires.IsZero() && e.Expired(t.Now()) {
		return nil
	}
	return e
}

// List returns the overrides and blocks in force, by rule and then by masked key. It leaves out copies.
func (t *Table) List() []Entry {
	t.mu.RLock()
	refs := slices.Collect(maps.Keys(t.entries))
	t.mu.RUnlock()
	var all []Entry
	for _, ref := range refs {
		if e := t.Find(ref); e != nil {
			all = append(all, *e)
		}
	}
	slices.SortFunc(all, Compare)
	return all
}

// WithID returns what [Table.List] has with this id.
func (t *Table) WithID(id ID) (found []Entry) {
	t.mu.RLock()
	rules := slices.Sorted(maps.Keys(t.counts))
	t.mu.RUnlock()
	for _, rule := range rules {
		if e := t.Find(Ref{rule, id}); e != nil {
			found = append(found, *e)
		}
	}
	return found
}

// Records returns where the overrides are stored.
func (t *Table) Records() store.Records { return t.records }

// apply shows changes that the store has.
func (t *Table) apply(changes []Entry) {
	t.blockedAttributes.Store(withAttributesOf(changes, *t.blockedAttributes.Load()))
	for _, change := range changes {
		ref, count := change.Ref(), t.Count(change.Rule)
		t.mu.Lock()
		before := len(t.entries)
		if change.Limit.IsZero() {
			delete(t.entries, ref)
		} else {
			t.entries[ref] = &change
		}
		count.Add(int64(len(t.entries) - before))
		t.mu.Unlock()
	}
}

// replace shows all that the store has. An override that stays is never out of force meanwhile.
func (t *Table) replace(all []Entry) {
	t.mu.RLock()
	gone := maps.Clone(t.entries)
	t.mu.RUnlock()
	for _, e := range all {
		delete(gone, e.Ref())
	}
	for _, e := range gone {
		all = append(all, e.removal())
	}
	t.apply(all)
	t.blockedAttributes.Store(withAttributesOf(all, nil))
}

// hasRoomFor reports whether the changes leave at most [store.MaxListed] overrides.
func (t *Table) hasRoomFor(changes []Entry) bool {
	if t.len()+len(changes) > store.MaxListed || t.sweeps.Allow(sweepEvery) {
		t.sweep()
	}
	count := t.len()
	for _, change := range changes {
		if t.unexpired(change.Ref()) != nil {
			count--
		}
		if !change.Limit.IsZero() {
			count++
		}
	}
	return count <= store.MaxListed
}

func (t *Table) len() int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.entries)
}

// sweep frees the memory of overrides that have expired.
func (t *Table) sweep() {
	now := t.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	for ref, e := range t.entries {
		if e.Expired(now) {
			delete(t.entries, ref)
			t.counts[ref.Rule].Add(-1)
		}
	}
}
