package e2e

import (
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/testing/redistest"
	"github.com/weir/weir/internal/testing/weirtest"
	"github.com/weir/weir/policy"
)

var adaLogin = policy.Map{"path": "/login", "body.account": "ada", "ip": "203.0.113.9"}

func TestABanIsListedAndLiftedAtAnotherNode(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	flags := []string{policyFlag(t, operatedPolicy), "--store", redis.URL(), "--store-timeout=5s"}
	here, there := weirtest.Serve(t, flags...), weirtest.Serve(t, flags...)
	judge(t, here, false, adaLogin)
	judge(t, here, false, adaLogin)
	awaitSpread(t, time.Now(), "the ban is listed", func() bool {
		return strings.Contains(operate(t, there, "block", "--list"), "ada, 203.0.113.9  block_for")
	})
	contains(t, operate(t, there, "usage", `body.account="ada"`), "block_for lasts another 2 h")
	contains(t, operate(t, there, "reset", "body.account=ada"), "Reset ada, 203.0.113.9 under login")
	contains(t, judge(t, here, true, adaLogin), `"allowed":true`)
	contains(t, operate(t, here, "block", "--list"), "There are none")
}

func TestABanAndANoteAreListedAfterARestart(t *testing.T) {
	t.Parallel()
	flags := []string{policyFlag(t, operatedPolicy), "--state", t.TempDir()}
	s := weirtest.Serve(t, flags...)
	operate(t, s, "block", "user=eve", "--note=ticket 7")
	judge(t, s, false, adaLogin)
	judge(t, s, false, adaLogin)
	s.Signal(syscall.SIGTERM)
	s.Wait()
	list := operate(t, weirtest.Serve(t, flags...), "block", "--list")
	contains(t, list, "ada, 203.0.113.9  block_for")
	contains(t, list, "ticket 7")
}

func TestAnOutageIsToldAsItWas(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	s := weirtest.Serve(t, "--limit=2/day", "--store", redis.URL(), "--store-timeout=500ms", "--on-store-error=deny")
	ada := policy.Map{"key": "ada"}
	judge(t, s, false, ada)
	redis.Freeze()
	reset := weirtest.Run(t, "reset", "key=ada", "--admin", s.Admin).Stderr
	judge(t, s, false, policy.Map{"key": "bob"})
	contains(t, send(t, http.DefaultClient, http.MethodGet, s.Admin+"/metrics", nil).text(),
		`weir_decisions_total{outcome="failed",rule="default"} 1`)
	redis.Thaw()
	var after string
	redis.Await("a decision", func() bool {
		after = judge(t, s, true, ada)
		return strings.Contains(after, `"used"`)
	})
	if !strings.Contains(reset, "may have been reset") {
		contains(t, reset, "left as it was")
		contains(t, after, `"used":1`)
	}
}
