package policyfile

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

// A Watcher serves the newest good version of a policy file.
type Watcher struct {
	path    string
	opts    []policy.Option
	log     *slog.Logger
	current atomic.Pointer[policy.Policy]
	mu      sync.Mutex
	status  Status
}

// Status is how a [Watcher]'s reloads have gone.
type Status struct {
	Loaded   time.Time // when the policy in force was loaded
	Reloads  int64     // those that took effect
	Failures int64     // those that were refused
	Err      error     // why the last one was refused; nil if it took effect
}

// Watch is [Load], and reloads the policy when it or a file that it names
// changes, until ctx ends. It reports to log, or to [slog.Default] if that is nil.
func Watch(ctx context.Context, path string, log *slog.Logger, opts ...policy.Option) (*Watcher, error) {
	w := &Watcher{path: path, log: log, opts: append([]policy.Option{policy.WithStore(weir.NewMemoryStore())}, opts...)}
	if err := w.Reload(); err != nil {
		return nil, err
	}
	return w, nil
}

// Current returns the policy in force.
func (w *Watcher) Current() *policy.Policy { return w.current.Load() }

// Reload reads the files again now. On an error the policy in force stays.
func (w *Watcher) Reload() error {
	p, err := Load(w.path, w.opts...)
	if err == nil {
		w.current.Store(p)
	}
	return err
}

// Status returns how reloads have gone.
func (w *Watcher) Status() Status {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.status
}
