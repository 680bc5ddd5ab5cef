package redisstore_test

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testing/redistest"
)

func TestLostReplyChargesOnce(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	relay := redistest.StartRelay(t, server)
	store, direct := open(t, relay.URL()), open(t, server.URL())
	for _, limit := range tenEach[:6] { // a slot whose reply is lost is freed again
		awaitUp(t, store)
		lim := strict(t, store, limit)
		used(t, lim, "k") // so that no idle probe's reply is the one to be cut
		relay.CutReplyAt.Store(1)
		if _, err := take(t, lim.Check("k", 1)); !errors.Is(err, weir.ErrStoreUnavailable) {
			t.Fatalf("%s: %v", limit, err)
		}
		if awaitUp(t, store); used(t, strict(t, direct, limit), "k") != 1 {
			t.Errorf("%s: %d used; want 1", limit, used(t, strict(t, direct, limit), "k"))
		}
	}
}

func TestCutConnectionLeavesNoKeyWithoutAnExpiry(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	relay := redistest.StartRelay(t, server)
	store := open(t, relay.URL())
	window, log := strict(t, store, "100/min fixed-window"), strict(t, store, "100/min sliding-log")
	cuts := 0
	for at := int64(1); at < 900; at += 17 {
		for _, reply := range []bool{false, true} {
			awaitUp(t, store)
			if reply {
				relay.CutReplyAt.Store(at / 16)
			} else {
				relay.CutRequestAt.Store(at)
			}
			key := fmt.Sprint(at, reply)
			if _, err := take(t, window.Check(key, 1), log.Check(key, 1)); err != nil {
				cuts++
			}
			relay.CutRequestAt.Store(0)
			relay.CutReplyAt.Store(0)
		}
	}
	keys := server.Keys()
	if cuts < 50 || len(keys)%3 != 0 || len(keys) == 0 {
		t.Errorf("%d cuts left %d keys; a whole decision has 3", cuts, len(keys))
	}
	for _, key := range keys {
		if ttl, _ := server.Do("TTL", key).AsInt64(); ttl == -1 || ttl > 65 {
			t.Errorf("%s lives %d s", key, ttl)
		}
	}
}

func TestRedisThatRefusesWritesIsAStoreError(t *testing.T) {
	t.Parallel()
	for cause, commands := range map[string][2]string{
		"OOM":      {"CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"},
		"READONLY": {"REPLICAOF 127.0.0.1 " + redistest.Start(t, "--requirepass", "no-copying").Port(), "REPLICAOF NO ONE"},
	} {
		server, log := redistest.Start(t), new(logbook)
		store := open(t, server.URL(), log.option())
		for _, limit := range tenEach {
			closed := strict(t, store, limit)
			passes(t, "k", 3, closed)
			keys := len(server.Keys())
			server.Do(strings.Fields(commands[0])...)
			if ok, err := take(t, closed.Check("k", 1), closed.Check("new", 1)); ok || !errors.Is(err, weir.ErrStoreUnavailable) || !strings.Contains(err.Error(), cause) {
				t.Errorf("%s, %s, deny: %v, %v", cause, limit, ok, err)
			}
			if got := passes(t, "k", 20, limiter(t, store, "open", "1/hour", weir.OnStoreError(weir.FailAllow))); got != 20 {
				t.Errorf("%s, allow: %d admitted", cause, got)
			}
			if err := store.Err(); err == nil || log.count(cause) == 0 || len(server.Keys()) != keys {
				t.Errorf("%s: the store's error is %v, and %d keys became %d", cause, err, keys, len(server.Keys()))
			}
			server.Do(strings.Fields(commands[1])...)
			if awaitUp(t, store); used(t, closed, "k") != 3 {
				t.Errorf("%s, %s: %d used afterwards; want 3", cause, limit, used(t, closed, "k"))
			}
		}
	}
}

func TestAbandonedCallsDoNotRunLater(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	store := open(t, server.URL())
	for _, limit := range tenEach[:5] {
		for _, callers := range []int{1, 100} {
			awaitUp(t, store)
			truth, key := strict(t, store, limit), fmt.Sprint(callers)
			used(t, truth, key)
			server.Freeze()
			// Under another mode they would pass, and rightly be charged afterwards.
			denying := limiter(t, store, limit, limit, weir.OnStoreError(weir.FailDeny))
			var failed atomic.Int64
			var calls sync.WaitGroup
			for range callers {
				calls.Go(func() {
					if _, err := take(t, denying.Check(key, 1)); errors.Is(err, weir.ErrStoreUnavailable) {
						failed.Add(1)
					}
				})
			}
			calls.Wait()
			got, down := int(failed.Load()), store.Err()
			server.Thaw()
			if awaitUp(t, store); got != callers || down == nil || used(t, truth, key) != 0 {
				t.Errorf("%s: %d of %d failed, the store's error was %v, and %d are used", limit, got, callers, down, used(t, truth, key))
			}
		}
	}
}

func TestFrozenPrimaryHoldsUpOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	store := open(t, cluster.URL())
	patient, brief := strict(t, store, "1M/month"), limiter(t, store, "brief", "1M/s", weir.OnStoreError(weir.FailDeny), weir.WithTimeout(300*time.Millisecond))
	var elsewhere []string
	var frozenKey string
	for i := range 60 {
		before, key := len(cluster[1].Keys()), fmt.Sprint(i)
		if passes(t, key, 1, patient); len(cluster[1].Keys()) == before {
			elsewhere = append(elsewhere, key)
		} else {
			frozenKey = key
		}
	}
	cluster[1].Freeze()
	if _, err := brief.Allow(t.Context(), frozenKey); err == nil {
		t.Fatal("a frozen primary answered")
	}
	// The store or the connection gives up first, and not the limiter's own long timeout.
	gaveUp := regexp.MustCompile("no reply|not applied|i/o timeout")
	if _, err := patient.Allow(t.Context(), frozenKey); err == nil || !gaveUp.MatchString(err.Error()) {
		t.Errorf("once it is known to be down: %v", err)
	}
	for _, key := range elsewhere {
		passes(t, key, 20, patient)
	}
	cluster[1].Thaw()
	awaitUp(t, store)
}
