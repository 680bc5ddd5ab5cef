package alerts

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/internal/waitqueue"
)

const (
	pollEvery    = 250 * time.Millisecond // while this node has added events
	idlePolls    = 4                      // of which one is made otherwise
	claimLasts   = 3 * time.Second
	longestRetry = time.Minute
	giveUpAfter  = 72 * time.Hour
)

// retryDelay returns the wait between tries of an event, which grows with its age.
func retryDelay(e *event) time.Duration {
	return min(max(time.Since(e.Timestamp)/4, time.Second), longestRetry)
}

// keepDelivering tries the pending events of every node until stopping ends, and then once more.
func (a *Alerter) keepDelivering(ctx, stopping context.Context) {
	var group errgroup.Group
	group.SetLimit(parallelCalls)
	nextTry := map[string]time.Time{}
	for poll, last := 0, false; !last; poll++ {
		waitqueue.Sleep(stopping, pollEvery)
		last = stopping.Err() != nil
		a.warnOfDrops()
		receiver := a.policies.Current().Config().Alerts
		if receiver == nil || !a.added.Swap(false) && poll%idlePolls != 0 && !last {
			continue
		}
		a.warnOfStore(a.outbox.list(ctx))
		maps.DeleteFunc(nextTry, func(_ string, at time.Time) bool { return last || !at.After(time.Now()) })
		oldestFirst := func(x, y *event) int { return x.Timestamp.Compare(y.Timestamp) }
		for _, e := range slices.SortedFunc(maps.Values(a.outbox.pending), oldestFirst) {
			if _, waits := nextTry[e.ID]; !waits {
				nextTry[e.ID] = time.Now().Add(retryDelay(e))
				group.Go(func() error {
					a.warnOfStore(a.deliver(ctx, e))
					return nil
				})
			}
		}
	}
	_ = group.Wait() // none fails
}

// deliver makes one try at e, unless another node is at it. Its errors are the store's.
func (a *Alerter) deliver(ctx context.Context, e *event) error {
	if claimed, err := a.outbox.claim(ctx, e, claimLasts); !claimed {
		return err
	}
	switch sent, err := a.outbox.isSent(ctx, e); {
	case err != nil:
		return err
	case sent: // a node added it again, or was killed before it could remove it
	case time.Since(e.Timestamp) > giveUpAfter:
		a.Dropped.Inc()
		a.log.Error("gave up on an alert", "id", e.ID, "rule", e.Data.Rule, "key", e.Data.Key, "after", giveUpAfter)
	default:
		if err := a.postClaimed(ctx, e); err != nil {
			a.Failures.Inc()
			if a.receiverWarning.Allow(warnEvery) {
				a.log.Warn("an alert was not delivered, and will be tried again", "id", e.ID, "error", err)
			}
			a.outbox.extendClaim(ctx, e, retryDelay(e)/2)
			return nil
		}
	}
	return a.outbox.finish(ctx, e)
}

// postClaimed posts e, and keeps its claim alive meanwhile.
func (a *Alerter) postClaimed(ctx context.Context, e *event) error {
	posted := make(chan error)
	go func() { posted <- post(ctx, a.client, a.policies.Current().Config().Alerts, e) }()
	for ticks := time.Tick(claimLasts / 3); ; {
		select {
		case err := <-posted:
			return err
		case <-ticks:
			a.outbox.extendClaim(ctx, e, claimLasts)
		}
	}
}
