package alerts

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/store"
)

var secret = "whsec_" + base64.StdEncoding.EncodeToString([]byte("a secret for these tests"))

// A fleet is nodes on one store, and their receiver. It lives in a synctest bubble.
type fleet struct {
	*testing.T
	store  *weir.MemoryStore
	rule   policy.Rule
	status atomic.Int64 // of the receiver; 0 while it is down

	mu       sync.Mutex
	received []event
}

func inFleet(t *testing.T, limit string, test func(*fleet)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{T: t, store: weir.NewMemoryStore(weir.WithClock(time.Now)), rule: policy.Rule{
			Name: "quota", Key: []string{"user"}, Limit: weir.MustLimit(limit), AlertAt: []float64{80, 100},
			Settle: "response.header.x-cost",
		}}
		f.status.Store(http.StatusOK)
		test(f)
	})
}

func (f *fleet) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fleet) RoundTrip(r *http.Request) (*http.Response, error) {
	status := int(f.status.Load())
	if status == 0 {
		return nil, errors.New("connection refused")
	}
	body, _ := io.ReadAll(r.Body)
	verifier, _ := webhooks.NewWebhook(secret)
	var e event
	if err := errors.Join(verifier.Verify(body, r.Header), json.Unmarshal(body, &e)); err != nil {
		f.Errorf("%v: %s", err, body)
	}
	if e.ID != r.Header.Get("Webhook-Id") || r.URL.Path != "/hook-secret" {
		f.Errorf("%s got %s with the id %s", r.URL, body, r.Header.Get("Webhook-Id"))
	}
	if status == http.StatusOK {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.received = append(f.received, e)
	}
	return &http.Response{StatusCode: status, Header: http.Header{"Location": {"/elsewhere"}}, Body: http.NoBody}, nil
}

// after lets time pass, and returns what has arrived since the last call.
func (f *fleet) after(d time.Duration) []event {
	time.Sleep(d)
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	events := f.received
	f.received = nil
	return events
}

// want fails unless exactly these thresholds arrive within d.
func (f *fleet) want(d time.Duration, thresholds ...float64) []event {
	f.Helper()
	events := f.after(d)
	var got []float64
	for _, e := range events {
		got = append(got, e.Data.Threshold)
	}
	if slices.Sort(got); !slices.Equal(got, thresholds) {
		f.Fatalf("got the thresholds %v, want %v", got, thresholds)
	}
	return events
}

// A node counts its ops on records, and is killed before the one numbered diesAt.
type node struct {
	*Alerter
	fleet       *fleet
	policy      *policy.Policy
	ops, diesAt atomic.Int64
	logged      strings.Builder
	stop        func()
}

func (f *fleet) node() *node {
	n := &node{fleet: f}
	counter := func() prometheus.Counter { return prometheus.NewCounter(prometheus.CounterOpts{Name: "n"}) }
	config := Config{Records: n, Transport: f, Dropped: counter(), Failures: counter()}
	n.Alerter = New(config, slog.New(slog.NewTextHandler(&n.logged, nil)))
	receiver := &policy.Alerts{URL: "http://127.0.0.1/hook-secret", Secret: secret}
	var err error
	n.policy, err = policy.New(policy.Config{Rules: []policy.Rule{f.rule}, Alerts: receiver},
		policy.WithStore(f.store), policy.WithObserver(n.Observer()))
	f.must(err)
	n.stop = sync.OnceFunc(n.Start(n.policy))
	f.Cleanup(n.stop)
	return n
}

var errKilled = errors.New("killed")

func (n *node) isDead() bool { return n.diesAt.Load() > 0 && n.ops.Load() >= n.diesAt.Load() }

func (n *node) ApplyRecords(ctx context.Context, ops []store.RecordOp) error {
	if n.ops.Add(1); n.isDead() {
		return errKilled
	}
	return n.fleet.store.ApplyRecords(ctx, ops)
}

func (n *node) ListRecords(ctx context.Context, collection, cursor string) (store.Listing, error) {
	if n.isDead() {
		return store.Listing{}, errKilled
	}
	return n.fleet.store.ListRecords(ctx, collection, cursor)
}

// spend makes a request at an estimate, and settles it at a cost.
func (n *node) spend(user string, estimate, cost int64) {
	ctx := n.fleet.Context()
	v, err := n.policy.Decide(ctx, policy.Map{"user": user}, policy.Request{Cost: estimate})
	if err == nil {
		err = v.Settle(ctx, policy.Map{"response.header.x-cost": strconv.FormatInt(cost, 10)})
	}
	if err != nil {
		n.fleet.Error(err)
	}
}

func TestTenNodesRacingSendOneEventForEachWindow(t *testing.T) {
	inFleet(t, "100/hour fixed-window", func(f *fleet) {
		var nodes []*node
		for range 10 {
			nodes = append(nodes, f.node())
		}
		race := func() event {
			for _, n := range nodes {
				go func() {
					for range 9 {
						n.spend("alice", 1, 1)
					}
				}()
			}
			return f.want(2*time.Second, 80)[0]
		}
		first := race()
		f.want(time.Hour)
		if second := race(); second.ID == first.ID || !second.Data.WindowStart.Equal(first.Data.WindowEnd) {
			t.Errorf("got %+v, and in the next window %+v", first, second)
		}
	})
}

func TestARefundAndASecondCrossingSendNothing(t *testing.T) {
	inFleet(t, "100/month", func(f *fleet) {
		n := f.node()
		n.spend("alice", 79, 79)
		f.want(time.Minute)
		n.spend("alice", 1, 0)
		f.want(2*time.Second, 80)
		f.node().spend("alice", 1, 1)
		ops := n.ops.Load()
		for range 10 {
			n.spend("alice", 1, 1)
		}
		f.want(time.Minute)
		if more := n.ops.Load() - ops; more > 0 {
			t.Errorf("a key that stayed over cost %d ops on records", more)
		}
	})
}

func TestAHigherLimitHasItsOwnAlerts(t *testing.T) {
	inFleet(t, "100/month", func(f *fleet) {
		n := f.node()
		n.spend("alice", 80, 80)
		first := f.want(2*time.Second, 80)[0]
		_, err := n.policy.SetOverride(t.Context(), policy.Caller{Attributes: policy.Map{"user": "alice"}}, weir.MustLimit("200/month"), 0)
		f.must(err)
		n.spend("alice", 79, 79)
		f.want(time.Minute)
		n.spend("alice", 1, 1)
		if second := f.want(2*time.Second, 80)[0]; second.ID == first.ID || second.Data.Limit != 200 {
			t.Errorf("got %+v, and under the higher limit %+v", first, second)
		}
	})
}

func TestASettlementOrARefusalReachesAThreshold(t *testing.T) {
	inFleet(t, "100/month", func(f *fleet) {
		n := f.node()
		n.spend("bob", 10, 10)
		n.spend("bob", 95, 95) // too large to say that bob has run out
		n.spend("alice", 1, 95)
		e := f.want(2*time.Second, 80)[0]
		const text = "`alice` has reached 80% under rule `quota`: 95 used of 100/month, " +
			"in the window that ends at 2000-02-01 00:00:00 UTC."
		if e.Text != text {
			t.Errorf("got the text %s", e.Text)
		}
		n.spend("alice", 10, 10)
		f.want(2*time.Second, 100)
	})
}

func TestAnEventOutlastsItsReceiversOutage(t *testing.T) {
	for _, status := range []int64{0, http.StatusInternalServerError, http.StatusTemporaryRedirect} {
		inFleet(t, "10/min fixed-window", func(f *fleet) {
			f.status.Store(status)
			n := f.node()
			n.spend("alice", 8, 8)
			f.want(10 * time.Minute)
			f.status.Store(http.StatusOK)
			f.want(longestRetry+2*time.Second, 80)
			n.stop()
			failures, logged := testutil.ToFloat64(n.Failures), n.logged.String()
			if failures < 10 || failures > 40 || !strings.Contains(logged, "not delivered") || strings.Contains(logged, "secret") {
				t.Errorf("status %d: %v failures, and the log has %s", status, failures, logged)
			}
		})
	}
}

func TestANodeKilledAtAnyStepLosesNothing(t *testing.T) {
	const firstAfterSaving, lastStep = 3, 6
	for step := int64(1); step <= lastStep; step++ {
		inFleet(t, "100/month", func(f *fleet) {
			doomed := f.node()
			doomed.diesAt.Store(step)
			doomed.spend("alice", 80, 80)
			events := f.after(time.Second)
			if !doomed.isDead() {
				t.Fatalf("there is no step %d", step)
			}
			other := f.node()
			if step < firstAfterSaving {
				other.spend("alice", 1, 1)
			}
			events = append(events, f.after(time.Minute)...)
			if len(events) == 0 || len(events) > 2 || events[0].ID != events[len(events)-1].ID || other.outbox.size.Load() > 0 {
				t.Errorf("killed at step %d: got %+v, and %d are pending", step, events, other.outbox.size.Load())
			}
		})
	}
}

func TestAFullOutboxDropsAndSaysSo(t *testing.T) {
	inFleet(t, "100/month", func(f *fleet) {
		n := f.node()
		n.diesAt.Store(1)
		for i := range maxQueued + parallelCalls + 5 {
			n.spend(strconv.Itoa(i), 80, 80)
			synctest.Wait()
		}
		f.want(time.Second)
		if dropped := testutil.ToFloat64(n.Dropped); dropped != 5 {
			t.Errorf("%v were dropped, want 5", dropped)
		}
		if n.stop(); !strings.Contains(n.logged.String(), "alerts=5") {
			t.Errorf("the log has %s", n.logged.String())
		}
	})
}

func TestAStopSendsWhatIsLeft(t *testing.T) {
	inFleet(t, "100/month", func(f *fleet) {
		n := f.node()
		n.spend("alice", 1, 100)
		n.stop()
		f.want(0, 80, 100)
	})
}

func TestAKeyStaysTextAndASecretStaysMasked(t *testing.T) {
	inFleet(t, "100/month", func(f *fleet) {
		n := f.node()
		for key, want := range map[string]string{
			"<!channel> @here":          "`‹!channel› [at]here`",
			"`[x](http://a.example)":    "`'[x](http[:]//a[.]example)`",
			"203.0.113.9":               "`203.0.113.9`",
			"a\n\xff":                   "`\"a\\n\\xff\"`",
			"sk-live-0123456789abcdefg": "`sk-l…(",
		} {
			n.spend(key, 80, 80)
			e := f.want(2*time.Second, 80)[0]
			if !strings.HasPrefix(e.Text, want) || strings.Contains(fmt.Sprint(e), "abcdefg") {
				t.Errorf("%q: got %+v", key, e)
			}
		}
	})
}

func TestAnEventAtAWindowsEdgeBelongsToTheStoresWindow(t *testing.T) {
	midnight := time.Date(2030, time.March, 1, 0, 0, 0, 0, time.UTC)
	s := &policy.Standing{Limit: weir.MustLimit("100/month"), ResetAfter: time.Millisecond}
	if _, end := windowOf(s, midnight.Add(time.Second)); !end.Equal(midnight) {
		t.Errorf("ahead of the store, the window ends at %v", end)
	}
	s.ResetAfter = 31 * 24 * time.Hour
	if start, _ := windowOf(s, midnight.Add(-time.Second)); !start.Equal(midnight) {
		t.Errorf("behind the store, the window starts at %v", start)
	}
}
