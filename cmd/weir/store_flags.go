package main

import (
	"time"

	"github.com/weir/weir"
)

// storeFlags say where counts are kept.
type storeFlags struct {
	Store        string           `group:"Store" default:"memory" placeholder:"URL" help:"Where counts are kept: memory, or a redis:// or rediss:// URL to share them."`
	StoreTimeout time.Duration    `group:"Store" default:"50ms" help:"The longest that a decision waits for Redis."`
	OnStoreError weir.FailureMode `group:"Store" default:"local" enum:"local,allow,deny" help:"What a limit does while Redis is down, unless its rule says: local, allow or deny."`
	State        string           `group:"Store" placeholder:"DIR" help:"Where the memory store saves limits of an hour or longer, or none. By default under the user's state directory."`
	MaxMemory    byteSize         `group:"Store" default:"${max_memory}" help:"The most memory that counts may take in this process."`
}
