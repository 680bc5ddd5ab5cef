package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testing/pgtest"
	"github.com/weir/weir/pgstore"
)

func init() { groups["postgres"] = benchPostgres }

// The peer runs with each of these, and its best counts.
var upsertPoolSizes = []int32{2, 8, 32, 64}

// upsert counts a request in a fixed window, and starts a new window if the last has ended.
const upsert = `INSERT INTO counters VALUES ($1, 1, $2::bigint + $3) ON CONFLICT (key) DO UPDATE SET
	points = CASE WHEN counters.ends <= $2 THEN 1 ELSE counters.points + 1 END,
	ends = CASE WHEN counters.ends <= $2 THEN excluded.ends ELSE counters.ends END
	RETURNING points`

// upserts returns a limiter with a prepared statement and a transaction for each limit.
func upserts(run *scope, url string, poolSize int32, names []string) allowFunc {
	config := must(pgxpool.ParseConfig(url))
	config.MaxConns = poolSize
	pool := must(pgxpool.NewWithConfig(context.Background(), config))
	run.Cleanup(pool.Close)
	return func(key string) (bool, error) {
		for _, name := range names {
			var points int64
			err := pool.QueryRow(context.Background(), upsert, name+key, time.Now().UnixMilli(), year.Milliseconds()).Scan(&points)
			if err != nil || points > redisBudget {
				return false, err
			}
		}
		return true, nil
	}
}

// onPostgres fails instead of falling back, so that only the database's answers are timed.
func onPostgres(run *scope, url string, names []string, limit weir.Limit) allowFunc {
	store := must(pgstore.Open(context.Background(), url))
	run.Cleanup(func() { _ = store.Close() })
	var limiters []*weir.Limiter
	for _, name := range names {
		limiters = append(limiters, must(weir.New(name, limit, weir.WithStore(store), weir.OnStoreError(weir.FailDeny))))
	}
	return func(key string) (bool, error) {
		checks := make([]weir.Check, 0, 3)
		for _, lim := range limiters {
			checks = append(checks, lim.Check(key, 1))
		}
		hold, err := weir.ReserveAll(context.Background(), checks...)
		return hold.Allowed, cmp.Or(err, hold.Release(context.Background())) // it calls the store only to free a slot
	}
}

func benchPostgres(h *harness) error {
	defer h.lengthenRounds(15)()
	t := &table{
		title:   "PostgreSQL: requests a second",
		note:    "Both commit durably. The peer makes one upsert for each limit, through pgx, with the best of several pool sizes.",
		columns: []string{"case", "Weir", "upserts", "their pool", "ratio", "target", "result"},
	}
	defer h.print(t)
	return inScope(func(run *scope) {
		server := pgtest.Start(run, "max_connections=150")
		server.Exec("CREATE TABLE counters (key text PRIMARY KEY, points bigint NOT NULL, ends bigint NOT NULL)")
		for _, c := range []struct {
			label         string
			callers, keys int
			names         []string
			target        float64
			limit         string // after the count
		}{
			{"256 callers, 10k keys", 256, 10_000, []string{"a"}, 5, "/year"},
			{"256 callers, one key", 256, 1, []string{"b"}, 50, "/year"},
			{"256 callers, three limits a request", 256, 10_000, []string{"c", "d", "e"}, 8, "/year"},
			{"one caller", 1, 10_000, []string{"f"}, 0.9, "/year"},
			{"10k keys, fixed window", 256, 10_000, []string{"g"}, 5, "/year fixed-window"},
			{"10k keys, sliding window", 256, 10_000, []string{"h"}, 5, "/year sliding-window"},
			{"10k keys, quota", 256, 10_000, []string{"i"}, 5, "/month"},
			{"10k keys, sliding log", 256, 10_000, []string{"j"}, 5, "/year sliding-log"},
			{"10k keys, concurrency: take and free", 256, 10_000, []string{"k"}, 5, " concurrent"},
			{"one key, sliding log of the last second", 256, 1, []string{"l"}, 50, "/s sliding-log"},
		} {
			if !h.wants(c.label) {
				continue
			}
			err := inScope(func(run *scope) {
				limit := weir.MustLimit(fmt.Sprint(redisBudget) + c.limit)
				field := []contestant{admitting("Weir", onPostgres(run, server.URL(), c.names, limit), c.keys, c.callers)}
				for _, size := range upsertPoolSizes {
					if size <= int32(2*c.callers) {
						field = append(field, admitting("upserts", upserts(run, server.URL(), size, c.names), c.keys, c.callers))
					}
				}
				times, best := must(h.race(load{cpus: 2, workers: c.callers}, field...)), 1
				for i := 2; i < len(times); i++ {
					if times[i].ns < times[best].ns {
						best = i
					}
				}
				ratio := times[best].ns / times[0].ns
				t.add(c.label, times[0].rateCell(), times[best].rateCell(), fmt.Sprint(upsertPoolSizes[best-1]),
					ratioCell(ratio), fmt.Sprintf("at least %vx", c.target), metCell(ratio >= c.target))
			})
			must(0, err)
		}
	})
}
