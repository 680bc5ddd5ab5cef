package weir_test

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
)

func TestBatchTimeIsTheTimeOfDayWhateverTheStoresClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorded := weir.NewMemoryStore(weir.WithClock(func() time.Time { return time.Unix(1e9, 0) }))
		for _, lim := range []*weir.Limiter{limiterFor(t, "5/s"), limiterFor(t, "5 concurrent"), limiterFor(t, "5/s", weir.WithStore(recorded))} {
			time.Sleep(time.Hour + time.Microsecond)
			var b weir.Batch
			b.Add(lim.Check("k", 1))
			if err := b.Take(t.Context()); err != nil || !b.Time().Equal(time.Now()) {
				t.Errorf("%v: decided at %v, want %v; %v", lim.Limit(), b.Time(), time.Now(), err)
			}
		}
	})
}

func TestTooManyChecksAreRefusedAndChargeNothing(t *testing.T) {
	lim := limiterFor(t, "10k/day")
	checks := slices.Repeat([]weir.Check{lim.Check("k", 1)}, weir.MaxChecks+1)
	if d, err := weir.AllowAll(t.Context(), checks...); d.Allowed || !errors.Is(err, weir.ErrInvalid) {
		t.Errorf("one too many: %+v, %v", d, err)
	}
	if d, err := weir.AllowAll(t.Context(), checks[1:]...); err != nil || d.Remaining != 10_000-weir.MaxChecks {
		t.Errorf("the most: %+v, %v", d, err)
	}
}
