package weir

import (
	"fmt"
	"time"

	"github.com/weir/weir/internal/algo"
	"github.com/weir/weir/internal/shared"
	"github.com/weir/weir/internal/storewait"
)

// DefaultTimeout is the shortest that the default wait for a shared store can be. See [WithTimeout].
const DefaultTimeout = storewait.Shortest

// DefaultSyncEvery is the usual interval for [WithPeriodicSync], and that of a policy's rules.
const DefaultSyncEvery = 100 * time.Millisecond

// A FailureMode says what a limiter does while its store cannot answer.
type FailureMode string

const (
	// FailLocal has each process enforce the limit by itself, carrying on from the standing that it last saw.
	// The store gets those charges when it is back. It is the default.
	FailLocal FailureMode = shared.FailLocal
	// FailAllow admits every request. The store gets those charges too.
	FailAllow FailureMode = shared.FailAllow
	// FailDeny fails every request with [ErrStoreUnavailable]. On a memory store
	// with no room for a key it fails with [ErrStoreFull], rather than share a budget.
	FailDeny FailureMode = shared.FailDeny
)

// An Option configures [New].
type Option func(*config)

type config struct {
	timeoutSet bool
	store      Store
	local      *MemoryStore
	onError    FailureMode
	fallback   Limit
	timeout    time.Duration
	lease      bool
	periodic   bool
	syncEvery  time.Duration
	observer   Observer
}

// WithStore keeps the counts in store. Limiters and policy rules that have the
// same store and name share one count for each key.
func WithStore(store Store) Option { return func(c *config) { c.store = store } }

// OnStoreError sets what the limiter does while its store cannot answer.
func OnStoreError(mode FailureMode) Option { return func(c *config) { c.onError = mode } }

// WithFallback sets a limit that each process also enforces under [FailLocal]: its share of the fleet's, say.
func WithFallback(limit Limit) Option { return func(c *config) { c.fallback = limit } }

// WithLocalStore keeps the local copy of a shared store's counts, and the charges that are
// still to be sent, within the cap of store, instead of in one with the default cap.
func WithLocalStore(store *MemoryStore) Option { return func(c *config) { c.local = store } }

// WithTimeout sets the longest that a decision waits for a shared store, as a hard bound.
// Without it the wait is 50 ms or four measured round trips, whichever is longer, up to 1 s,
// and leaves out time in which this process did not run.
func WithTimeout(d time.Duration) Option {
	return func(c *config) { c.timeout, c.timeoutSet = d, true }
}

// WithLease has this process take slices of a busy key's budget from a shared store and
// spend them without asking. The fleet never admits more than the store handed out, and
// Remaining becomes an estimate. It takes token buckets, fixed windows and calendar quotas.
func WithLease() Option { return func(c *config) { c.lease = true } }

// WithPeriodicSync has this process decide from its own copy of each key's standing, with no wait, and
// exchange charges with a shared store at an interval, from 1 ms to 1 min. The fleet may then admit more than the
// limit: a process does not know of others' charges for two intervals and a round trip, and takes a key that is
// new to it as unused for that long. It takes buckets, fixed and sliding windows, and calendar quotas.
func WithPeriodicSync(every time.Duration) Option {
	return func(c *config) { c.periodic, c.syncEvery = true, every }
}

// An Observer hears of a limiter's part in each decision but a peek, unless only another limiter refused.
// A wait is one decision. With an error, fits is false.
// It runs on the caller's goroutine, so it must be quick and safe for concurrent use.
type Observer func(name string, fits bool, err error)

// WithObserver sets the limiter's observer. Package weirprom has one for Prometheus.
func WithObserver(observer Observer) Option { return func(c *config) { c.observer = observer } }

func (c *config) settings() *shared.Settings {
	s := &shared.Settings{Timeout: c.timeout, OnError: string(c.onError), Lease: c.lease, SyncEvery: c.syncEvery}
	s.Fallback = c.fallback.Numbers()
	if c.local != nil {
		s.Local = c.local.table
	}
	return s
}

func (c *config) validate(name string, limit Limit) error {
	kind, fallback := limit.n.Kind, c.fallback.n.Kind
	var cause string
	switch {
	case c.onError != FailLocal && c.onError != FailAllow && c.onError != FailDeny:
		cause = fmt.Sprintf("the failure mode is %q, and must be local, allow or deny", string(c.onError))
	case c.timeoutSet && c.timeout <= 0:
		cause = fmt.Sprintf("the store timeout is %v, and must be above 0", c.timeout)
	case c.lease && kind.Shape() != algo.NoShape && !shared.CanLease(limit.Algorithm()):
		cause = fmt.Sprintf("%v cannot be leased; only token buckets, fixed windows and calendar quotas can", limit)
	case c.periodic && c.lease:
		cause = "a limit cannot be both leased and synced periodically; choose one"
	case c.periodic && (c.syncEvery < time.Millisecond || c.syncEvery > time.Minute):
		cause = fmt.Sprintf("the sync interval is %v, and must be from 1ms to 1min", c.syncEvery)
	case c.periodic && kind.Shape() == algo.LedgerShape:
		cause = fmt.Sprintf("%v cannot be synced periodically; only buckets, windows and calendar quotas can", limit)
	case fallback == 0:
	case c.onError != FailLocal:
		cause = fmt.Sprintf("a fallback limit is never used under the failure mode %s", c.onError)
	case fallback.Shape() == algo.NoShape:
		cause = fmt.Sprintf("the fallback cannot be %v; use the failure mode allow or deny", c.fallback)
	case kind.Shape() != algo.NoShape && (kind == algo.Concurrent) != (fallback == algo.Concurrent):
		cause = fmt.Sprintf("%v cannot stand in for %v; both must be concurrent, or neither", c.fallback, limit)
	case kind.Shape() != algo.NoShape && limit.dollars != c.fallback.dollars:
		cause = fmt.Sprintf("%v cannot stand in for %v; both must be in dollars, or neither", c.fallback, limit)
	}
	if cause != "" {
		return fmt.Errorf("%w options for %q: %s", ErrInvalid, name, cause)
	}
	return nil
}

// FailureMode returns what l does while its store is down.
func (l *Limiter) FailureMode() FailureMode { return l.onError }

// WithStoreOf keeps the counts in other's store, with its timeout and its local store.
func WithStoreOf(other *Limiter) Option {
	return func(c *config) { c.store, c.timeout, c.local = other.store, other.timeout, other.local }
}
