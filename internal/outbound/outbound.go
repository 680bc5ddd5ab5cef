// Package outbound paces calls to a partner, over any protocol. A call waits for the limiter, keeps
// within the quota that the partner reports, pauses when it is refused, and retries within a budget.
//
//	call := client.Call(key, cost, weir.Limit{})
//	err := call.Wait(ctx)
//	for err == nil {
//		// send
//		if !call.Observe(ctx, answer) || !safeToSendAgain {
//			break // and call.Done() once the answer has been read
//		}
//		err = call.Retry(ctx)
//	}
package outbound

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/quota"
	"github.com/weir/weir/internal/waitqueue"
	"github.com/weir/weir/llm"
)

// The defaults of a [Config].
const (
	DefaultRetries  = 3
	defaultMaxPause = time.Hour
)

const (
	firstBackoff = time.Second
	maxBackoff   = 30 * time.Second

	// A client may make retryBurst retries, and earns one back for every retryPrice accepted calls.
	retryBurst = 100
	retryPrice = 5
)

// errNoRetry is a retry that the client's budget has no room for.
var errNoRetry = errors.New("weir: the retry budget is spent")

// Config tunes a [Client].
type Config struct {
	Retries  int           // the most for one call; 0 is none
	MaxPause time.Duration // the longest pause obeyed; defaultMaxPause unless positive
}

// A Client paces calls by one limiter. It is safe for concurrent use.
type Client struct {
	limiter   *weir.Limiter
	config    Config
	retryDebt atomic.Int64 // in accepted calls
	partners  partners
	routes    routes
	models    models
}

// New returns a client that waits on lim.
func New(lim *weir.Limiter, config Config) *Client {
	if config.MaxPause <= 0 {
		config.MaxPause = defaultMaxPause
	}
	config.MaxPause = min(config.MaxPause, weir.MaxPause)
	c := &Client{limiter: pausable(lim), config: config}
	c.partners.init(lim)
	c.models.init(lim)
	return c
}

// NameAfter returns the name of a limiter that belongs with lim.
func NameAfter(lim *weir.Limiter, suffix string) string {
	return lim.Name()[:min(len(lim.Name()), weir.MaxNameLength-len(suffix))] + suffix
}

// pausable replaces the limit "unlimited", which never asks the store and so would see no pause.
func pausable(lim *weir.Limiter) *weir.Limiter {
	if lim.Limit().Algorithm() != weir.AlgoUnlimited {
		return lim
	}
	boundless, _ := weir.TokenBucket(weir.MaxCost, time.Millisecond, weir.MaxCost)
	return lim.With(boundless)
}

// A Call is one request and its retries. It is not safe for concurrent use.
type Call struct {
	// Method and Path, if set, let a pause cover only the requests that share a quota.
	Method, Path string
	// Model and Estimate are set for a call to a language model, which has quotas of its own. Call Used at its end.
	Model    string
	Estimate *llm.Usage

	client  *Client
	limiter *weir.Limiter
	key     string
	cost    int64
	retries int
	resume  time.Time // the end of the pause after its last refusal
	slot    *weir.Hold
	stamp   stamp
	scope   string // the name of its quota, if the partner has several
	booking *booking
}

// Call returns a call that costs cost under key. limit, unless it is zero, replaces the
// limiter's. A concurrency limit is charged cost slots.
func (c *Client) Call(key string, cost int64, limit weir.Limit) Call {
	lim := c.limiter
	if !limit.IsZero() && limit != lim.Limit() {
		lim = pausable(lim.With(limit))
	}
	return Call{client: c, limiter: lim, key: key, cost: cost}
}

// Key returns the key of the call's own limit.
func (c *Call) Key() string { return c.key }

// quotaKey returns the key under which the partner's quota is followed.
func (c *Call) quotaKey() string {
	if c.scope == "" || len(c.key)+len(c.scope) >= weir.MaxKeyLength {
		return c.key
	}
	return c.key + "\x00" + c.scope
}

func (c *Call) concurrent() bool { return c.limiter.Limit().Algorithm() == weir.AlgoConcurrent }

// Wait blocks until the call may be sent. Its errors are those of [weir.Limiter.Acquire].
// After a nil error, call Done.
func (c *Call) Wait(ctx context.Context) error {
	c.stamp, c.slot, c.scope = stamp{}, nil, cmp.Or(c.Model, c.client.routes.scopeOf(c))
	if wait := c.client.routes.pauseOf(c); wait > 0 {
		if !inTime(ctx, wait) {
			return c.tooLate(wait)
		}
		waitqueue.Sleep(ctx, wait)
	}
	if c.Estimate == nil {
		return c.waitForTurn(ctx)
	}
	err := c.book(ctx)
	if err == nil {
		err = c.waitForTurn(ctx)
	}
	c.stopWaiting(ctx)
	if err != nil {
		c.Used(nil)
	}
	return err
}

// Used ends a call to a model with what it used, or with nil if the provider did not take it.
func (c *Call) Used(usage *llm.Usage) {
	c.booking.finish(c.Estimate, usage)
	c.booking = nil
}

func (c *Call) waitForTurn(ctx context.Context) error {
	if p := c.client.partners.find(c.quotaKey()); p != nil {
		return c.waitFor(ctx, p, false)
	}
	err := c.takeTurn(ctx, false)
	if p := c.client.partners.find(c.quotaKey()); p != nil && err == nil { // a quota was reported during the wait
		return c.waitFor(ctx, p, true)
	}
	return err
}

// Observe records the partner's answer, and pauses the key if the answer says so. It reports whether the
// call was refused and is worth a Retry: it has retries left, and the pause ends before ctx does.
func (c *Call) Observe(ctx context.Context, a quota.Report) (retry bool) {
	client, now := c.client, time.Now()
	if c.booking != nil {
		a.Quotas = c.booking.observe(&a)
	} else if c.Path != "" && cmp.Or(a.Resource, a.Bucket) != "" {
		client.routes.learn(c, &a)
		if scope := client.routes.scopeOf(c); scope != c.scope {
			c.scope, c.stamp = scope, stamp{}
		}
	}
	if !a.Refused {
		if client.retryDebt.Load() > 0 {
			client.retryDebt.Add(-1)
		}
		c.learn(ctx, a.Quotas, now, true)
		return false
	}
	pause := a.RetryAfter
	if !a.HasRetryAfter {
		pause = backoff(c.retries)
	}
	c.resume = now.Add(min(pause, client.config.MaxPause))
	switch {
	case a.Unavailable && c.Path != "" && !client.routes.pausePath(c, c.resume):
	case a.Unavailable || a.Global:
		c.pause(ctx, c.limiter, c.key, pause)
	default:
		c.pauseQuota(ctx, pause, now)
	}
	c.learn(ctx, a.Quotas, now, !a.HasRetryAfter)
	tooLong := a.HasRetryAfter && pause > client.config.MaxPause
	return c.retries < client.config.Retries && !tooLong && inTime(ctx, pause)
}

// Retry is Done and then Wait, for one more attempt. After an error, which may be
// errNoRetry, the caller should be given the refusal.
func (c *Call) Retry(ctx context.Context) error {
	c.Done()
	c.Used(nil)
	debt := &c.client.retryDebt
	if debt.Add(retryPrice) > retryBurst*retryPrice {
		debt.Add(-retryPrice)
		return errNoRetry
	}
	c.retries++
	if err := c.Wait(ctx); err != nil {
		return err
	}
	if left := time.Until(c.resume); left > 0 { // the store has not kept the pause
		waitqueue.Sleep(ctx, left)
		if ctx.Err() != nil {
			c.Done()
			return ctx.Err()
		}
	}
	return nil
}

// Done frees the call's concurrency slot, if it has one. It may be called again.
func (c *Call) Done() {
	_ = c.slot.Release(context.Background()) // or else the slot expires
}

// Slot returns the concurrency slot that Done would free, or nil.
func (c *Call) Slot() *weir.Hold { return c.slot }

// pauseQuota holds back the fleet's calls that share this one's quota.
func (c *Call) pauseQuota(ctx context.Context, d time.Duration, now time.Time) {
	if c.scope != "" && c.partner(ctx, now) != nil {
		c.pause(ctx, c.client.partners.count, c.quotaKey(), d)
	} else {
		c.pause(ctx, c.limiter, c.key, d) // which even a process that has heard nothing yet obeys
	}
}

// pause holds a key on lim for the fleet, even if the caller has left.
func (c *Call) pause(ctx context.Context, lim *weir.Limiter, key string, d time.Duration) {
	if d > 0 {
		// If the store fails, the limiter's failure mode decides what is sent.
		_ = lim.Pause(context.WithoutCancel(ctx), key, min(d, c.client.config.MaxPause))
	}
}

// backoff returns a time in the upper half of a span that doubles with each retry.
func backoff(retries int) time.Duration {
	span := min(firstBackoff<<min(retries, 16), maxBackoff)
	return span - rand.N(span/2)
}

func inTime(ctx context.Context, wait time.Duration) bool {
	deadline, ok := ctx.Deadline()
	return !ok || wait < time.Until(deadline)
}
