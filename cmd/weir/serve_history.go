package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"time"

	"github.com/weir/weir/internal/history"
	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/internal/server/admin"
	"github.com/weir/weir/internal/server/proxy"
	"github.com/weir/weir/internal/state"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/store"
)

type historyFlags struct {
	HistoryMax byteSize `group:"Store" placeholder:"128MiB" help:"The most that the history of all nodes and rules may take in the store. Give every node the same."`
}

type historian struct{ history *history.History }

func (n *node) openHistory() (reporter, error) {
	var options []policy.Option
	config := history.Config{MaxBytes: cmp.Or(int64(n.HistoryMax), history.DefaultMaxBytes), Log: n.log}
	switch {
	case n.stores.remote != nil:
		config.Store, _ = store.As[store.Records](n.stores.remote) // both kinds have them
		config.Shared = true
	case n.stores.dir != nil:
		files := state.NewHistory(n.stores.dir)
		config.Store, options = files, append(options, policy.WithValidator(n.requireHistoryIn(files)))
	default: // apart from the memory store's records, where it would evict tickets
		config.Store = records.New(math.MaxInt64, time.Now, func(int64) {})
	}
	n.history = history.New(config)
	return reporter{
		options: append(options, policy.WithObserver(n.history.Observer())),
		start:   func() func() { return n.history.Start(n.policies) },
	}, nil
}

// requireHistoryIn returns what refuses a policy whose history cannot be kept in the state directory.
func (n *node) requireHistoryIn(files *state.History) func(*policy.Policy) error {
	return func(pol *policy.Policy) error {
		rules := history.Rules(pol)
		if len(rules) == 0 {
			return nil
		}
		if err := cmp.Or(n.stores.dir.Lock(), files.Lock()); err != nil {
			return fmt.Errorf("the history of rule %q cannot be saved: %w; "+
				"give another directory with --state DIR, or accept a new history at each start with --state none", rules[0].Name, err)
		}
		return n.history.Check(context.Background())
	}
}

func (n *node) withHistory(api http.Handler) http.Handler {
	return admin.WithHistory(api, n.history, n.policies, n.board.Shown)
}

func (n *node) showHistoryIn(config *proxy.Config) { config.History = n.history.Own }
