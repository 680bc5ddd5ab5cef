package outbound_test

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// A mock is a partner that enforces a quota of size in each period, and tells of it in whole seconds.
type mock struct {
	bucket bool // a token bucket, rather than a fixed window
	size   int
	period time.Duration
	start  time.Time
	// At halt after the start, if set, it refuses all for a second.
	halt time.Duration

	mu                sync.Mutex
	used              float64
	last              time.Duration
	accepted, refused []time.Duration
}

func (m *mock) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.start.IsZero() {
		m.start = time.Now()
	}
	now, each := time.Since(m.start), float64(m.period)/float64(m.size)
	if m.halt > 0 && now >= m.halt && (len(m.refused) == 0 || now < m.refused[0]+time.Second) {
		m.refused = append(m.refused, now)
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
		return
	}
	if m.bucket {
		m.used = max(m.used-float64(now-m.last)/each, 0)
	} else if now/m.period != m.last/m.period {
		m.used = 0
	}
	m.last = now
	fits := m.used+1 <= float64(m.size)
	if fits {
		m.used++
	}
	reset := m.period - now%m.period
	retry := reset
	if m.bucket {
		reset, retry = time.Duration(m.used*each), time.Duration(each)
	}
	seconds := func(d time.Duration) string { return strconv.Itoa(int(math.Ceil(d.Seconds()))) }
	w.Header().Set("X-RateLimit-Limit", strconv.Itoa(m.size))
	w.Header().Set("X-RateLimit-Remaining", strconv.Itoa(int(float64(m.size)-m.used)))
	w.Header().Set("X-RateLimit-Reset", seconds(reset))
	if fits {
		m.accepted = append(m.accepted, now)
		return
	}
	m.refused = append(m.refused, now)
	w.Header().Set("Retry-After", seconds(retry))
	w.WriteHeader(http.StatusTooManyRequests)
}

// An outcome is the share of a quota that was used, and the share of calls that were refused.
type outcome struct{ used, refused float64 }

func (o outcome) String() string {
	return fmt.Sprintf("%.1f%% of the quota used, %.2f%% refused", 100*o.used, 100*o.refused)
}

// outcome covers the first span, a whole number of periods. A bucket's quota includes its first burst.
func (m *mock) outcome(span time.Duration) outcome {
	m.mu.Lock()
	defer m.mu.Unlock()
	quota, used := float64(m.size)*float64(span/m.period), 0
	if m.bucket {
		quota += float64(m.size)
	}
	for _, at := range m.accepted {
		if at < span {
			used++
		}
	}
	return outcome{float64(used) / quota, float64(len(m.refused)) / float64(len(m.refused)+len(m.accepted))}
}

// keepBusy has workers send one request after another for span, and returns the first error that is not its end.
func keepBusy(transport http.RoundTripper, url string, workers int, span time.Duration) error {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	defer time.AfterFunc(span, func() { cancel(nil) }).Stop()
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for ctx.Err() == nil {
				r, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
				if resp, err := transport.RoundTrip(r); err != nil {
					cancel(err)
				} else {
					_ = resp.Body.Close()
				}
			}
		})
	}
	wg.Wait()
	if err := context.Cause(ctx); err != context.Canceled { //nolint:errorlint // only the bare error is the timer's
		return err
	}
	return nil
}
