package policy_test

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/policyaccess"
	"github.com/weir/weir/policy"
)

func usedUnderEach(t *testing.T, p *policy.Policy) string {
	t.Helper()
	v, err := p.Decide(t.Context(), attrs{}, policy.Request{Peek: true})
	if err != nil {
		t.Fatal(err)
	}
	var used []int64
	for _, s := range v.Limits {
		used = append(used, s.Used)
	}
	return fmt.Sprint(used)
}

func TestReportedCostNeverGoesToUnequalEstimates(t *testing.T) {
	for settle, used := range map[string]string{"": "[1 2000 0]", "tokens": "[1 1500 0]"} {
		p := newPolicy(t,
			rule{Name: "requests", Limit: limit("60/month")},
			rule{Name: "tokens", Limit: limit("10k/month"), Cost: []policy.Cost{{Amount: 2000}}, Settle: settle},
			rule{Name: "slots", Limit: limit("5 concurrent")})
		v := decide(t, p, attrs{})
		v.SetCost(1500)
		want(t, "invalid with settle "+settle, errors.Is(v.Done(t.Context()), weir.ErrInvalid), settle == "")
		want(t, "used with settle "+settle, usedUnderEach(t, p), used)
	}
}

func TestMissingTrueCostIsCounted(t *testing.T) {
	p := newPolicy(t,
		rule{Name: "tokens", Limit: limit("10k/month"), Settle: "n", RefundIf: match{"response.status": {"5xx"}}},
		rule{Name: "free", Limit: limit("unlimited"), Settle: "n"})
	for _, c := range []struct {
		response attrs
		missing  string
	}{{attrs{"n": "5"}, "[]"}, {attrs{"response.status": "500"}, "[]"}, {attrs{"response.status": "200"}, "[tokens]"}} {
		v := decide(t, p, attrs{})
		if err := v.Settle(t.Context(), c.response); err != nil {
			t.Fatal(err)
		}
		want(t, fmt.Sprint(c.response), fmt.Sprint(v.MissingCosts), c.missing)
	}
	want(t, "the count", policyaccess.Of(p).MissingCosts("tokens"), 1)
}

func TestATicketWithNoTrueCostIsLoggedOnce(t *testing.T) {
	var log strings.Builder
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	p := newPolicy(t, rule{Name: "tokens", Limit: limit("10k/month"), Settle: "n"})
	for i, c := range []struct {
		response attrs
		lines    int
	}{{attrs{"n": "5"}, 0}, {attrs{"m": "5"}, 1}, {attrs{"m": "5"}, 1}} {
		ticket, err := decide(t, p, attrs{}).Ticket(t.Context())
		if err := cmp.Or(err, p.Settle(t.Context(), ticket, c.response)); err != nil {
			t.Fatal(err)
		}
		want(t, fmt.Sprint("lines after settlement ", i), strings.Count(log.String(), "rules=tokens"), c.lines)
	}
}
