package weirhttp_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/weirhttp"
)

func TestBothHeaderFamilies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := enforce(t, rule("wide", "100/day", "ip"), rule("tight", "5/min", "ip"), rule("shared", "2/min"))
		expect(t, h, get(), 200, "X-RateLimit-Limit: 5", "X-RateLimit-Remaining: 4", "Retry-After: ",
			fmt.Sprint("X-RateLimit-Reset: ", time.Now().Unix()+12),
			`RateLimit: "wide";a=99;w=86400;r=99;t=86400, "tight";a=4;w=12;r=4;t=12`,
			`RateLimit-Policy: "wide";q=100;w=86400, "tight";q=5;w=60`)
	})
}

func TestRetryAfterRoundsUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := weirhttp.PerIP("1/min fixed-window")(app)
		expect(t, h, get(), 200)
		time.Sleep(57700 * time.Millisecond)
		expect(t, h, get(), 429, "Retry-After: 3")
		time.Sleep(2200 * time.Millisecond)
		expect(t, h, get(), 429, "Retry-After: 1")
	})
	eachLimit(t, fiveEach, func(t *testing.T, limit string) {
		h := weirhttp.PerIP(limit)(app)
		expectPasses(t, h, 5, 6, with())
		time.Sleep(2700 * time.Millisecond)
		wait, _ := strconv.Atoi(serve(h, get()).Header().Get("Retry-After"))
		time.Sleep(time.Duration(wait-1) * time.Second)
		expect(t, h, get(), 429, "Retry-After: 1")
		time.Sleep(time.Second)
		expect(t, h, get(), 200)
	})
}

func TestRefusalShowsTheLongestWait(t *testing.T) {
	eachLimit(t, []string{"1/hour", "1/hour fixed-window", "1/hour sliding-log"}, func(t *testing.T, limit string) {
		h := enforce(t, rule("room", "10/s", "ip"), rule("short", "1/41min", "ip"), rule("long", limit, "ip"))
		expect(t, h, get(), 200)
		time.Sleep(40 * time.Minute)
		body := expect(t, h, get(), 429, "X-RateLimit-Limit: 1", "X-RateLimit-Remaining: 0", "Retry-After: 1200",
			fmt.Sprint("X-RateLimit-Reset: ", time.Now().Unix()+1200), "Cache-Control: no-store")
		var problem struct {
			Status   int
			Violated []string `json:"violated-policies"`
		}
		if err := json.Unmarshal([]byte(body), &problem); err != nil || problem.Status != 429 || !slices.Equal(problem.Violated, []string{"short", "long"}) {
			t.Errorf("body is %s (%v)", body, err)
		}
	})
}

func TestRemainingIsWhatStillPasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := weirhttp.PerIP("100/min sliding-window")(app)
		expectPasses(t, h, 80, 80, with())
		time.Sleep(75 * time.Second)
		expectPasses(t, h, 9, 9, with())
		expect(t, h, get(), 200, "X-RateLimit-Remaining: 30")
		expectPasses(t, h, 30, 40, with())
	})
	eachLimit(t, fiveEach, func(t *testing.T, limit string) {
		h := weirhttp.PerIP(limit)(app)
		expectPasses(t, h, 3, 3, with())
		time.Sleep(75 * time.Second)
		left, _ := strconv.Atoi(serve(h, get()).Header().Get("X-RateLimit-Remaining"))
		expectPasses(t, h, left, 10, with())
	})
}

func TestHandlersOwnHeadersAreMerged(t *testing.T) {
	const ours = `"per-ip";a=4;w=12;r=4;t=12`
	for name, c := range map[string]struct {
		status       int
		theirs, want []string
	}{
		"tighter":     {200, []string{"X-RateLimit-Limit: 9", "X-RateLimit-Remaining: 1"}, []string{"X-RateLimit-Limit: 9", "X-RateLimit-Remaining: 1", "X-RateLimit-Reset: "}},
		"looser":      {200, []string{"x-ratelimit-remaining: 8", "X-Ratelimit-Used: 1"}, []string{"X-RateLimit-Remaining: 4", "X-RateLimit-Used: "}},
		"no limit":    {200, []string{"X-RateLimit-Remaining: -1"}, []string{"X-RateLimit-Remaining: 4"}},
		"joined":      {200, []string{`RateLimit: "db";r=1`, `RateLimit-Policy: "db";q=2`}, []string{`RateLimit: "db";r=1, ` + ours, `RateLimit-Policy: "db";q=2, "per-ip";q=5;w=60`}},
		"same name":   {200, []string{`RateLimit: "Per-IP";r=1`}, []string{`RateLimit: "Per-IP";r=1, "per-ip-2";a=4;w=12;r=4;t=12`}},
		"early draft": {200, []string{"RateLimit: limit=9, remaining=1"}, []string{"RateLimit: limit=9, remaining=1"}},
		"redirect":    {302, nil, []string{"RateLimit: ", "X-RateLimit-Remaining: 4"}},
	} {
		t.Run(name, func(t *testing.T) {
			expect(t, weirhttp.PerIP("5/min")(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				for _, line := range c.theirs {
					key, value, _ := strings.Cut(line, ": ")
					w.Header()[key] = []string{value}
				}
				w.WriteHeader(c.status)
			})), get(), c.status, c.want...)
		})
	}
}

func TestRequestsThatCanNeverPassHaveNoRetryTime(t *testing.T) {
	expect(t, weirhttp.PerIP("blocked")(app), get(), 403, "Retry-After: ", "RateLimit: ")
	eachLimit(t, append([]string{"5 concurrent"}, fiveEach...), func(t *testing.T, limit string) {
		h := weirhttp.PerIP(limit, weirhttp.WithCost(func(r *http.Request) int64 {
			n, _ := strconv.ParseInt(r.Header.Get("Cost"), 10, 64)
			return n
		}))(app)
		expect(t, h, get("Cost: 6"), 429, "Retry-After: ")
		expect(t, h, get("Cost: -1"), 400, "Retry-After: ")
		expect(t, h, get("Cost: 5"), 200, "X-RateLimit-Remaining: 0")
	})
}

func TestOnRefused(t *testing.T) {
	h := weirhttp.PerIP("1/hour", weirhttp.OnRefused(func(w http.ResponseWriter, r *http.Request, v weirhttp.Verdict) {
		if r.Header.Get("Own-Status") != "" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = fmt.Fprint(w, v.Name)
	}))(app)
	expect(t, h, get(), 200)
	if body := expect(t, h, get(), 429, "Retry-After: 3600", "X-RateLimit-Remaining: 0"); body != "per-ip" {
		t.Errorf("body is %q", body)
	}
	expect(t, h, get("Own-Status: 1"), 503, "Retry-After: 3600")
	silent := weirhttp.OnRefused(func(http.ResponseWriter, *http.Request, weirhttp.Verdict) {})
	expect(t, weirhttp.PerIP("blocked", silent)(app), get(), 403, "Retry-After: ")
}
