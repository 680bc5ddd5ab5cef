package e2e

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/weir/weir/internal/testing/redistest"
	"github.com/weir/weir/internal/testing/weirtest"
)

const alertSecret = "whsec_YSBzZWNyZXQgZm9yIHRoZXNlIHRlc3Rz"

var alertEnv = weirtest.Env{"ALERT_SECRET=" + alertSecret}

// An alertReceiver verifies webhooks. While it is stalled it answers none.
type alertReceiver struct {
	t       *testing.T
	policy  string // as a flag
	ids     chan string
	stalled atomic.Bool
}

func newAlertReceiver(t *testing.T) *alertReceiver {
	t.Helper()
	verifier, err := webhooks.NewWebhook(alertSecret)
	check(t, err)
	a := &alertReceiver{t: t, ids: make(chan string, 100)}
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if err := verifier.Verify(body, r.Header); err != nil {
			t.Errorf("%v: %s", err, body)
		}
		stalled := a.stalled.Load()
		a.ids <- r.Header.Get("Webhook-Id")
		if stalled {
			<-r.Context().Done()
		}
	}))
	t.Cleanup(receiver.Close)
	a.policy = policyFlag(t, "alerts: {url: '"+receiver.URL+"', secret_env: ALERT_SECRET}\n"+
		"rules: [{name: quota, key: user, cost: units, limit: 10/month, fallback: 2/month, alert_at: [50%]}]")
	return a
}

func (a *alertReceiver) next() string {
	a.t.Helper()
	select {
	case id := <-a.ids:
		return id
	case <-time.After(patience):
		a.t.Fatal("no alert arrived")
		return ""
	}
}

func spendFor(t *testing.T, node *weirtest.Server, user, cost string) {
	t.Helper()
	body := strings.NewReader(`{"attributes":{"user":"` + user + `","units":` + cost + `}}`)
	send(t, http.DefaultClient, http.MethodPost, node.API+"/v1/check", body, "Content-Type", "application/json").want(200)
}

func TestAlertsOnRedisComeOnceAndSurviveTheirSender(t *testing.T) {
	t.Parallel()
	receiver, store := newAlertReceiver(t), "--store="+redistest.Start(t).URL()
	serve := func() *weirtest.Server { return alertEnv.Serve(t, receiver.policy, store, "--store-timeout=5s") }

	receiver.stalled.Store(true)
	sender := serve()
	spendFor(t, sender, "alice", "5")
	interrupted := receiver.next()
	sender.Kill()
	receiver.stalled.Store(false)

	var nodes []*weirtest.Server
	for range 10 {
		nodes = append(nodes, serve())
	}
	equal(t, "the id after the kill", receiver.next(), interrupted)

	var racers sync.WaitGroup
	began := time.Now()
	for _, node := range nodes {
		racers.Go(func() { spendFor(t, node, "bob", "1") })
	}
	racers.Wait()
	if receiver.next() == interrupted {
		t.Error("two callers' alerts have one id")
	}
	t.Logf("the alert took %v", time.Since(began))
	for _, node := range nodes { // each sends what it has left
		node.Signal(syscall.SIGTERM)
		equal(t, "exit code", node.Wait(), 0)
	}
	equal(t, "further alerts", len(receiver.ids), 0)
}

func TestAnOutagesFallbackRaisesNoFalseAlert(t *testing.T) {
	t.Parallel()
	receiver, redis := newAlertReceiver(t), redistest.Start(t)
	node := alertEnv.Serve(t, receiver.policy, "--store="+redis.URL())
	redis.Kill()
	spendFor(t, node, "alice", "2") // all of the fallback, and a fifth of the quota
	redis.Restart()
	node.AwaitLog("Redis answers again")
	node.Signal(syscall.SIGTERM)
	node.Wait()
	equal(t, "alerts", len(receiver.ids), 0)
}

func TestAnAlertKeepsItsIDOverARestartOfTheMemoryStore(t *testing.T) {
	t.Parallel()
	receiver, state := newAlertReceiver(t), "--state="+t.TempDir()
	var ids []string
	for _, cost := range []string{"5", "1"} {
		node := alertEnv.Serve(t, receiver.policy, state)
		spendFor(t, node, "alice", cost)
		ids = append(ids, receiver.next())
		node.Signal(syscall.SIGTERM)
		node.Wait()
	}
	equal(t, "the id after the restart", ids[1], ids[0])

	result := weirtest.Env{"ALERT_SECRET=whsec_not base64"}.Run(t, "serve", receiver.policy, state)
	if result.ExitCode == 0 || !strings.Contains(result.Stderr, "has to be base64") {
		t.Errorf("with a bad secret: %+v", result)
	}
}
