package redisstore_test

import (
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testing/redistest"
)

// The old primary still takes writes when it returns, and a distant node is slow to follow the failover.
func TestAPrimaryThatWasReplacedAdmitsNothing(t *testing.T) {
	t.Parallel()
	set := redistest.StartSentinel(t)
	network := redistest.NewNetwork(t, 60*time.Millisecond, 0)
	s := open(t, network.SentinelURL(set))
	lim := limiter(t, s, crowdLimit, crowdLimit, weir.OnStoreError(weir.FailDeny))
	awaitUp(t, s)

	set.Primary.Freeze()
	if _, err := lim.Allow(t.Context(), "before"); err == nil {
		t.Fatal("a frozen primary has answered")
	}
	set.Sentinel.Await("to name the new primary", func() bool {
		addr, _ := set.Sentinel.Do("SENTINEL", "GET-MASTER-ADDR-BY-NAME", redistest.MasterSet).AsStrSlice()
		return addr[1] == set.Replica.Port()
	})
	set.Primary.Thaw()

	const admissions = 10
	admitted := 0
	eventually(t, "admissions", func() bool {
		if d, _ := lim.Allow(t.Context(), "after"); d.Allowed {
			admitted++
		}
		return admitted == admissions
	})
	if got := used(t, strict(t, open(t, set.Replica.URL()), crowdLimit), "after"); got < admissions {
		t.Errorf("the new primary has %d of the %d admissions", got, admissions)
	}
}
