package policy_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

func bothOrders(a, b rule) [][]rule { return [][]rule{{a, b}, {b, a}} }

func TestRefusalChargesNoRule(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, perUser func(int) weir.Limit) {
		eachAlgorithm(t, func(t *testing.T, overall func(int) weir.Limit) {
			for _, rules := range bothOrders(rule{Name: "user", Key: []string{"user"}, Limit: perUser(5)}, rule{Name: "all", Limit: overall(100)}) {
				p := newPolicy(t, rules...)
				wantAdmitted(t, p, 5, 200, always(attrs{"user": "greedy"}))
				wantAdmitted(t, p, 95, 200, func(i int) attrs { return attrs{"user": fmt.Sprint(i)} })
			}
		})
	})
}

func TestRefusalShowsTheLimitThatRefused(t *testing.T) {
	for _, rules := range bothOrders(rule{Name: "second", Key: []string{"u"}, Limit: limit("10/s")}, rule{Name: "hour", Key: []string{"u"}, Limit: limit("1000/h fixed-window")}) {
		now := time.Date(2027, 1, 4, 0, 0, 0, 0, time.UTC)
		p := policyOn(t, weir.NewMemoryStore(weir.WithClock(func() time.Time { return now })), rules...)
		wantAdmitted(t, p, 1000, 1000, func(int) attrs { now = now.Add(2400 * time.Millisecond); return attrs{"u": "a"} })
		v := decide(t, p, attrs{"u": "a"})
		if s := v.Tightest(); v.RefusedBy != "hour" || v.RetryAfter != 1200*time.Second || s.Limit.Capacity() != 1000 || s.Remaining != 0 {
			t.Errorf("got %s", v.AppendJSON(nil))
		}
	}
}

func TestOfSeveralRefusalsTheLongestWaitIsGiven(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, admitting func(int) weir.Limit) {
		subject := rule{Name: "subject", Limit: admitting(2)}
		alone := newPolicy(t, subject)
		wantAdmitted(t, alone, 2, 2, always(attrs{}))
		wait := decide(t, alone, attrs{}).RetryAfter
		for other, want := range map[string]struct {
			rule string
			wait time.Duration
		}{"2/s": {"subject", wait}, "2/100day sliding-log": {"other", 2400 * time.Hour}} {
			for _, rules := range bothOrders(subject, rule{Name: "other", Limit: limit(other)}) {
				p := newPolicy(t, rules...)
				wantAdmitted(t, p, 2, 2, always(attrs{}))
				if v := decide(t, p, attrs{}); v.RefusedBy != want.rule || v.RetryAfter != want.wait || v.Tightest().Rule != want.rule {
					t.Errorf("beside %s: got %s, want %v", other, v.AppendJSON(nil), want)
				}
			}
		}
	})
}

func TestAnswerAsJSON(t *testing.T) {
	p := newPolicy(t,
		rule{Name: "api", Key: []string{"user"}, Limit: limit("3/s"), Cost: []policy.Cost{{Attribute: "n"}}},
		rule{Name: "free", Limit: limit("unlimited")},
		rule{Name: "org", Key: []string{"org"}, OnMissing: policy.MissingSkip, Match: match{"user": {"b"}}, Limit: limit("1/s")},
		rule{Name: "bad", Match: match{"bad": {"present"}}, Limit: limit("blocked")})
	const spent = `{"rule":"api","limit":3,"used":3,"remaining":0,"reset_after_ms":1000}`
	for _, c := range []struct {
		request attrs
		want    string
	}{
		{attrs{"user": "a", "n": "3"}, `{"allowed":true,"retry_after_ms":0,"delay_ms":0,"limits":[` + spent + `]}`},
		{attrs{"user": "a"}, `{"allowed":false,"refused_by":"api","retry_after_ms":334,"delay_ms":0,"limits":[` + spent + `]}`},
		{attrs{"user": "a", "n": "4"}, `{"allowed":false,"refused_by":"api","never":"cost_too_high","delay_ms":0,"limits":[` + spent + `]}`},
		{attrs{"user": "a", "n": strings.Repeat("9", 30)}, `{"allowed":false,"refused_by":"api","never":"cost_too_high","delay_ms":0,"limits":[` + spent + `]}`},
		{attrs{"user": "a", "n": "4", "bad": "1"}, `{"allowed":false,"refused_by":"bad","never":"blocked","delay_ms":0,"limits":[` + spent +
			`,{"rule":"bad","limit":0,"used":0,"remaining":0,"reset_after_ms":0}]}`},
		{attrs{"user": "b", "n": "3"}, `{"allowed":true,"retry_after_ms":0,"delay_ms":0,"limits":[` + spent + `],"skipped":["org"]}`},
	} {
		v := decide(t, p, c.request)
		if got, err := json.Marshal(v); err != nil || string(got) != c.want {
			t.Errorf("%q:\n got %s, %v\nwant %s", c.request, got, err, c.want)
		}
		v.Release()
	}
}

func TestSharedBudgetIsShownOnlyWhenItRefuses(t *testing.T) {
	p := newPolicy(t, rule{Name: "all", Limit: limit("1/min")},
		rule{Name: "loose", Key: []string{"u"}, Limit: limit("9/min")}, rule{Name: "tight", Key: []string{"u"}, Limit: limit("5/min")})
	for _, want := range []string{"tight", "all"} {
		if v := decide(t, p, attrs{"u": "a"}); v.Tightest().Rule != want || v.Limits[0].Shown == v.Allowed {
			t.Errorf("got %+v, want to be shown %s", v.Limits, want)
		}
	}
}

func TestPeekAndForce(t *testing.T) {
	p := newPolicy(t, policy.SingleLimit(limit("5/min")).Rules...)
	for i, c := range []struct {
		req     policy.Request
		allowed bool
		used    int64
	}{
		{policy.Request{Peek: true}, true, 0},
		{policy.Request{}, true, 3},
		{policy.Request{Peek: true}, false, 3},
		{policy.Request{Force: true}, true, 6},
	} {
		if v := ask(t, p, attrs{"key": "a", "cost": "3"}, c.req); v.Allowed != c.allowed || v.Limits[0].Used != c.used {
			t.Errorf("step %d: got %s, want %+v", i, v.AppendJSON(nil), c)
		}
	}
	for _, req := range []policy.Request{{Peek: true, Force: true}, {Rules: []string{"nope"}}} {
		if _, err := p.Decide(t.Context(), attrs{"key": "a"}, req); !errors.Is(err, policy.ErrBadRequest) {
			t.Errorf("%+v: got %v, want a bad request", req, err)
		}
	}
}

func TestNamingARuleWaivesOnlyWhatIsNotSupplied(t *testing.T) {
	p := newPolicy(t, rule{Name: "all", Limit: limit("9/min")}, rule{Name: "otp", Match: match{"path": {"/otp"}}, Limit: limit("9/min")})
	otp := policy.Request{Rules: []string{"otp", "otp"}}
	wantApplied(t, ask(t, p, attrs{}, otp), "otp")
	wantApplied(t, ask(t, p, attrs{"path": "/otp"}, otp), "otp")
	wantApplied(t, ask(t, p, attrs{"path": "/other"}, otp))
	wantApplied(t, decide(t, p, attrs{}), "all")
}

func TestLongestDelay(t *testing.T) {
	for _, c := range []struct {
		rules, callers time.Duration
		admitted       int
	}{
		{0, 0, 1}, {2 * time.Second, 0, 3}, {0, 3 * time.Second, 4},
		{2 * time.Second, time.Second, 2}, {2 * time.Second, time.Hour, 3}, {2 * time.Second, weir.NoWait, 1},
	} {
		p := newPolicy(t, rule{Name: "r", Limit: limit("1/s"), MaxDelay: c.rules})
		for i := range 6 {
			v := ask(t, p, attrs{}, policy.Request{MaxWait: c.callers})
			if v.Allowed != (i < c.admitted) || v.Allowed && v.Delay != time.Duration(i)*time.Second {
				t.Errorf("%+v, request %d: got %s", c, i, v.AppendJSON(nil))
			}
		}
	}
}

func TestClientThatLeavesWhileHeldIsRefunded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := policyOn(t, weir.NewMemoryStore(), rule{Name: "smooth", Limit: limit("1/s"), MaxDelay: 2 * time.Second}, rule{Name: "quota", Limit: limit("10/day")})
		start := time.Now()
		decide(t, p, attrs{})
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second/2, cancel)
		if err := decide(t, p, attrs{}).Wait(ctx); !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v, want the wait cancelled", err)
		}
		v := decide(t, p, attrs{})
		if err := v.Wait(t.Context()); err != nil || time.Since(start) != time.Second || v.Limits[1].Used != 2 {
			t.Errorf("went ahead after %v with %s, %v; want the turn and the quota that were given up", time.Since(start), v.AppendJSON(nil), err)
		}
	})
}

func TestSlotIsHeldUntilDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := policyOn(t, weir.NewMemoryStore(), rule{Name: "slots", Limit: limit("1 concurrent")}, rule{Name: "quota", Limit: limit("10/day")})
		for i, end := range []func(*policy.Verdict, context.Context) error{(*policy.Verdict).Cancel, (*policy.Verdict).Done} {
			v := decide(t, p, attrs{})
			if err := v.Wait(t.Context()); err != nil || !v.Allowed {
				t.Fatalf("got %s, %v", v.AppendJSON(nil), err)
			}
			time.Sleep(5 * time.Minute)
			wantAdmitted(t, p, 0, 1, always(attrs{}))
			if err := end(v, t.Context()); err != nil {
				t.Fatal(err)
			}
			if v = ask(t, p, attrs{}, policy.Request{Peek: true}); !v.Allowed || v.Limits[1].Used != int64(i) {
				t.Errorf("afterwards: got %s, want a free slot and %d of the quota used", v.AppendJSON(nil), i)
			}
		}
	})
}

func TestNewPolicyOnTheSameStoreKeepsCounts(t *testing.T) {
	store := frozenStore()
	api := rule{Name: "api", Key: []string{"a", "b"}, Limit: limit("100/min fixed-window")}
	request := always(attrs{"a": "1", "b": "2"})
	wantAdmitted(t, policyOn(t, store, api), 60, 60, request)
	api.Limit = limit("200/min fixed-window")
	wantAdmitted(t, policyOn(t, store, rule{Name: "new", Limit: limit("unlimited")}, api), 140, 200, request)
}

func TestParallelDecisionsAdmitTheExactCount(t *testing.T) {
	p := newPolicy(t, rule{Name: "user", Key: []string{"u", "u"}, Limit: limit("50/min")}, rule{Name: "all", Limit: limit("300/min")})
	var (
		admitted atomic.Int64
		wg       sync.WaitGroup
	)
	for i := range 16 {
		wg.Go(func() {
			for range 100 {
				v, err := p.Decide(t.Context(), attrs{"u": fmt.Sprint(i % 8)}, policy.Request{})
				if err != nil {
					t.Error(err)
					return
				}
				if v.Allowed {
					admitted.Add(1)
				}
				v.Release()
			}
		})
	}
	if wg.Wait(); admitted.Load() != 300 {
		t.Errorf("%d passed, want 300", admitted.Load())
	}
}

var errUnreadable = errors.New("unreadable")

// watched counts what is read, and has a body that cannot be.
type watched struct {
	attrs
	reads map[string]int
}

func (w watched) AppendValues(dst []string, a *policy.Attribute) ([]string, error) {
	if w.reads[a.Name]++; a.Kind == policy.KindBody {
		return nil, errUnreadable
	}
	return w.attrs.AppendValues(dst, a)
}

func TestAttributesAreReadOnceAndOnlyIfNeeded(t *testing.T) {
	for _, copies := range []int{1, 10} {
		var rules []rule
		for i := range copies {
			rules = append(rules,
				rule{Name: fmt.Sprint("user", i), Key: []string{"user"}, Unless: match{"path": {"/health"}}, Limit: limit("9/s")},
				rule{Name: fmt.Sprint("login", i), Match: match{"body.op": {fmt.Sprint(i)}, "path": {"/login"}}, Key: []string{"jwt.sub"}, Limit: limit("9/s")})
		}
		p := newPolicy(t, rules...)
		if _, err := p.Decide(t.Context(), watched{attrs{"path": "/login", "user": "a"}, map[string]int{}}, policy.Request{}); !errors.Is(err, errUnreadable) {
			t.Errorf("got %v, want the source's error", err)
		}
		src := watched{attrs{"path": "/x", "user": "a"}, map[string]int{}}
		if v := decide(t, p, src); !maps.Equal(src.reads, map[string]int{"path": 1, "user": 1}) || v.Limits[0].Used != 1 {
			t.Errorf("read %v, and %d are used", src.reads, v.Limits[0].Used)
		}
	}
}

func TestConfigThatOnlyGoCanWriteIsChecked(t *testing.T) {
	lim, err := weir.New("shared", limit("1/s"))
	if err != nil {
		t.Fatal(err)
	}
	for field, rules := range map[string][]rule{
		"rules[0].limit":          {{Limiter: lim, Limit: limit("2/s")}},
		"rules[1].limit":          {{Name: "a", Limiter: lim}, {Name: "b", Limiter: lim}},
		"rules[0].cost[0].cost":   {{Limiter: lim, Cost: []policy.Cost{{Amount: 2, Attribute: "n"}}}},
		"rules[0].match.header.a": {{Limiter: lim, Match: match{"header.A": {"1"}, "header.a": {"2"}}}},
	} {
		_, err := policy.New(policy.Config{Rules: rules})
		if bad, ok := errors.AsType[*policy.ConfigError](err); !ok || bad.Field != field {
			t.Errorf("got %v, want a fault in %s", err, field)
		}
	}
}
