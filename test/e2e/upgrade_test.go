package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/testing/redistest"
	"github.com/weir/weir/internal/testing/weirtest"
	"github.com/weir/weir/policy"
)

// everyAlgorithm has limits so long that nothing drains or renews during a test.
const everyAlgorithm = `
rules:
  - {name: bucket, match: {path: /bucket}, key: user, limit: 6/400d}
  - {name: fixed, match: {path: /fixed}, key: user, limit: 6/400d fixed-window}
  - {name: sliding, match: {path: /sliding}, key: user, limit: 6/400d sliding-window}
  - {name: log, match: {path: /log}, key: [user, ip], limit: 6/400d sliding-log}
  - {name: quota, match: {path: /quota}, key: user, limit: 6/month}
  - {name: paused, match: {path: /paused}, key: user, limit: 1/400d, block_for: 2h}
  - {name: slots, match: {path: /slots}, key: user, limit: 6 concurrent}
`

var lastingPaths = []string{"/bucket", "/fixed", "/sliding", "/log", "/quota"}

func requestOf(user, path string) policy.Map {
	return policy.Map{"user": user, "ip": "203.0.113.9", "path": path}
}

func TestReleasedNodesShareCountsAndBlocks(t *testing.T) {
	t.Parallel()
	args := []string{policyFlag(t, everyAlgorithm), "--store", redistest.Start(t).URL(), "--store-timeout=5s"}
	nodes := []*weirtest.Server{weirtest.ServeReleased(t, args...), weirtest.Serve(t, args...)}
	for _, path := range append(lastingPaths, "/slots") {
		for i := range 8 {
			want := fmt.Sprintf(`"used":%d,`, min(i+1, 6))
			answer := judge(t, nodes[i%2], false, requestOf("ada", path))
			contains(t, answer, want)
			contains(t, answer, fmt.Sprintf(`"allowed":%v`, i < 6))
		}
	}
	for i, here := range nodes {
		there, user := nodes[1-i], fmt.Sprint("user", i)
		judge(t, here, false, requestOf(user, "/paused"))
		judge(t, here, false, requestOf(user, "/paused"))
		contains(t, operate(t, there, "usage", "--rule=paused", "user="+user), "block_for lasts another")

		operate(t, here, "override", "--rule=quota", "user="+user, "--limit=9/month")
		operate(t, here, "block", "user=blocked-"+user)
		awaitSpread(t, time.Now(), "the other release has the changes", func() bool {
			return isBlocked(t, there, requestOf("blocked-"+user, "/bucket")) &&
				strings.Contains(judge(t, there, true, requestOf(user, "/quota")), `"limit":9,`)
		})
		operate(t, there, "block", "--remove", "user=blocked-"+user)
		awaitSpread(t, time.Now(), "the other release has lifted the block", func() bool {
			return !isBlocked(t, here, requestOf("blocked-"+user, "/bucket"))
		})
	}
	equal(t, "an operator's block is left", strings.Contains(operate(t, nodes[1], "block", "--list"), "blocked"), false)
}

func TestStateOfTheReleaseOpensWhole(t *testing.T) {
	t.Parallel()
	args := []string{policyFlag(t, everyAlgorithm), "--state", t.TempDir()}
	s := weirtest.ServeReleased(t, args...)
	for _, path := range append(lastingPaths, "/paused") {
		for range 4 {
			judge(t, s, false, requestOf("ada", path))
		}
	}
	operate(t, s, "override", "--rule=quota", "user=ada", "--limit=9/month", "--for=7d")
	operate(t, s, "block", "user=mallory")
	s.Signal(syscall.SIGTERM)
	s.Wait()

	s = weirtest.Serve(t, args...)
	for _, path := range lastingPaths {
		contains(t, judge(t, s, false, requestOf("ada", path)), `"used":5,`)
	}
	contains(t, operate(t, s, "usage", "--rule=paused", "user=ada"), "block_for lasts another")
	contains(t, judge(t, s, true, requestOf("ada", "/quota")), `"limit":9,`)
	equal(t, "blocked under a stored rule", isBlocked(t, s, requestOf("mallory", "/bucket")), true)
	equal(t, "blocked under no rule", isBlocked(t, s, requestOf("mallory", "/")), false)
	operate(t, s, "block", "--remove", "user=mallory")
	contains(t, operate(t, s, "block", "--list"), "There are none")
}
