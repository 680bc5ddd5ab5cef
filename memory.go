package weir

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/shared"
	"github.com/weir/weir/internal/table"
	"github.com/weir/weir/store"
)

const (
	// DefaultMaxMemory is a memory store's cap in bytes, unless [WithMaxMemory] sets another.
	DefaultMaxMemory = table.DefaultMaxBytes
	minMaxMemory     = 4 << 10
)

// MemoryStore keeps counts in this process, within a cap. It starts no goroutine
// and needs no closing.
//
// At the cap the least-used keys of the largest rule are evicted. A key that is out of
// budget or paused never is. If nothing can go, a rule's new keys share one budget.
// Open tickets may take a quarter of the cap, and past that the oldest are evicted.
type MemoryStore struct {
	table  *table.Table
	clock  *clock.Steady // nil for the system's
	client *shared.Client
}

// A MemoryOption configures [NewMemoryStore].
type MemoryOption func(*memoryConfig)

type memoryConfig struct {
	maxBytes int64
	clock    *clock.Steady
}

// WithMaxMemory caps the bytes that a memory store keeps, at no less than 4 KiB. Against the cap count:
//
//   - 40 bytes for a bucket, and 66 for each window that a key is counted under;
//   - 120 for a log or a concurrent limit, and 24 to 48 for each decision that still counts;
//   - 80 more after a pause, a reset, a bucket's refund, or a change of rate, zone, first day or algorithm;
//   - 238 for an open ticket.
//
// A rule above its equal share leaves the other rules' unused shares free, up to half of the cap.
func WithMaxMemory(bytes int64) MemoryOption {
	return func(c *memoryConfig) { c.maxBytes = max(bytes, minMaxMemory) }
}

// WithClock makes a memory store decide at the times that now gives, to judge recorded
// traffic for instance. If now steps back, time stands still until it has caught up.
// A clock that starts before 1970, as time.Time{} does, is moved to a later year with the same calendar.
// Waits still sleep on the system clock; [testing/synctest] controls both.
func WithClock(now func() time.Time) MemoryOption {
	return func(c *memoryConfig) { c.clock = clock.NewSteady(now) }
}

// NewMemoryStore returns an empty store. Limiters share counts if they share a store and a name.
func NewMemoryStore(opts ...MemoryOption) *MemoryStore {
	c := newMemoryConfig(opts)
	t := table.New(c.maxBytes, rand.Uint64(), c.clock)
	return &MemoryStore{t, c.clock, shared.InMemory(t)}
}

func newMemoryConfig(opts []MemoryOption) memoryConfig {
	c := memoryConfig{maxBytes: DefaultMaxMemory}
	for _, opt := range opts {
		opt(&c)
	}
	return c
}

// Apply implements [Store].
func (m *MemoryStore) Apply(_ context.Context, ops []store.Op) error { return m.table.Apply(ops) }

// ApplyRecords implements [store.Records].
func (m *MemoryStore) ApplyRecords(ctx context.Context, ops []store.RecordOp) error {
	return m.table.Records.ApplyRecords(ctx, ops)
}

// ListRecords implements [store.Records].
func (m *MemoryStore) ListRecords(ctx context.Context, collection, cursor string) (store.Listing, error) {
	return m.table.Records.ListRecords(ctx, collection, cursor)
}

// Sweep drops every key whose budget is whole again and frees its memory.
// Decisions do the same in passing, so only an idle store gains by it.
func (m *MemoryStore) Sweep() { m.table.Sweep() }

// MemoryStats describes a [MemoryStore].
type MemoryStats struct {
	Keys      int64 // kept now, including those not yet swept
	Bytes     int64 // allocated for them
	Evictions int64 // keys dropped at the cap while part of their budget was used
	Overflows int64 // requests for whose key there was no room
}

// Stats returns the store's figures.
func (m *MemoryStore) Stats() MemoryStats { return MemoryStats(m.table.Stats()) }
