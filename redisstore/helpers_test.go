package redisstore_test

import (
	"bytes"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/redisstore"
)

// tenEach is every algorithm at 10, over periods that no test outlasts or is likely to straddle.
var tenEach = []string{
	"10/400days", "10/400days queue 9", "10/400days fixed-window", "10/400days sliding-window",
	"10/400days sliding-log", "10/month", "10 concurrent",
}

// A logbook collects a store's log.
type logbook struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logbook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logbook) count(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), text)
}

func (l *logbook) option() redisstore.Option {
	return redisstore.WithLogger(slog.New(slog.NewTextHandler(l, nil)))
}

func open(t *testing.T, url string, opts ...redisstore.Option) *redisstore.Store {
	t.Helper()
	store, err := redisstore.Open(url, append([]redisstore.Option{new(logbook).option()}, opts...)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	return store
}

func limiter(t *testing.T, store weir.Store, name, limit string, opts ...weir.Option) *weir.Limiter {
	t.Helper()
	lim, err := weir.New(name, weir.MustLimit(limit), append(opts, weir.WithStore(store))...)
	if err != nil {
		t.Fatal(err)
	}
	return lim
}

// strict is a limiter, named for its limit, that only ever gives Redis's answer, however busy the machine.
func strict(t *testing.T, store weir.Store, limit string) *weir.Limiter {
	t.Helper()
	return limiter(t, store, limit, limit, weir.OnStoreError(weir.FailDeny), weir.WithTimeout(10*time.Second))
}

// take charges the checks, keeping any slots and not waiting for any turn.
func take(t *testing.T, checks ...weir.Check) (bool, error) {
	var b weir.Batch
	for _, c := range checks {
		b.Add(c)
	}
	err := b.Take(t.Context())
	return b.Allowed(), err
}

// passes sends n requests at once, spread over the limiters, and returns how many were admitted.
func passes(t *testing.T, key string, n int, limiters ...*weir.Limiter) int {
	t.Helper()
	var admitted atomic.Int64
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			if ok, err := take(t, limiters[i%len(limiters)].Check(key, 1)); err != nil {
				t.Error(err)
			} else if ok {
				admitted.Add(1)
			}
		})
	}
	wg.Wait()
	return int(admitted.Load())
}

func used(t *testing.T, lim *weir.Limiter, key string) int64 {
	t.Helper()
	var b weir.Batch
	b.Add(lim.Check(key, 0))
	if err := b.Peek(t.Context()); err != nil {
		t.Fatal(err)
	}
	return b.Result(0).Used
}

// eventually returns how long it took until done, and fails after 20 s.
func eventually(t *testing.T, what string, done func() bool) time.Duration {
	t.Helper()
	start := time.Now()
	for ; !done(); time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > 20*time.Second {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
	return time.Since(start)
}

func awaitUp(t *testing.T, store *redisstore.Store) {
	t.Helper()
	eventually(t, "the store to be up", func() bool { return store.Err() == nil })
}
