package main

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/redisstore"
)

// storeFlags say where counts are kept.
type storeFlags struct {
	Store        string           `group:"Store" default:"memory" placeholder:"URL" help:"Where counts are kept: memory, or a redis:// or rediss:// URL to share them."`
	StoreTimeout time.Duration    `group:"Store" default:"50ms" help:"The longest that a decision waits for Redis."`
	OnStoreError weir.FailureMode `group:"Store" default:"local" enum:"local,allow,deny" help:"What a limit does while Redis is down, unless its rule says: local, allow or deny."`
	MaxMemory    byteSize         `group:"Store" default:"256MiB" help:"The most memory that counts may take in this process."`
}

// stores are a server's counts: in memory, or in Redis with memory for an outage.
type stores struct {
	memory  *weir.MemoryStore
	redis   *redisstore.Store // nil without one
	options []policy.Option
}

func (f storeFlags) open(log *slog.Logger) (*stores, error) {
	if f.StoreTimeout <= 0 {
		return nil, errors.New("--store-timeout must be more than 0")
	}
	s := &stores{memory: weir.NewMemoryStore(weir.WithMaxMemory(int64(f.MaxMemory)))}
	var store weir.Store = s.memory
	if url := strings.TrimSpace(f.Store); !strings.EqualFold(url, "memory") {
		var err error
		if s.redis, err = redisstore.Open(url, redisstore.WithLogger(log)); err != nil {
			return nil, fmt.Errorf("--store: %w", err)
		}
		store = s.redis
	}
	s.options = []policy.Option{
		policy.WithStore(store),
		policy.WithLimiterOptions(weir.WithTimeout(f.StoreTimeout), weir.OnStoreError(f.OnStoreError), weir.WithLocalStore(s.memory)),
	}
	return s, nil
}

// health returns why the shared store is down, or nil.
func (s *stores) health() error {
	if s.redis == nil {
		return nil
	}
	return s.redis.Err()
}

func (s *stores) close(log *slog.Logger) {
	if s.redis == nil {
		return
	}
	if err := s.redis.Close(); err != nil {
		log.Warn("not everything reached Redis before shutdown", "error", err)
	}
}
