package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/rueidis"

	"github.com/weir/weir/internal/remote"
)

const (
	connectTimeout = time.Second
	// sentinelTimeout is how long a primary under Sentinel may leave a ping unanswered, and sentinelPing
	// how soon a silent one is sent that. The client follows no failover while it waits on a primary that hangs.
	sentinelTimeout = 450 * time.Millisecond
	sentinelPing    = 100 * time.Millisecond
	reconnectEvery  = 100 * time.Millisecond
	// topologyEvery is how soon a failover is found if no message or error tells of it.
	topologyEvery = 500 * time.Millisecond
	assignEvery   = 5 * time.Second // how often a Cluster's slots are assigned to queues
)

// Dial is [Open] for settings that a URL cannot carry. It overrides those that
// could send a charge twice or leave a failover unnoticed.
func Dial(option rueidis.ClientOption, opts ...Option) (*Store, error) {
	s, err := newStore(opts)
	if err != nil {
		return nil, err
	}
	s.owned = true
	option.DisableRetry, option.ConnLifetime, option.DisableCache = true, 0, true
	// Workers share one pipelined connection. The pool holds the direct line, which is not to be pipelined.
	option.DisableAutoPipelining, option.AlwaysPipelining, option.PipelineMultiplex = false, false, -1
	option.BlockingPoolCleanup, option.BlockingPoolMinSize = time.Minute, 1
	option.ReadBufferEachConn, option.WriteBufferEachConn = 64<<10, 64<<10
	if option.Sentinel.MasterSet != "" {
		option.Dialer.KeepAlive = cmp.Or(option.Dialer.KeepAlive, sentinelPing)
		option.ConnWriteTimeout = cmp.Or(option.ConnWriteTimeout, sentinelTimeout)
	}
	option.Dialer.Timeout = cmp.Or(option.Dialer.Timeout, connectTimeout)
	option.Sentinel.Dialer.Timeout = cmp.Or(option.Sentinel.Dialer.Timeout, connectTimeout)
	option.ConnWriteTimeout = cmp.Or(option.ConnWriteTimeout, remote.DefaultTimeout)
	option.Sentinel.TopologyRefreshInterval = topologyEvery
	option.ClusterOption.ShardsRefreshInterval = topologyEvery
	if option.DialCtxFn == nil && option.DialFn == nil {
		option.DialCtxFn = dialNodes(option)
	}
	if option.Sentinel.MasterSet != "" {
		s.isPrimary = s.confirmedBySentinels(option)
	}
	s.watchConnections(&option)

	err = s.connect(option)
	if err == nil {
		err = s.Err()
	}
	if isMisconfigured(err) {
		_ = s.Close()
		addresses := strings.Join(option.InitAddress, ", ")
		return nil, fmt.Errorf("redisstore: %s refuses these settings: %w", addresses, err)
	}
	if s.route.Load().client == nil {
		s.log.Warn("Redis is unavailable; each limit follows its on_store_error", "error", err)
		s.life.Go(func() { s.keepConnecting(option) })
	}
	return s, nil
}

// keepConnecting tries until it reaches a Redis that was down at the start.
func (s *Store) keepConnecting(option rueidis.ClientOption) {
	if s.retry(func() error { return s.connect(option) }) && s.Err() == nil {
		s.log.Info("Redis is reached", "round_trip", s.RoundTrip().String())
	}
}

func (s *Store) connect(option rueidis.ClientOption) error {
	client, err := s.newClient(option)
	if errors.Is(err, rueidis.Nil) {
		err = fmt.Errorf("the sentinel knows no primary named %q: %w", option.Sentinel.MasterSet, err)
	}
	if err == nil {
		err = s.adopt(client)
		if err != nil {
			client.Close()
		}
	}
	if err != nil {
		s.route.Store(&route{err: remote.NotApplied(err)})
	}
	return err
}

// attach starts the queues and probes them, which dials and times each primary.
func (s *Store) attach(client rueidis.Client) {
	cluster := client.Mode() == rueidis.ClientModeCluster
	r := &route{client: client, queues: []*nodeQueue{s.newQueue(client)}}
	if cluster {
		r.bySlot = new([slotCount]uint16)
		r = s.assignSlots(r)
	}
	var others sync.WaitGroup
	for _, q := range r.queues[1:] {
		others.Go(func() { _ = q.Probe() }) // it marks the primary up or down
	}
	if r.queues[0].Probe() == nil {
		s.warnOfEviction(client)
	}
	others.Wait()
	s.route.Store(r)
	if cluster {
		s.life.Go(func() {
			for s.life.Sleep(assignEvery) {
				s.route.Store(s.assignSlots(s.route.Load()))
			}
		})
	}
}

// ask runs a command that is no decision.
func ask(ctx context.Context, client rueidis.CoreClient, command rueidis.Completed) rueidis.RedisResult {
	ctx, cancel := context.WithTimeout(ctx, remote.CallTimeout)
	defer cancel()
	return client.Do(ctx, command)
}

// assignSlots gives each primary of a Cluster a queue. The client does the routing, so
// an assignment that is out of date only lets one primary's trouble touch another's keys.
func (s *Store) assignSlots(old *route) *route {
	owners, err := s.slotOwners(old.client)
	if err != nil {
		return old
	}
	r := &route{client: old.client, queues: slices.Clip(old.queues), bySlot: new([slotCount]uint16)}
	queueOf := map[string]uint16{}
	for slot, id := range owners {
		i, ok := queueOf[id]
		if !ok {
			i = uint16(len(queueOf))
			queueOf[id] = i
			if int(i) == len(r.queues) {
				r.queues = append(r.queues, s.newQueue(old.client))
			}
		}
		r.bySlot[slot] = i
	}
	for id, d := range owners.digests() {
		r.queues[queueOf[id]].probeAt.Store(&d)
	}
	return r
}

// slotOwners has the id of each slot's primary.
type slotOwners [slotCount]string

func (s *Store) slotOwners(client rueidis.Client) (*slotOwners, error) {
	ranges, err := ask(s.life.Context, client, client.B().ClusterSlots().Build()).ToArray()
	if err != nil {
		return nil, err
	}
	owners := new(slotOwners)
	for _, message := range ranges {
		fields, _ := message.ToArray()
		if len(fields) < 3 {
			return nil, errBadReply
		}
		first, _ := fields[0].AsInt64()
		last, _ := fields[1].AsInt64()
		primary, _ := fields[2].ToArray()
		if len(primary) < 3 {
			return nil, errBadReply
		}
		id, _ := primary[2].ToString()
		for slot := max(first, 0); slot <= min(last, slotCount-1); slot++ {
			owners[slot] = id
		}
	}
	return owners, nil
}

// digests returns, for each primary, a digest that belongs to it.
func (o *slotOwners) digests() map[string]digest {
	primaries := map[string]bool{}
	for _, id := range o {
		primaries[id] = true
	}
	digests := map[string]digest{}
	for i := 0; len(digests) < len(primaries) && i < 4*slotCount; i++ {
		d := digestOf(fmt.Sprint(i))
		digests[o[d.slot()]] = d
	}
	return digests
}

// warnOfEviction is silent if the server will not say.
func (s *Store) warnOfEviction(client rueidis.Client) {
	info, _ := ask(s.life.Context, client, client.B().Info().Section("memory").Build()).ToString()
	field := func(name string) string {
		_, rest, _ := strings.Cut(info, "\n"+name+":")
		value, _, _ := strings.Cut(rest, "\r")
		return value
	}
	policy := field("maxmemory_policy")
	if policy != "" && policy != "noeviction" && field("maxmemory") != "0" {
		s.log.Warn("Redis may evict Weir's keys when it is full, which resets limits; "+
			"set maxmemory-policy to noeviction", "maxmemory_policy", policy)
	}
}
