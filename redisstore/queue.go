package redisstore

import (
	"sync/atomic"

	"github.com/redis/rueidis"

	"github.com/weir/weir/internal/algo"
	"github.com/weir/weir/internal/remote"
)

const (
	// A worker has one batch in the pipeline. Next to a near server, one batch gathers while Redis runs another,
	// and more would only be smaller. A server further away gets a worker for every batch, so that none waits.
	nearWorkers = 2
	farWorkers  = 512 // well within the 1,024 calls that the client takes without blocking
	nearWithin  = algo.Micros(500)
)

// A nodeQueue carries decisions to one primary.
type nodeQueue struct {
	*remote.Queue[*request]
	store   *Store
	client  rueidis.Client
	cluster bool
	markers markerPool
	direct  directLine
	probeAt atomic.Pointer[digest] // a key's digest that leads to this primary
}

func (s *Store) newQueue(client rueidis.Client) *nodeQueue {
	q := &nodeQueue{store: s, client: client, cluster: client.Mode() == rueidis.ClientModeCluster}
	q.probeAt.Store(new(digestOf("")))
	sender := remote.Sender[*request]{
		NewBatch: func() remote.Batch[*request] { return &batch{queue: q} },
		Workers:  q.mostWorkers,
		GaveUp:   q.probeLike,
	}
	// The direct line needs a client of the store's own, to a single primary with no proxy between.
	if _, proxied := client.(proxyClient); s.owned && !q.cluster && !proxied {
		sender.SendDirectly = q.sendDirectly
		q.direct.queue, q.direct.wanted = q, make(chan struct{}, 1)
		s.life.Go(q.tendDirectLine)
	}
	server := remote.Server{Name: "Redis", Log: s.log, Life: s.life, Store: s, Probe: q.sendProbe}
	if s.isPrimary != nil {
		server.MayResume = func() bool { return s.isPrimary(client) }
	}
	q.Queue = remote.NewQueue(remote.NewMonitor(server), sender)
	q.Start()
	return q
}

// isNear reports whether the round trip is so short that nothing is lost by waiting one out.
func (q *nodeQueue) isNear() bool { return q.RoundTrip() < nearWithin }

func (q *nodeQueue) mostWorkers() int {
	if q.isNear() {
		return nearWorkers
	}
	return farWorkers
}

// probeLike sends probes where a request that failed went, since its slot may have moved to another primary.
func (q *nodeQueue) probeLike(r *request) { q.probeAt.Store(new(r.digest)) }

// sendProbe runs the script with no ops. Redis refuses that too if it cannot take writes.
func (q *nodeQueue) sendProbe() {
	b := batch{queue: q}
	c := b.callFor(0, false)
	c.start()
	c.keys = []string{string(appendKey(nil, q.store.prefix, q.probeAt.Load(), stateKey, ""))}
	b.Send(q.store.life.Context)
}
