// Package redisstore keeps Weir's counts in Redis 7 or Valkey, so that a fleet shares each limit.
// It works with one server, Sentinel and Cluster.
//
// Decisions are exact, on Redis's clock. Those that arrive together are sent as one call of
// one script. None is ever sent twice, and none runs after its caller has given up.
package redisstore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/weir/weir/internal/algo"
	"github.com/weir/weir/internal/remote"
	"github.com/weir/weir/internal/storewait"
	"github.com/weir/weir/store"
)

// DefaultPrefix starts every key, unless [WithPrefix] sets another.
const DefaultPrefix = "weir:"

// ErrClosed is the error of a store that has been closed.
var ErrClosed = errors.New("redisstore: the store is closed")

// Store is a [store.Store] in Redis. It is safe for concurrent use.
type Store struct {
	prefix string
	log    *slog.Logger
	clock  func() time.Time // a test's, in place of Redis's

	route    atomic.Pointer[route]
	checkErr atomic.Pointer[error] // set until every command has been seen to work
	owned    bool                  // whether Close closes the client

	isPrimary func(rueidis.Client) bool // set under Sentinel

	calls, decisions atomic.Int64

	directCaller atomic.Pointer[context.Context] // set while a caller sends for itself
	redialUntil  atomic.Int64                    // on the local clock

	life *remote.Life
}

// A route is how to reach Redis at present.
type route struct {
	client rueidis.Client // nil until Redis has been reached
	err    error          // why it has not
	queues []*nodeQueue
	bySlot *[slotCount]uint16 // each slot's queue, on a Cluster
}

// queueOf returns the queue of the keys tagged with d, and their slot, which is 0 if there is no Cluster.
func (r *route) queueOf(d *digest) (q *nodeQueue, slot uint16) {
	if r.bySlot == nil {
		return r.queues[0], 0
	}
	slot = d.slot()
	return r.queues[r.bySlot[slot]], slot
}

// An Option configures a store.
type Option func(*Store)

// WithPrefix starts every key with prefix, which cannot have braces. Stores with different prefixes share nothing.
func WithPrefix(prefix string) Option { return func(s *Store) { s.prefix = prefix } }

// WithLogger logs outages and warnings to log instead of [slog.Default].
func WithLogger(log *slog.Logger) Option { return func(s *Store) { s.log = log } }

// New returns a store on a client of the caller's, which Close leaves open.
// The client's ConnLifetime must be 0, or it may send a charge twice.
func New(client rueidis.Client, opts ...Option) (*Store, error) {
	s, err := newStore(opts)
	if err != nil {
		return nil, err
	}
	if err := s.adopt(client); err != nil {
		_ = s.Close()
		return nil, fmt.Errorf("redisstore: Redis refuses these settings: %w", err)
	}
	return s, nil
}

func newStore(opts []Option) (*Store, error) {
	s := &Store{prefix: DefaultPrefix, log: slog.Default(), life: remote.NewLife()}
	for _, opt := range opts {
		opt(s)
	}
	if strings.ContainsAny(s.prefix, "{}") {
		return nil, fmt.Errorf("%w key prefix %q: braces would put every key in one Cluster slot",
			store.ErrInvalid, s.prefix)
	}
	s.route.Store(&route{err: remote.NotApplied(errors.New("redisstore: still connecting"))})
	return s, nil
}

// Apply implements [store.Store]. It fails at once while Redis is known to be down.
func (s *Store) Apply(ctx context.Context, ops []store.Op) error {
	route := s.route.Load()
	switch {
	case len(ops) == 0:
		return nil
	case len(ops) > store.MaxOps:
		return fmt.Errorf("%w decision of %d checks: the most on Redis is %d",
			store.ErrInvalid, len(ops), store.MaxOps)
	case route.client == nil:
		return route.err
	}
	for i := 1; i < len(ops) && route.bySlot != nil; i++ {
		if ops[i].Key != ops[0].Key {
			return fmt.Errorf("%w ops: on a Cluster, one step takes one key", store.ErrInvalid)
		}
	}
	r, err := s.submit(ctx, route, func(r *request, now algo.Micros) error { return r.encode(s.prefix, ops, now) })
	if err != nil {
		return err
	}
	r.report(ops)
	r.release()
	return nil
}

// submit returns a request that the script has answered. encode fills it, given an estimate of Redis's time.
func (s *Store) submit(ctx context.Context, route *route, encode func(*request, algo.Micros) error) (*request, error) {
	r := requests.Get().(*request)
	r.Start(ctx)
	clock := s.estimate(route.queues[0], r.Begun)
	for {
		if err := encode(r, clock); err != nil {
			return nil, err
		}
		q, slot := route.queueOf(&r.digest)
		r.slot = slot
		ran, err := q.Do(ctx, r)
		if err != nil {
			return nil, err
		}
		if ran {
			return r, nil
		}
		if err := r.Renew(ctx); err != nil {
			return nil, err
		}
		clock = max(r.clock, s.estimate(q, remote.Now()))
	}
}

// estimate returns a time that the clock of a queue's server has surely reached at a local time.
func (s *Store) estimate(q *nodeQueue, local algo.Micros) algo.Micros {
	if s.clock != nil {
		return algo.Micros(s.clock().UnixMicro())
	}
	return q.ClockAt(local)
}

// KeysApart implements [store.Sharded]: on a Cluster, only checks with the same key are atomic together.
func (s *Store) KeysApart() bool {
	route := s.route.Load()
	return route.client == nil || route.bySlot != nil
}

// Err returns why Redis, or a primary of the Cluster, is held to be down; or nil.
func (s *Store) Err() error {
	route := s.route.Load()
	if route.client == nil {
		return route.err
	}
	if err := s.checkErr.Load(); err != nil {
		return *err
	}
	for _, q := range route.queues {
		if err := q.Err(); err != nil {
			return err
		}
	}
	return nil
}

// RoundTrip implements [store.Measured]. On a Cluster it is that of the furthest primary.
// It is doubled just after a connection was lost, since a call may then have to dial.
func (s *Store) RoundTrip() time.Duration {
	var longest algo.Micros
	for _, q := range s.route.Load().queues {
		longest = max(longest, q.RoundTrip())
	}
	matters := longest > algo.Span(storewait.Shortest/8)
	if matters && remote.Now() < algo.Micros(s.redialUntil.Load()) {
		longest *= 2
	}
	return longest.Duration()
}

// Busy implements [store.Measured].
func (s *Store) Busy() (busy bool) {
	for _, q := range s.route.Load().queues {
		if q.IsIdle() {
			continue
		}
		if !q.IsAnswering() {
			return false
		}
		busy = true
	}
	return busy
}

// Stats counts a store's traffic. Keeping or reading a ticket counts as a decision.
type Stats struct {
	Calls     int64 // runs of the script that had a decision
	Decisions int64 // sent in them
}

// Stats returns the counts since the store was opened.
func (s *Store) Stats() Stats { return Stats{s.calls.Load(), s.decisions.Load()} }

// OnClose implements [store.CloseNotifier].
func (s *Store) OnClose(flush func(context.Context) error) { s.life.OnClose(flush) }

// Close gives leases back and sends the charges that are still queued, for at most
// a second, and then stops the store. It reports what could not be sent.
func (s *Store) Close() error {
	return s.life.Close(ErrClosed, func() {
		last := s.route.Swap(&route{err: ErrClosed})
		for _, q := range last.queues {
			q.Drain()
		}
		if last.client != nil && s.owned {
			last.client.Close()
		}
	})
}
