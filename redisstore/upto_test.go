package redisstore_test

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testing/redistest"
)

func TestAllowUpToGrantsWhatRedisCharges(t *testing.T) {
	store := open(t, redistest.Start(t).URL())
	for _, limit := range tenEach {
		lim := strict(t, store, limit)
		grants, total := []int64{4, 4, 2, 0}, int64(10)
		switch lim.Limit().Algorithm() {
		case weir.AlgoConcurrent:
			continue
		case weir.AlgoLeakyBucket: // it passes only when its queue is empty
			grants, total = []int64{4, 0}, 4
		}
		for i, want := range grants {
			if n, d, err := lim.AllowUpTo(t.Context(), "alone", 4); n != want || d.Allowed != (want > 0) || err != nil {
				t.Errorf("%s, call %d: got %d, %+v, %v; want %d", limit, i+1, n, d, err, want)
			}
		}
		var granted atomic.Int64
		var wg sync.WaitGroup
		for range 50 {
			wg.Go(func() {
				n, _, err := lim.AllowUpTo(t.Context(), "crowd", 4)
				if err != nil {
					t.Error(err)
				}
				granted.Add(n)
			})
		}
		wg.Wait()
		if alone, crowd := used(t, lim, "alone"), used(t, lim, "crowd"); alone != total || crowd != total || granted.Load() != total {
			t.Errorf("%s: Redis has %d and %d, and the crowd got %d; want %d", limit, alone, crowd, granted.Load(), total)
		}
	}
}
