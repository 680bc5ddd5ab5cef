package redisstore

import (
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/rueidis"

	"github.com/weir/weir/internal/override"
)

const (
	overridesKey = 'o'
	pollEvery    = 400 * time.Millisecond
	sweepEvery   = time.Minute
	logLength    = 10_000 // a node that is further behind reads all overrides again
	pageSize     = 1000
)

//go:embed overrides.lua
var overridesScript string

// overrides is the backend of a table in Redis. A hash has them all. A log has the latest
// changes, each with a random word, so that a node can tell whether the log still continues
// from the last change that it saw, or Redis has since been flushed or lost writes in a failover.
type overrides struct {
	store             *Store
	tag               digest
	values, ends, log string // keys

	mu   sync.Mutex
	seen rueidis.ZScore // zero if the log was empty
}

// Overrides returns the fleet's overrides, which from the first call on the store keeps up to date.
// Package policy calls it; programs need not.
func (s *Store) Overrides() *override.Table {
	s.following.Do(func() {
		o := &overrides{store: s, tag: digestOf("overrides")}
		key := func(name string) string { return string(appendKey(nil, s.prefix, &o.tag, overridesKey, name)) }
		o.values, o.ends, o.log = key("values"), key("ends"), key("log")
		s.overrides = override.NewTable(o)
		failing := o.poll(false) // so that they hold from the first request
		s.goroutines.Go(func() {
			for swept := time.Now(); s.sleep(pollEvery); {
				if failing = o.poll(failing); time.Since(swept) > sweepEvery {
					s.overrides.Sweep()
					swept = time.Now()
				}
			}
		})
	})
	return s.overrides
}

// poll refreshes the table, and logs the first of a run of failures that is not a known outage.
func (o *overrides) poll(wasFailing bool) (failing bool) {
	s := o.store
	err := o.Refresh(s.ctx, s.overrides)
	if err != nil && !wasFailing && s.ctx.Err() == nil && o.down(s.route.Load()) == nil {
		s.log.Warn("overrides cannot be read from Redis; those known stay in force", "error", err)
	}
	return err != nil
}

// down returns why the server that has the overrides is held to be down, or nil.
func (o *overrides) down(r *route) error {
	if r.client == nil {
		return r.err
	}
	l, _ := r.laneOf(&o.tag)
	if err := l.down.Load(); err != nil {
		return *err
	}
	return nil
}

func (o *overrides) Now() time.Time {
	r := o.store.route.Load()
	if r.client == nil {
		return time.Now()
	}
	l, _ := r.laneOf(&o.tag)
	return time.UnixMicro(int64(o.store.estimate(l, localNow())))
}

func (o *overrides) Write(ctx context.Context, t *override.Table, changes []override.Entry) error {
	r := o.store.route.Load()
	if err := o.down(r); err != nil {
		return err
	}
	client := r.client
	args := []string{strconv.Itoa(override.Most), strconv.Itoa(logLength), rand.Text()}
	for _, e := range changes {
		text, err := json.Marshal(e)
		if err != nil {
			return err
		}
		expiry := strconv.FormatInt(e.Expires.UnixMilli(), 10)
		if e.Limit.IsZero() {
			expiry = ""
		} else if e.Expires.IsZero() {
			expiry = "+inf"
		}
		args = append(args, e.ID.String()+":"+e.Rule, string(text), expiry)
	}
	eval := client.B().Eval().Script(overridesScript).Numkeys(3).Key(o.values, o.ends, o.log).Arg(args...).Build()
	if done, err := ask(ctx, client, eval).AsBool(); err != nil {
		return err
	} else if !done {
		return override.ErrTooMany
	}
	_ = o.Refresh(ctx, t) // or else a later poll shows them
	return nil
}

// Refresh costs one short read while nothing changes.
func (o *overrides) Refresh(ctx context.Context, t *override.Table) error {
	r := o.store.route.Load()
	client := r.client
	if client == nil { // one that is only held to be down may be full or read-only, and can be read
		return r.err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for {
		from := strconv.FormatFloat(o.seen.Score, 'f', 0, 64)
		page, err := ask(ctx, client, client.B().Zrange().Key(o.log).Min(from).Max("+inf").Byscore().Limit(0, pageSize).Withscores().Build()).AsZScores()
		switch {
		case err != nil:
			return err
		case len(page) == 0 && o.seen.Member == "":
			return nil
		case len(page) == 0 || page[0] != o.seen:
			return o.readAll(ctx, client, t)
		}
		for _, o.seen = range page[1:] {
			_, text, _ := strings.Cut(o.seen.Member, " ")
			if change, ok := o.decode(text); ok {
				t.Apply(change)
			}
		}
		if len(page) < pageSize {
			return nil
		}
	}
}

// readAll replaces the table. What changes meanwhile is in the log, for the next refresh.
func (o *overrides) readAll(ctx context.Context, client rueidis.Client, t *override.Table) error {
	last, err := ask(ctx, client, client.B().Zrange().Key(o.log).Min("-1").Max("-1").Withscores().Build()).AsZScores()
	if err != nil {
		return err
	}
	if len(last) == 0 {
		t.Replace(nil)
		o.seen = rueidis.ZScore{}
		return nil
	}
	var all []override.Entry
	for cursor, more := uint64(0), true; more; more = cursor != 0 {
		page, err := ask(ctx, client, client.B().Hscan().Key(o.values).Cursor(cursor).Count(pageSize).Build()).AsScanEntry()
		if err != nil {
			return err
		}
		for i := 1; i < len(page.Elements); i += 2 {
			if e, ok := o.decode(page.Elements[i]); ok {
				all = append(all, e)
			}
		}
		cursor = page.Cursor
	}
	t.Replace(all)
	o.seen = last[0]
	return nil
}

func (o *overrides) decode(text string) (e override.Entry, ok bool) {
	err := json.Unmarshal([]byte(text), &e)
	if err != nil {
		o.store.log.Warn("an override in Redis cannot be read, and is left out", "rule", e.Rule, "id", e.ID, "error", err)
	}
	return e, err == nil
}
