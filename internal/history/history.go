// Package history keeps each caller's use of a rule, by hour and by day, in a store's records.
//
// A node counts in memory (tally.go), and every few seconds puts its totals for the hour in a draft of its own
// (flush.go). Totals can be put twice without harm. Once a draft is finished, any node folds it into the fleet's
// hour and day (fold.go). Drafts, hours and days are segments, which a directory lists (directory.go) and whose
// rows are records (records.go). A reader sums the hours or the days with the drafts (query.go).
package history

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/throttle"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/store"
)

const (
	// DefaultMaxBytes is the cap unless an operator sets another.
	DefaultMaxBytes = 128 << 20
	// HoursKeptFor is the longest that use is kept by the hour.
	HoursKeptFor = 3 * Day
	// Day is a span of the history, as is [time.Hour]. Both begin in UTC.
	Day = 24 * time.Hour

	flushEvery = 5 * time.Second
)

// Config says where a history is kept.
type Config struct {
	Store store.Records
	// Shared says that other nodes use Store. One that is not shared need only get, put, delete and list.
	Shared bool
	// MaxBytes caps the rows of all nodes and rules together.
	MaxBytes int64
	Log      *slog.Logger
	// Now is the clock, by default [time.Now].
	Now func() time.Time
}

// A History is one node's part in the fleet's history. It is safe for concurrent use.
type History struct {
	Config
	directory directory

	current atomic.Pointer[period]
	mu      sync.Mutex // guards tallies
	tallies []*tally
	count   atomic.Int64 // of tallies
	rows    atomic.Int64 // in all tallies

	flushing, folding sync.Mutex
	listings, series  chan struct{} // semaphores, which bound the memory and the store's time that readers take
	capWarning        throttle.Throttle
}

// New returns a History, which counts what its Observer hears.
func New(c Config) *History {
	if c.Now == nil {
		c.Now = time.Now
	}
	return &History{
		Config: c, directory: directory{store: c.Store},
		listings: make(chan struct{}, 1), series: make(chan struct{}, 4),
	}
}

// sixteenths returns a part of the cap. Drafts have 4, hours 2 and days 7. The other 3 are
// for the new hour and day that a fold writes before it deletes the old.
func (h *History) sixteenths(n int64) int64 { return h.MaxBytes / 16 * n }

// Rules returns the rules of a policy that have a history.
func Rules(p *policy.Policy) (rules []policy.Rule) {
	for _, r := range p.Rules() {
		if r.History > 0 {
			rules = append(rules, r)
		}
	}
	return rules
}

// Start flushes and folds in the background. stop ends that, and stores the last counts.
func (h *History) Start(policies policy.Provider) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		h.repeat(ctx, "the history could not be stored; this node keeps its counts and tries again", func() error {
			return h.Flush(context.WithoutCancel(ctx)) // a put that is cut short may still land, after the last
		})
	})
	running.Go(func() {
		h.repeat(ctx, "the history could not be compacted; it is tried again", func() error {
			if h.Shared && len(Rules(policies.Current())) == 0 {
				return nil // what is left expires
			}
			return h.Fold(ctx)
		})
	})
	return func() {
		cancel()
		running.Wait()
		if err := h.Finish(context.Background()); err != nil {
			h.Log.Error("the history lacks what this node counted since it last reached the store", "error", err)
		}
	}
}

// repeat runs a job until ctx ends, and logs a failure at most once a minute.
func (h *History) repeat(ctx context.Context, failure string, job func() error) {
	var warning throttle.Throttle
	ticker := time.NewTicker(flushEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if err := job(); err != nil && ctx.Err() == nil && warning.Allow(time.Minute) {
				h.Log.Warn(failure, "error", err)
			}
		}
	}
}

func (h *History) noteLeftOut(rule string, rows int) {
	if rows > 0 && h.capWarning.Allow(time.Minute) {
		h.Log.Warn("the history is at its cap, so the lightest callers are kept only as a sum; raise --history-max",
			"rule", rule, "rows_left_out", rows, "cap_bytes", h.MaxBytes)
	}
}

// Check returns why the history's directory cannot be read, or nil.
func (h *History) Check(ctx context.Context) error {
	_, _, err := h.directory.list(ctx)
	return err
}
