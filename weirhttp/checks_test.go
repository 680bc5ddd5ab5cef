package weirhttp_test

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/weirhttp"
)

func named(t *testing.T, name, limit string) *weir.Limiter {
	t.Helper()
	lim, err := weir.New(name, weir.MustLimit(limit))
	if err != nil {
		t.Fatal(err)
	}
	return lim
}

func always(checks ...weir.Check) func(*http.Request) ([]weir.Check, error) {
	return func(*http.Request) ([]weir.Check, error) { return checks, nil }
}

func expectLeft(t *testing.T, lim *weir.Limiter, key string, want int64) {
	t.Helper()
	if d, err := lim.Peek(t.Context(), key); err != nil || d.Remaining != want {
		t.Errorf("%s has %d left, %v; want %d", key, d.Remaining, err, want)
	}
}

func TestChecksAreChargedAllOrNone(t *testing.T) {
	eachLimit(t, fiveEach, func(t *testing.T, limit string) {
		user, org := named(t, "user", limit), named(t, "org", "100/hour")
		h := weirhttp.Checks(always(org.Check("acme", 1), user.Check("ada", 2)))(app)
		expect(t, h, get(), 200, "X-RateLimit-Limit: 5", "X-RateLimit-Remaining: 3")
		expect(t, h, get(), 200)
		if body := expect(t, h, get(), 429); !strings.Contains(body, `"violated-policies":["user"]`) {
			t.Error(body)
		}
		expectLeft(t, org, "acme", 98)
	})
	expect(t, weirhttp.Checks(always())(app), get(), 200, "X-RateLimit-Limit: ")
}

func TestChecksTakeLimitsFromWith(t *testing.T) {
	lim := named(t, "api", "1/hour")
	h := weirhttp.Checks(func(r *http.Request) ([]weir.Check, error) {
		limit, err := weir.ParseLimit(r.Header.Get("Plan"))
		return []weir.Check{lim.With(limit).Check("ada", 1)}, err
	})(app)
	expect(t, h, get("Plan: 1/hour"), 200, `RateLimit-Policy: "api";q=1;w=3600`)
	expect(t, h, get("Plan: 1/hour"), 429)
	expect(t, h, get("Plan: 9/hour"), 200, `RateLimit-Policy: "api";q=9;w=3600`, "X-RateLimit-Remaining: 7")
	expect(t, h, get("Plan: unlimited"), 200, "RateLimit-Policy: ")
	expect(t, h, get("Plan: blocked"), 403)
}

func TestChecksBlameTheClientOnlyForItsOwnFaults(t *testing.T) {
	lim := named(t, "api", "5/hour")
	good := lim.Check("k", 1)
	for name, c := range map[string]struct {
		check  weir.Check
		err    error
		status int
		cause  string // in the body of a 400, and only in the log for a 503
	}{
		"database":      {err: errors.New("no database"), status: 503, cause: "no database"},
		"no limiter":    {status: 503, cause: "Limiter"},
		"no limit":      {check: lim.With(weir.Limit{}).Check("j", 1), status: 503, cause: "not set"},
		"repeat":        {check: good, status: 503, cause: "two checks"},
		"bad request":   {err: fmt.Errorf("%w: no tenant", policy.ErrBadRequest), status: 400, cause: "no tenant"},
		"long key":      {check: lim.Check(strings.Repeat("x", 5000), 1), status: 400, cause: "5000 bytes"},
		"negative cost": {check: lim.Check("j", -1), status: 400, cause: "negative"},
	} {
		t.Run(name, func(t *testing.T) {
			var log strings.Builder
			h := weirhttp.Checks(func(*http.Request) ([]weir.Check, error) { return []weir.Check{good, c.check}, c.err },
				weirhttp.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))(app)
			body := expect(t, h, get(), c.status)
			if strings.Contains(body, c.cause) != (c.status == 400) || strings.Contains(log.String(), c.cause) != (c.status == 503) {
				t.Errorf("the body is %s and the log %s", body, &log)
			}
			expectLeft(t, lim, "k", 5)
		})
	}
}

func TestChecksHoldSlotsAndSettle(t *testing.T) {
	slots, tokens := named(t, "slots", "1 concurrent"), named(t, "tokens", "100/day")
	limit := weirhttp.Checks(always(slots.Check("k", 1), tokens.Check("k", 30)))
	h := limit(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		expect(t, limit(app), get(), 429)
		weirhttp.SetCost(r.Context(), 7)
	}))
	expect(t, h, get(), 200)
	expect(t, h, get(), 200)
	expectLeft(t, tokens, "k", 86)
}

func TestChecksShowALimiterOnceForTwoKeys(t *testing.T) {
	eachLimit(t, []string{"5/min"}, func(t *testing.T, limit string) {
		lim := named(t, "api", limit)
		h := weirhttp.Checks(always(lim.Check("a", 1), lim.Check("b", 3), lim.Check("c", 3)))(app)
		expect(t, h, get(), 200, "X-RateLimit-Remaining: 2", `RateLimit-Policy: "api";q=5;w=60`)
		body := expect(t, h, get(), 429, "Retry-After: 12", `RateLimit-Policy: "api";q=5;w=60`)
		if !strings.Contains(body, `"violated-policies":["api"]`) {
			t.Error(body)
		}
		expectLeft(t, lim, "a", 4)
	})
}

func TestChecksDelayAndDegrade(t *testing.T) {
	eachLimit(t, []string{"1/s"}, func(t *testing.T, limit string) {
		advisory := weir.Check{Limiter: named(t, "extras", "1/day"), Advisory: true}
		h := weirhttp.Checks(always(named(t, "api", limit).Check("k", 1), advisory), weirhttp.WithMaxDelay(time.Second))(app)
		start := time.Now()
		expect(t, h, get(), 200, "Weir-Degraded: ")
		expect(t, h, get(), 200, "Weir-Degraded: extras")
		if took := time.Since(start); took != time.Second {
			t.Errorf("it took %v", took)
		}
	})
}
