// Package table keeps keys' states in flat, sharded hash tables under a memory cap.
//
// A key is known only by a seeded 64-bit fingerprint. Fingerprints spread evenly,
// so each shard is a small copy of the whole: it has an equal part of the cap, and
// grows, sweeps and evicts by itself, which keeps every pause short.
package table

import (
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/zeebo/xxh3"

	"github.com/weir/weir/internal/algo"
)

const (
	shardBytes = 512 << 10         // a shard's part of the cap is between this and half of it
	maxShards  = 1 << 13           // reached at a cap of 4 GiB; past it shards grow
	sweepEvery = algo.Micros(50e3) // how often a caller sweeps the next shard

	// MaxLabels is the most pairs of a rule and a limit that one table tells apart.
	MaxLabels = 1 << 18
)

// Table is safe for concurrent use.
type Table struct {
	shards    []atomic.Pointer[Shard] // made on first use
	shift     uint8                   // leaves a fingerprint's shard number
	nextSweep atomic.Int64
	hand      atomic.Uint32

	id       uint64
	seed     uint64
	maxBytes int64
	// large is the size of the ledgers that are too large for a shard's part.
	// They may take a quarter of the cap, at the expense of all shards.
	large     atomic.Int64
	evictions atomic.Int64

	mu        sync.Mutex
	rules     map[string]*rule
	ruleCount atomic.Int64
	labelByID atomic.Pointer[[]*Label]
	labels    sync.Map // labelKey to *Label
}

type rule struct {
	name  string
	index int
	seed  uint64
}

// A Label is a rule's name with one of its limits. A state records the label it was written under.
type Label struct {
	Limit algo.Limit
	table *Table
	seed  uint64
	tag   tag
	one   algo.Price // of one unit, under a token bucket
	rule  *rule
}

type labelKey struct {
	name  string
	limit algo.Limit
}

var tables atomic.Uint64

// New returns an empty table that stays within maxBytes. The seed is to be random and secret.
func New(maxBytes int64, seed uint64) *Table {
	shardBits := bits.Len64(uint64(min((maxBytes-1)/shardBytes, maxShards-1)))
	t := &Table{
		shards:   make([]atomic.Pointer[Shard], 1<<shardBits),
		shift:    uint8(63 - shardBits),
		id:       tables.Add(1),
		seed:     seed,
		maxBytes: maxBytes,
		rules:    map[string]*rule{},
	}
	t.labelByID.Store(new([]*Label))
	return t
}

// Label returns the one label for a rule's name and a limit, or nil past MaxLabels.
// From then on the rule has a claim to an equal share of the cap.
func (t *Table) Label(name string, limit algo.Limit) *Label {
	key := labelKey{name, limit}
	if l, ok := t.labels.Load(key); ok {
		return l.(*Label)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if l, ok := t.labels.Load(key); ok {
		return l.(*Label)
	}
	byID := *t.labelByID.Load()
	if len(byID) == MaxLabels {
		return nil
	}
	r := t.rules[name]
	if r == nil {
		r = &rule{name, len(t.rules), xxh3.HashStringSeed(name, t.seed)}
		t.rules[name] = r
		t.ruleCount.Add(1)
	}
	l := &Label{Limit: limit, table: t, seed: r.seed, tag: tag(len(byID)) << spareBits, rule: r}
	if limit.Kind == algo.TokenBucket {
		l.one = limit.Price(1)
	}
	byID = append(byID, l)
	t.labelByID.Store(&byID)
	t.labels.Store(key, l)
	return l
}

func (t *Table) labelOf(tag tag) *Label { return (*t.labelByID.Load())[tag>>spareBits] }

// A Place is where one key of one rule is kept.
type Place struct {
	*Shard
	hash uint64
}

// Place returns the place of key.
func (l *Label) Place(key string) Place {
	return l.table.place(xxh3.HashStringSeed(key, l.seed))
}

// Overflow returns the place that a rule's keys share when there is no room for them.
func (l *Label) Overflow() Place { return l.table.place(l.seed) }

func (t *Table) place(hash uint64) Place {
	if p := t.find(hash); p.Shard != nil {
		return p
	}
	i := t.shardOf(hash)
	t.shards[i].CompareAndSwap(nil, &Shard{table: t, rank: t.id*maxShards + i})
	return t.find(hash)
}

// find is place, with no Shard if that has yet to be made.
func (t *Table) find(hash uint64) Place { return Place{t.shards[t.shardOf(hash)].Load(), max(hash, 1)} }

func (t *Table) shardOf(hash uint64) uint64 { return hash >> 1 >> (t.shift & 63) }

// Tend sweeps the next shard if it is time to. Callers do this in passing, with
// no shard locked, so that idle keys are dropped without a goroutine.
func (l *Label) Tend(now algo.Micros) {
	if int64(now) >= l.table.nextSweep.Load() {
		l.table.sweepNext(now)
	}
}

func (t *Table) sweepNext(now algo.Micros) {
	if due := t.nextSweep.Load(); int64(now) >= due && t.nextSweep.CompareAndSwap(due, int64(now+sweepEvery)) {
		t.shards[int(t.hand.Add(1))%len(t.shards)].Load().tidy(now)
	}
}

// Sweep drops every state that equals a fresh key's, one shard at a time.
func (t *Table) Sweep(now algo.Micros) {
	for i := range t.shards {
		t.shards[i].Load().tidy(now)
	}
}

// Stats returns how many states are kept, the bytes allocated for them, and
// how many were evicted while still in use.
func (t *Table) Stats() (states, bytes, evictions int64) {
	for i := range t.shards {
		if s := t.shards[i].Load(); s != nil {
			s.mu.Lock()
			states += int64(s.buckets.used + s.windows.used + s.ledgers.used)
			bytes += s.allocated()
			s.mu.Unlock()
		}
	}
	return states, bytes + t.large.Load(), t.evictions.Load()
}
