// Package alerts sends a webhook when a key reaches a threshold of its rule's alert_at.
//
// A request only queues an event. Workers move it to an outbox in the store, from which any node delivers it.
package alerts

import (
	"context"
	"hash/maphash"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/internal/throttle"
	"github.com/weir/weir/internal/waitqueue"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/store"
)

const (
	maxQueued     = 10_000 // events at a node that are not yet in the outbox
	maxPending    = 10_000 // events in the outbox
	parallelCalls = 16
	warnEvery     = 10 * time.Second
	stopTimeout   = 3 * time.Second
)

// Config is what an [Alerter] needs.
type Config struct {
	Records   store.Records
	Transport http.RoundTripper // nil for the default
	// Dropped counts the events that found no room or were given up, and Failures the posts that failed.
	Dropped, Failures prometheus.Counter
}

// An Alerter is one node's part in sending alerts.
type Alerter struct {
	Config
	log      *slog.Logger
	client   *http.Client
	policies policy.Provider
	outbox   outbox

	thresholds atomic.Pointer[thresholds]
	seed       maphash.Seed
	noticed    noticed
	queue      chan *event
	added      atomic.Bool // the outbox has had an event from this node since it was listed

	mu       sync.Mutex
	recounts map[count]policy.Correction

	unreported                                 atomic.Int64 // drops since the last warning
	dropWarning, storeWarning, receiverWarning throttle.Throttle
}

// New returns an Alerter, which sends nothing before Start.
func New(c Config, log *slog.Logger) *Alerter {
	return &Alerter{
		Config: c, log: log, client: newClient(c.Transport), outbox: outbox{records: c.Records},
		seed: maphash.MakeSeed(), queue: make(chan *event, maxQueued), recounts: map[count]policy.Correction{},
	}
}

// Start begins to send events to the receiver of the policy in force.
// stop takes a short time to hand the store and the receiver what is left.
func (a *Alerter) Start(policies policy.Provider) (stop func()) {
	a.policies = policies
	ctx, abort := context.WithCancel(context.Background())
	stages := []func(){ // each feeds the next, so they stop in this order
		run(ctx, 1, a.keepRecounting),
		run(ctx, parallelCalls, a.keepSaving),
		run(ctx, 1, a.keepDelivering),
	}
	return func() {
		defer abort()
		defer time.AfterFunc(stopTimeout, abort).Stop()
		for _, stop := range stages {
			stop()
		}
		a.drop(len(a.takeRecounts()))
		a.dropWarning = throttle.Throttle{}
		a.warnOfDrops()
		if a.outbox.size.Load() > 0 {
			_ = a.outbox.list(ctx) // or else the last count stands
		}
		if left := a.outbox.size.Load(); left > 0 {
			a.log.Warn("some alerts are not yet delivered; only a shared store keeps them", "alerts", left)
		}
	}
}

// run starts n goroutines. Each is to finish its work once stopping ends, and to give up once ctx does.
func run(ctx context.Context, n int, work func(ctx, stopping context.Context)) (stop func()) {
	stopping, cancel := context.WithCancel(ctx)
	var group sync.WaitGroup
	for range n {
		group.Go(func() { work(ctx, stopping) })
	}
	return func() {
		cancel()
		group.Wait()
	}
}

// keepSaving moves events from the queue to the outbox.
func (a *Alerter) keepSaving(ctx, stopping context.Context) {
	for stopping.Err() == nil || len(a.queue) > 0 {
		select {
		case e := <-a.queue:
			for !a.save(ctx, e) {
				if stopping.Err() != nil {
					a.drop(1)
					break
				}
				waitqueue.Sleep(stopping, time.Second)
			}
		case <-stopping.Done():
		}
	}
}

func (a *Alerter) save(ctx context.Context, e *event) bool {
	if a.outbox.size.Load() >= maxPending {
		return false
	}
	err := a.outbox.add(ctx, e)
	a.warnOfStore(err)
	a.added.Store(true)
	return err == nil
}

func (a *Alerter) drop(events int) {
	a.Dropped.Add(float64(events))
	a.unreported.Add(int64(events))
}

func (a *Alerter) warnOfDrops() {
	if a.unreported.Load() > 0 && a.dropWarning.Allow(warnEvery) {
		a.log.Warn("alerts were dropped, since the receiver or the store is behind; a key's next request raises them again",
			"alerts", a.unreported.Swap(0))
	}
}

func (a *Alerter) warnOfStore(err error) {
	if err != nil && a.storeWarning.Allow(warnEvery) {
		a.log.Warn("alerts are waiting for the store", "error", err)
	}
}
