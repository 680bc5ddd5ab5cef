package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/shared"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/pgstore"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/redisstore"
)

// storeFlags say where counts are kept.
type storeFlags struct {
	Store        string           `group:"Store" default:"memory" placeholder:"URL" help:"Where counts are kept: memory, or a redis://, rediss:// or postgres:// URL to share them."`
	StoreTimeout *time.Duration   `group:"Store" placeholder:"DURATION" help:"The longest that a decision waits for a shared store. By default 50ms or four round trips, up to 1s."`
	OnStoreError weir.FailureMode `group:"Store" default:"local" enum:"local,allow,deny" help:"What a limit does while the store is down, unless its rule says: local, allow or deny."`
	State        string           `group:"Store" placeholder:"DIR" help:"Where the memory store saves limits of an hour or longer, or none. By default under the user's state directory."`
	MaxMemory    byteSize         `group:"Store" default:"${max_memory}" help:"The most memory that counts may take in this process."`
}

// stores are a server's counts: in memory, or in a shared store with a local copy in memory.
type stores struct {
	memory  *weir.MemoryStore
	remote  remoteStore   // nil without one
	dir     *state.Dir    // nil with a shared store, or with --state none
	counts  *state.Counts // likewise
	options []policy.Option
	limiter []weir.Option // the same, for a limiter outside the policy

	stopSaving func()      // nil without counts
	canSave    atomic.Bool // a snapshot has been written for a lasting rule
}

// A remoteStore is a store that nodes share.
type remoteStore interface {
	weir.Store
	io.Closer
}

var errStateOnRemote = errors.New("--state is for the memory store; a shared store keeps its own counts")

func openRemote(url string, log *slog.Logger) (remoteStore, error) {
	switch scheme, rest, _ := strings.Cut(url, "://"); strings.ToLower(scheme) {
	case "postgres", "postgresql":
		return pgstore.Open(context.Background(), "postgres://"+rest, pgstore.WithLogger(log))
	case "redis", "rediss", "valkey", "valkeys", "unix":
		return redisstore.Open(url, redisstore.WithLogger(log))
	}
	return nil, errors.New("give memory, or a URL such as redis://host:6379 or postgres://user@host/database")
}

// kind names the store that decides.
func (s *stores) kind() string {
	switch s.remote.(type) {
	case nil:
		return "memory"
	case *pgstore.Store:
		return "postgres"
	}
	return "redis"
}

// open opens the stores. defaultDir is used unless --state names another.
func (f storeFlags) open(defaultDir *state.Dir, log *slog.Logger) (s *stores, err error) {
	s = new(stores)
	url, capped := strings.TrimSpace(f.Store), weir.WithMaxMemory(int64(f.MaxMemory))
	remote, stateless := !strings.EqualFold(url, "memory"), strings.EqualFold(f.State, "none")
	switch {
	case f.StoreTimeout != nil && *f.StoreTimeout <= 0:
		return nil, errors.New("--store-timeout must be more than 0")
	case remote && f.State != "" && !stateless:
		return nil, errStateOnRemote
	case remote || stateless:
		s.memory = weir.NewMemoryStore(capped)
	default:
		s.dir = defaultDir
		if f.State != "" {
			s.dir = &state.Dir{Path: f.State}
		}
		s.counts, err = state.Load(s.dir, capped)
		if err != nil {
			return nil, err
		}
		s.memory = s.counts.Store
	}
	var store weir.Store = s.memory
	if remote {
		s.remote, err = openRemote(url, log)
		if err != nil {
			return nil, fmt.Errorf("--store: %w", err)
		}
		store = s.remote
	}
	onFailure := []weir.Option{weir.OnStoreError(f.OnStoreError), weir.WithLocalStore(s.memory)}
	if f.StoreTimeout != nil {
		onFailure = append(onFailure, weir.WithTimeout(*f.StoreTimeout))
	}
	s.options = []policy.Option{policy.WithStore(store), policy.WithLimiterOptions(onFailure...)}
	s.limiter = slices.Concat(onFailure, []weir.Option{weir.WithStore(store)})
	if s.dir != nil {
		overrides, err := state.LoadOverrides(s.dir)
		if err != nil {
			return nil, err
		}
		saveable := func(pol *policy.Policy) error { return s.requireSaving(lastingRule(pol), log) }
		s.options = append(s.options, policy.WithOverrides(overrides), policy.WithValidator(saveable))
		// Saving goes on until close, since a drain may end in a kill.
		ctx, stop := context.WithCancel(context.Background())
		s.stopSaving = stop
		go s.counts.Keep(ctx, log)
	}
	return s, nil
}

// requireSaving returns an error if the named rule needs its counts saved and they cannot be. "" names no rule.
func (s *stores) requireSaving(lastingRule string, log *slog.Logger) error {
	if s.counts == nil || lastingRule == "" || s.canSave.Load() {
		return nil
	}
	if err := s.counts.Save(true); err != nil {
		return fmt.Errorf("rule %q may have counts that must survive a restart, and they cannot be saved: %w; "+
			"give another directory with --state DIR, or accept fresh budgets at each start with --state none", lastingRule, err)
	}
	s.canSave.Store(true)
	log.Info("saving counts", "directory", s.dir.Path)
	return nil
}

// lastingRule names a rule whose counts may have to survive a restart, or is "".
func lastingRule(pol *policy.Policy) string {
	for _, r := range pol.Rules() {
		limits := append(slices.Collect(maps.Values(r.Plans)), r.Limit)
		// Any request may bring a long limit through limit_from, unless the rule counts slots.
		openEnded := r.LimitFrom != "" && r.Limit.Algorithm() != weir.AlgoConcurrent
		longBlocks := r.BlockFor >= time.Hour || len(r.ThenBlockFor) > 0 // those that grow are remembered for a day
		if openEnded || longBlocks || slices.ContainsFunc(limits, weir.Limit.Lasting) {
			return r.Name
		}
	}
	overrides, _ := pol.Overrides(context.Background()) // they are in memory
	for _, o := range overrides {
		if o.Limit.Lasting() {
			return o.Rule
		}
	}
	return ""
}

// health returns why limits are not shared, or nil.
func (s *stores) health() error {
	if s.remote == nil {
		return nil
	}
	return shared.HealthOf(s.remote).Err()
}

// close saves the counts, or sends the shared store the charges that are still pending.
func (s *stores) close(log *slog.Logger) error {
	if s.remote != nil {
		if err := s.remote.Close(); err != nil {
			log.Warn("not everything reached the store before shutdown", "error", err)
		}
	}
	if s.counts == nil {
		return nil
	}
	s.stopSaving()
	defer s.dir.Unlock()
	if err := s.counts.Save(false); err != nil {
		return fmt.Errorf("the counts could not be saved: %w", err)
	}
	return nil
}
