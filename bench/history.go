package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/history"
	"github.com/weir/weir/internal/testing/redistest"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/policy/policyfile"
	"github.com/weir/weir/redisstore"
)

func init() { groups["history"] = benchHistory }

const (
	plainQuota   = "rules: [{name: quota, key: user, limit: 1M/month}]"
	historyQuota = "rules: [{name: quota, key: user, limit: 1M/month, history: 90d}]"
	alertedQuota = "alerts: {url: %q, secret_env: WEIR_ALERT_SECRET}\n" +
		"rules: [{name: quota, key: user, limit: 1M/month, history: 90d, alert_at: [80%%, 100%%]}]"
	// everyCaller has wrk go through 100k callers in a scattered order.
	everyCaller = `local requests, n = {}, 0
function init()
  for i = 0, 99999 do
    requests[i] = wrk.format('POST', nil, {['Content-Type'] = 'application/json'}, '{"attributes": {"user": "user-' .. i .. '"}}')
  end
end
function request() n = (n + 7919) % 100000 return requests[n] end
`
)

func benchHistory(h *harness) error {
	results := &table{
		title: "History, on Redis",
		note: "The real binary. Throughput is by wrk -t1 -c64, in rounds that each take in a flush. " +
			"The listing is the whole run of weir usage --list, at the default cap, with no caller left out.",
		columns: []string{"case", "measured", "target", "result"},
	}
	defer h.print(results)
	return inScope(func(run *scope) {
		weir := run.build("cmd/weir")
		if label := "/v1/check with history and alert_at, 100k callers"; h.wants(label) {
			on, off := run.historyThroughput(h, weir)
			const most = 0.05
			cost := 1 - on/off
			results.add(label, fmt.Sprintf("%s against %s: %.1f%%", thousands(on), thousands(off), 100*cost),
				fmt.Sprintf("at most %.0f%%", 100*most), metCell(cost <= most))
		}
		if label := "listing the top 100 of 1M callers over 30 days"; h.wants(label) {
			seconds := run.historyListing(h, weir)
			results.add(label, fmt.Sprintf("%.2f s", seconds), "under 2 s", metCell(seconds < 2))
		}
	})
}

// serveOnRedis starts weir serve, and returns the addresses of its API and admin listener.
func (s *scope) serveOnRedis(weir, yaml, redis string) (api, admin string) {
	api, admin = s.freeAddress(), s.freeAddress()
	cmd := exec.Command(weir, "serve", "--policy", file(s.TempDir(), "weir.yaml", []byte(yaml)),
		"--store", redis, "--api", api, "--admin", admin)
	cmd.Env = []string{"WEIR_ALERT_SECRET=whsec_" + strings.Repeat("A", 32)}
	s.serve(cmd, api, admin)
	return api, admin
}

// historyThroughput returns answers a second with and without history and alerts. Each round has servers of its
// own, so that no flush runs in the other's time.
func (s *scope) historyThroughput(h *harness, weir string) (on, off float64) {
	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	s.Cleanup(receiver.Close)
	script := file(s.TempDir(), "callers.lua", []byte(everyCaller))
	measure := func(yaml string) func() float64 {
		return func() (perSecond float64) {
			must(0, inScope(func(round *scope) {
				api, admin := round.serveOnRedis(weir, yaml, redistest.Start(round).URL())
				url := "http://" + api + "/v1/check"
				wrk(url, 5*time.Second, "-s", script) // meets every caller
				perSecond = wrk(url, 5*time.Second, "-s", script).perSecond
				listing := fetch(request("http://"+admin+"/v1/history", "{}")).body
				if strings.Contains(listing, "user-") != (yaml != plainQuota) {
					round.Fatalf("the history is %s", listing)
				}
			}))
			return perSecond
		}
	}
	medians := h.alternate(measure(fmt.Sprintf(alertedQuota, receiver.URL)), measure(plainQuota))
	return medians[0], medians[1]
}

// historyListing returns the seconds that a listing takes. Each caller came on one day, but for 1,000 who came on all.
func (s *scope) historyListing(h *harness, weir string) float64 {
	const callers, days, regulars = 1_000_000, 30, 1000
	ctx, redis := context.Background(), redistest.Start(s).URL()
	store := must(redisstore.Open(redis))
	defer store.Close()
	now := time.Now().Add(-days * history.Day)
	kept := history.New(history.Config{
		Store: store, Shared: true, MaxBytes: history.DefaultMaxBytes, Log: slog.Default(), Now: func() time.Time { return now },
	})
	p := must(policyfile.Parse("weir.yaml", []byte(historyQuota), policy.WithObserver(kept.Observer())))
	for day := range days {
		now = now.Add(history.Day)
		for i := range callers {
			if i < regulars || i%days == day {
				must(p.Decide(ctx, policy.Map{"user": "user-" + strconv.Itoa(i)}, policy.Request{Cost: int64(1 + i%997)})).Release()
			}
		}
		must(0, kept.Finish(ctx))
		must(0, kept.Fold(ctx))
	}
	_, admin := s.serveOnRedis(weir, historyQuota, redis)
	return h.alternate(func() float64 {
		began := time.Now()
		listing := output(weir, "usage", "--list", "--since", "30d", "--json", "--admin", admin)
		took := time.Since(began)
		if more := figure(listing, `"more":(\d+)`); more != callers-100 {
			s.Fatalf("the listing has %.0f callers beyond its 100", more)
		}
		return took.Seconds()
	})[0]
}
