package policy

import (
	"bytes"
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testing/redistest"
	"github.com/weir/weir/redisstore"
	"github.com/weir/weir/store"
)

func blocking(t *testing.T, s weir.Store, limit string, lengths ...time.Duration) *Policy {
	t.Helper()
	return withRule(t, s, Rule{
		Name: strings.Repeat("n", maxNameLength), Key: []string{"user"}, Limit: weir.MustLimit(limit),
		BlockFor: lengths[0], ThenBlockFor: lengths[1:],
	})
}

func withRule(t *testing.T, s weir.Store, r Rule) *Policy {
	t.Helper()
	p, err := New(Config{Rules: []Rule{r}}, WithStore(s), WithLimiterOptions(weir.WithTimeout(time.Minute)))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// firstRefusal sends requests until one is refused.
func firstRefusal(t *testing.T, p *Policy) Standing {
	t.Helper()
	for {
		v, err := p.Decide(t.Context(), Map{"user": "ada"}, Request{})
		if err != nil {
			t.Error(err)
			return Standing{}
		}
		if !v.Allowed {
			return v.Limits[0]
		}
	}
}

func wantBlock(t *testing.T, p *Policy, started, left time.Duration) {
	t.Helper()
	if s := firstRefusal(t, p); s.BlockedFor != started || s.RetryAfter != left {
		t.Fatalf("BlockedFor is %v and RetryAfter %v; want %v and %v", s.BlockedFor, s.RetryAfter, started, left)
	}
}

func TestBlocksGrowUntilADayHasPassedWithNone(t *testing.T) {
	for _, limit := range []string{"2/s", "2/s fixed-window", "2/s sliding-window", "2/s sliding-log"} {
		synctest.Test(t, func(t *testing.T) {
			p := blocking(t, weir.NewMemoryStore(), limit, time.Minute, time.Hour, 48*time.Hour)
			for _, length := range []time.Duration{time.Minute, time.Hour, 48 * time.Hour, 48 * time.Hour} {
				wantBlock(t, p, length, length)
				wantBlock(t, p, 0, length)
				time.Sleep(length - time.Minute)
				wantBlock(t, p, 0, time.Minute) // as long as a new block
				time.Sleep(time.Minute + forgiveAfter - time.Second)
			}
			time.Sleep(time.Second)
			wantBlock(t, p, time.Minute, time.Minute)
		})
	}
}

func TestOneDecisionStartsAFixedBlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := blocking(t, weir.NewMemoryStore(), "1/s", time.Minute)
		for range 2 {
			wantBlock(t, p, time.Minute, time.Minute)
			wantBlock(t, p, 0, time.Minute)
			time.Sleep(time.Minute)
		}
	})
}

func TestBlocksGrowOverARestartAndAResetForgetsThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before := weir.NewMemoryStore()
		wantBlock(t, blocking(t, before, "1/s", time.Minute, time.Hour), time.Minute, time.Minute)
		time.Sleep(time.Hour)
		var snapshot bytes.Buffer
		if _, err := before.Save(&snapshot); err != nil {
			t.Fatal(err)
		}
		after, err := weir.LoadMemoryStore(&snapshot)
		if err != nil {
			t.Fatal(err)
		}
		p := blocking(t, after, "1/s", time.Minute, time.Hour)
		wantBlock(t, p, time.Hour, time.Hour)
		if err := p.Reset(t.Context(), Count{Rule: p.rules[0].Name, Key: "ada"}); err != nil {
			t.Fatal(err)
		}
		wantBlock(t, p, time.Minute, time.Minute)
	})
}

func TestARacingFleetTakesOneStepAtATime(t *testing.T) {
	for _, mode := range []Sync{SyncExact, SyncLease, SyncPeriodic} {
		t.Run(string(mode), func(t *testing.T) { raceForABlock(t, mode) })
	}
}

func raceForABlock(t *testing.T, mode Sync) {
	const first = 300 * time.Millisecond
	url := redistest.Start(t).URL()
	var nodes []*Policy
	for range 4 {
		s, err := redisstore.Open(url)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = s.Close() })
		r := Rule{
			Name: "login", Key: []string{"user"}, Limit: weir.MustLimit("1/min"), Sync: mode,
			BlockFor: first, ThenBlockFor: []time.Duration{time.Hour, 24 * time.Hour},
		}
		nodes = append(nodes, withRule(t, s, r))
	}
	if s := firstRefusal(t, nodes[0]); s.BlockedFor != first {
		t.Fatalf("the first block lasts %v", s.BlockedFor)
	}
	var started atomic.Int64
	var wg sync.WaitGroup
	for i := range 40 {
		wg.Go(func() {
			for s := (Standing{}); s.RetryAfter <= 30*time.Minute && !t.Failed(); {
				s = firstRefusal(t, nodes[i%len(nodes)])
				started.Add(int64(s.BlockedFor))
			}
		})
	}
	wg.Wait()
	if got, s := time.Duration(started.Load()), firstRefusal(t, nodes[1]); got != time.Hour || s.RetryAfter > time.Hour {
		t.Errorf("blocks of %v in all were started, and %v is left; want one of an hour", got, s.RetryAfter)
	}
}

// slowClaim holds up the first claim to have started a block.
type slowClaim struct {
	store.Store
	held atomic.Bool
}

func (s *slowClaim) Unwrap() store.Store { return s.Store }

func (s *slowClaim) Apply(ctx context.Context, ops []store.Op) error {
	if strings.HasPrefix(ops[0].Name, `block\`) && !ops[0].Dry && !s.held.Swap(true) {
		time.Sleep(2 * time.Second)
	}
	return s.Store.Apply(ctx, ops)
}

func TestARacerThatIsHeldUpDoesNotStartTheBlockAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := blocking(t, &slowClaim{Store: weir.NewMemoryStore()}, "1/min", time.Minute, time.Hour)
		var started atomic.Int64
		var wg sync.WaitGroup
		for range 2 {
			wg.Go(func() { started.Add(int64(firstRefusal(t, p).BlockedFor)) })
		}
		wg.Wait()
		if got := time.Duration(started.Load()); got != time.Minute {
			t.Errorf("blocks of %v in all were started; want one of a minute", got)
		}
	})
}

func TestBlocksGoOnGrowingWhenALengthIsAdded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := weir.NewMemoryStore()
		wantBlock(t, blocking(t, s, "2/s", time.Minute, time.Hour), time.Minute, time.Minute)
		time.Sleep(time.Minute)
		p := blocking(t, s, "2/s", time.Minute, time.Hour, 48*time.Hour)
		wantBlock(t, p, time.Hour, time.Hour)
		time.Sleep(time.Hour)
		wantBlock(t, p, 48*time.Hour, 48*time.Hour)
	})
}
