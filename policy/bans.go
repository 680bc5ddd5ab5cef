package policy

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/internal/override/ban"
	"github.com/weir/weir/internal/rulekey"
	"github.com/weir/weir/internal/throttle"
	"github.com/weir/weir/store"
)

const (
	maxListedBans   = 10_000 // by one recorder at a time
	maxBanKeyLength = 512    // bytes; a longer key is listed, but not kept
	bansPerWrite    = 500
	banWriteEvery   = 100 * time.Millisecond
	banWriteTimeout = 2 * time.Second
)

// A Ban is a block that a rule's BlockFor has put on a caller. [Policy.Reset] lifts it.
type Ban struct {
	Rule             string
	Key              string // masked
	ID               string // with Rule, names the count in a [Caller]
	Created, Expires time.Time
}

// Bans returns the bans in force that any [BanRecorder] on the policy's store has listed, in any order.
// leftOut is how many more a flood left no room for, of which some may have ended.
func (p *Policy) Bans(ctx context.Context) (bans []Ban, leftOut int, err error) {
	entries, err := p.listedBans(ctx)
	for _, e := range entries {
		leftOut += e.LeftOut
		if p.byName[e.Rule] != nil {
			bans = append(bans, Ban{e.Rule, e.MaskedKey, e.ID.String(), e.Created, e.Expires})
		}
	}
	return bans, leftOut, err
}

// records returns those of the store that has the counts, or else those that have the overrides.
func (p *Policy) records() store.Records {
	if records, ok := store.As[store.Records](p.store); ok {
		return records
	}
	return p.overrides.Records()
}

func (p *Policy) listedBans(ctx context.Context) ([]ban.Entry, error) {
	entries, err := ban.List(ctx, p.records())
	if err != nil {
		return nil, fmt.Errorf("the bans cannot be read from the store: %w", err)
	}
	return entries, nil
}

func (p *Policy) unlistBan(ctx context.Context, c Count) error {
	ended := ban.Entry{Ref: override.Ref{Rule: c.Rule, ID: override.IDOf(c.Key)}}
	return ban.Write(ctx, p.records(), []ban.Entry{ended}, p.overrides.Now())
}

// A BanRecorder lists in the store the bans that a policy's decisions start, for [Policy.Bans] at any node.
// It lists up to 10,000 at a time, and counts the rest. The zero value is ready, and safe for concurrent use.
type BanRecorder struct {
	mu        sync.Mutex
	policy    *Policy // the latest that has banned someone
	own       map[override.Ref]startedBan
	unwritten []override.Ref
	leftOut   ban.Entry
	due       bool // a write is scheduled

	writing          sync.Mutex
	sweeps, warnings throttle.Throttle
}

type startedBan struct {
	policy           *Policy // which says what is secret in the key
	key              string
	created, expires time.Time
}

// Observer returns what to pass to [WithObserver]. It never waits for the store.
func (b *BanRecorder) Observer() Observer {
	return Observer{Decided: func(v *Verdict, err error, _ time.Duration) {
		for i := range v.Limits {
			if s := &v.Limits[i]; s.BlockedFor > 0 && err == nil && s.Action != ActionShadow {
				now := v.Time().UTC().Truncate(time.Millisecond)
				ref := override.Ref{Rule: s.Rule, ID: override.IDOf(s.Key)}
				b.add(ref, startedBan{v.policy, strings.Clone(s.Key), now, now.Add(s.BlockedFor)})
			}
		}
	}}
}

func (b *BanRecorder) add(ref override.Ref, started startedBan) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.own == nil {
		b.own = map[override.Ref]startedBan{}
		b.leftOut.ID = override.IDOf(rand.Text())
	}
	if b.sweeps.Allow(time.Second) {
		maps.DeleteFunc(b.own, func(_ override.Ref, old startedBan) bool { return !old.expires.After(started.created) })
	}
	b.policy = started.policy
	if _, again := b.own[ref]; (again || len(b.own) < maxListedBans) && len(b.unwritten) < maxListedBans {
		b.own[ref], b.unwritten = started, append(b.unwritten, ref)
	} else {
		b.leaveOut(started.created, started.expires)
	}
	b.schedule()
}

// leaveOut counts a ban that will not be listed. It needs b.mu.
func (b *BanRecorder) leaveOut(now, expires time.Time) {
	if !b.leftOut.Expires.After(now) {
		b.leftOut.LeftOut = 0
	}
	b.leftOut.LeftOut++
	if expires.After(b.leftOut.Expires) {
		b.leftOut.Expires = expires
	}
}

// schedule has Flush called soon, and again until it succeeds. It needs b.mu.
func (b *BanRecorder) schedule() {
	if b.due {
		return
	}
	b.due = true
	time.AfterFunc(banWriteEvery, func() {
		if err := b.Flush(); err != nil && b.warnings.Allow(time.Minute) {
			slog.Warn("weir: bans are in force, but are not listed", "error", err)
		}
	})
}

// Flush writes the bans that are not yet in the store. Call it before the store is closed.
func (b *BanRecorder) Flush() error {
	b.writing.Lock()
	defer b.writing.Unlock()
	b.mu.Lock()
	p, refs, due := b.policy, b.unwritten, b.due
	b.unwritten, b.due = nil, false
	b.mu.Unlock()
	if !due {
		return nil
	}
	for {
		batch := refs[:min(len(refs), bansPerWrite)]
		ctx, cancel := context.WithTimeout(context.Background(), banWriteTimeout)
		err := ban.Write(ctx, p.records(), b.entries(batch), p.overrides.Now())
		cancel()
		if err != nil {
			b.retry(refs, p.overrides.Now())
			return err
		}
		if refs = refs[len(batch):]; len(refs) == 0 {
			break
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.leftOut.Expires.After(p.overrides.Now()) && b.warnings.Allow(time.Minute) {
		slog.Warn("weir: there are too many bans to list them all", "listed", len(b.own), "left_out", b.leftOut.LeftOut)
	}
	return nil
}

// retry queues again those of the bans that have not ended.
func (b *BanRecorder) retry(refs []override.Ref, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	ended := func(ref override.Ref) bool { return !b.own[ref].expires.After(now) }
	if b.unwritten = slices.DeleteFunc(append(refs, b.unwritten...), ended); len(b.unwritten) > 0 {
		b.schedule()
	}
}

// entries returns the records of the bans, and the count of those left out.
func (b *BanRecorder) entries(refs []override.Ref) (entries []ban.Entry) {
	for _, ref := range refs {
		if started, ok := b.find(ref); ok {
			e := ban.Entry{Ref: ref, Created: started.created, Expires: started.expires}
			e.MaskedKey = internals{started.policy}.MaskKey(ref.Rule, started.key)
			if len(started.key) <= maxBanKeyLength && !started.policy.hasSecret(ref.Rule, started.key) {
				e.StoreKey = []byte(started.key)
			}
			entries = append(entries, e)
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.leftOut.LeftOut > 0 {
		entries = append(entries, b.leftOut)
	}
	return entries
}

func (b *BanRecorder) find(ref override.Ref) (startedBan, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	started, ok := b.own[ref]
	return started, ok
}

// KeyOf returns the key of a ban that b has listed, as a [Caller]'s KnownKey. The store has none that is a secret.
// It withholds a key that p would mask differently than the policy that banned it.
func (b *BanRecorder) KeyOf(p *Policy, rule, id string) (key string, ok bool) {
	ref := override.Ref{Rule: rule}
	if ref.ID.UnmarshalText([]byte(id)) != nil {
		return "", false
	}
	started, ok := b.find(ref)
	if !ok || (internals{p}).MaskKey(rule, started.key) != (internals{started.policy}).MaskKey(rule, started.key) {
		return "", false
	}
	return started.key, true
}

// bannedKey returns the key of r that a listed ban with this id has.
func (p *Policy) bannedKey(ctx context.Context, r *rule, id string) (string, error) {
	entries, err := p.listedBans(ctx)
	for _, e := range entries {
		if e.Rule == r.Name && e.ID.String() == id && rulekey.ID(string(e.StoreKey)) == id {
			return string(e.StoreKey), nil
		}
	}
	return "", errors.Join(err, fmt.Errorf("this id's key is %w here; name the caller by key or attributes", ErrNotFound))
}
