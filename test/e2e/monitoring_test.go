package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode"

	"github.com/weir/weir/internal/testing/redistest"
	"github.com/weir/weir/internal/testing/weirtest"
)

func fromAdmin(t *testing.T, s *weirtest.Server, path string, headers ...string) answer {
	t.Helper()
	return send(t, http.DefaultClient, http.MethodGet, s.Admin+path, nil, headers...)
}

func scrape(t *testing.T, s *weirtest.Server) string {
	t.Helper()
	return fromAdmin(t, s, "/metrics").want(200).text()
}

func checkAttributes(t *testing.T, s *weirtest.Server, attributes map[string]string) answer {
	t.Helper()
	body, err := json.Marshal(map[string]map[string]string{"attributes": attributes})
	check(t, err)
	return send(t, http.DefaultClient, http.MethodPost, s.API+"/v1/check", strings.NewReader(string(body)))
}

func TestMetricsCountTheProxyAndTheAPIAcrossReloads(t *testing.T) {
	t.Parallel()
	file := weirtest.File(t, "policy.yaml", "rules: [{name: all, limit: 2/hour}]")
	r := newRig(t, http1, http1, service(nil), "--policy", file)
	r.get("/").want(200)
	r.Signal(syscall.SIGHUP)
	r.AwaitLog("policy reloaded")
	checkAttributes(t, r.Server, map[string]string{"user": "a"}).want(200)
	check(t, os.WriteFile(file, []byte("rules: ["), 0o600))
	r.AwaitLog("policy not reloaded")
	r.get("/").want(429)
	metrics := scrape(t, r.Server)
	for _, line := range []string{
		`weir_decisions_total{outcome="admitted",rule="all"} 2`, `weir_decisions_total{outcome="refused",rule="all"} 1`,
		"weir_memory_keys 1", "weir_policy_reloads_total 1", "weir_policy_reload_failures_total 1", "weir_policy_last_reload_successful 0",
	} {
		contains(t, metrics, "\n"+line+"\n")
	}
}

func TestMetricsInDeployAndTheManualAreThoseServed(t *testing.T) {
	t.Parallel()
	metrics := scrape(t, weirtest.Serve(t, policyFlag(t, "shed: {}\nrules: [{name: all, limit: 2/hour, settle: tokens}]"), "--store", redistest.Start(t).URL()))
	read := func(path string) string {
		text, err := os.ReadFile("../../" + path)
		check(t, err)
		return string(text)
	}
	manual, grafana := read("docs/monitoring.md"), read("deploy/grafana/weir.json")
	equal(t, "the Grafana dashboard is JSON", json.Valid([]byte(grafana)), true)
	for _, text := range []string{manual, grafana, read("deploy/prometheus/alerts.yaml")} {
		names := regexp.MustCompile(`\bweir_[a-z_]+`).FindAllString(text, -1)
		equal(t, "it names metrics", len(names) > 5, true)
		for _, name := range names {
			libraryOnly := name == "weir_limiter_decisions_total" // a server has no plain limiter
			if !libraryOnly && !regexp.MustCompile(`(?m)^(# TYPE )?`+name+`[ {]`).MatchString(metrics) {
				t.Errorf("%s is not served", name)
			}
		}
		for _, selector := range regexp.MustCompile(`outcome=~?\\?"([a-z|]+)`).FindAllStringSubmatch(text, -1) {
			for outcome := range strings.SplitSeq(selector[1], "|") {
				contains(t, metrics, `outcome="`+outcome+`"`)
			}
		}
	}
	for _, served := range regexp.MustCompile(`# TYPE (weir_\w+)`).FindAllStringSubmatch(metrics, -1) {
		contains(t, manual, "`"+served[1]+"`")
	}
}

func TestRedisOutageShowsButLeavesTheServerReady(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	s := weirtest.Serve(t, "--limit=1000000/hour", "--store", redis.URL(), "--store-timeout=5s")
	checkAttributes(t, s, map[string]string{"key": "a"}).want(200)
	contains(t, scrape(t, s), "\nweir_store_up 1\n")
	contains(t, scrape(t, s), "\nweir_store_fallbacks_total 0\n")
	redis.Kill()
	redis.Await("the outage to show", func() bool {
		checkAttributes(t, s, map[string]string{"key": "a"}).want(200)
		return strings.Contains(scrape(t, s), "\nweir_store_up 0\n")
	})
	equal(t, "no fallbacks", strings.Contains(scrape(t, s), "\nweir_store_fallbacks_total 0\n"), false)
	contains(t, fromAdmin(t, s, "/readyz").want(200).text(), "degraded")
}

func TestAStoreSlowerThanItsTimeoutIsNotReportedAsUp(t *testing.T) {
	t.Parallel()
	relay := redistest.StartRelay(t, redistest.Start(t))
	relay.Delay.Store(int64(20 * time.Millisecond))
	s := weirtest.Serve(t, "--limit=1000000/hour", "--store", relay.URL(), "--store-timeout=5ms")
	for start := time.Now(); !strings.Contains(s.Log(), `"store_down":false`); {
		checkAttributes(t, s, map[string]string{"key": "a"}).want(200)
		if time.Since(start) > 20*time.Second {
			t.Fatalf("the log has no warning:\n%s", s.Log())
		}
	}
	contains(t, s.Log(), `%","round_trip":"`)
	contains(t, scrape(t, s), "\nweir_store_up 0\n")
	contains(t, scrape(t, s), "\nweir_store_round_trip_seconds 0.")
	contains(t, fromAdmin(t, s, "/healthz").want(200).text(), `"degraded","store":"answering","fallback_share":`)
	contains(t, fromAdmin(t, s, "/live").want(200).text(), "% of recent decisions fell back; the round trip is ")
}

func TestADrainingServerIsLiveButNotReady(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	r := newRig(t, http1, http1, service(release), "--limit=9/s")
	fromAdmin(t, r.Server, "/readyz").want(200)
	stream := r.get("/events").want(200)
	r.Signal(syscall.SIGTERM)
	r.AwaitLog("draining")
	time.Sleep(100 * time.Millisecond) // for the other listeners to close
	fromAdmin(t, r.Server, "/readyz").want(503)
	fromAdmin(t, r.Server, "/healthz").want(200)
	contains(t, scrape(t, r.Server), "weir_requests_total")
	close(release)
	contains(t, stream.text(), "data: 2")
	equal(t, "exit code", r.Wait(), 0)
}

func TestRefusalsAreSampledAndKeysStayMaskedText(t *testing.T) {
	t.Parallel()
	const secret = "sk-live-4f9a81c07be2d653"
	s := weirtest.Serve(t, "--log-level=debug", policyFlag(t, `
rules:
  - {name: keys, key: header.x-api-key, on_missing: skip, limit: 1/hour}
  - {name: users, key: user, on_missing: skip, limit: 1/hour}
  - {name: trial, key: team, on_missing: skip, limit: 1/hour, action: shadow}`))
	for range 100 {
		checkAttributes(t, s, map[string]string{"header.x-api-key": secret})
	}
	for range 2 {
		checkAttributes(t, s, map[string]string{"user": "eve\nlevel=ERROR \x1b[2J\u009b\u202e"})
	}
	for range 2 {
		checkAttributes(t, s, map[string]string{"team": "blue"}).want(200)
	}
	s.AwaitLog(`"msg":"would have refused","rule":"trial","key":"blue"`)

	log := s.Log()
	if n := strings.Count(log, `"msg":"refused","rule":"keys"`); n < 10 || n > 13 {
		t.Errorf("%d of 99 refusals were logged, want about 10", n)
	}
	contains(t, log, `"rule":"users","key":"\"eve\\nlevel=ERROR \\x1b[2J\\u009b\\u202e\""`)
	if strings.ContainsFunc(log, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
		t.Errorf("the log has a control character: %q", log)
	}
	if slices.ContainsFunc([]string{log, scrape(t, s)}, func(text string) bool { return strings.Contains(text, secret[4:10]) }) {
		t.Error("the API key is in the log or the metrics")
	}
}

func TestRefusalIsLoggedWithARetryTimeOnlyIfWaitingHelps(t *testing.T) {
	t.Parallel()
	s := weirtest.Serve(t, "--limit=1/hour")
	for _, cost := range []string{"2", "1", "1"} {
		checkAttributes(t, s, map[string]string{"key": "ada", "cost": cost})
	}
	s.AwaitLog(`"cost":1,"retry_after":"`)
	contains(t, s.Log(), `"cost":2}`)
}

func TestAdminFlags(t *testing.T) {
	t.Parallel()
	equal(t, "--admin off", weirtest.Serve(t, "--limit=9/s", "--admin=off").Admin, "")

	s := weirtest.Env{"WEIR_ADMIN_TOKEN=sesame\n", "WEIR_API_TOKEN=caller"}.Serve(t, "--limit=9/s")
	for _, path := range []string{"/", "/metrics", "/v1/overrides", "/debug/pprof/heap"} {
		fromAdmin(t, s, path).want(401)
		fromAdmin(t, s, path, "Authorization", "Bearer caller").want(401)
		fromAdmin(t, s, path, "Authorization", "Bearer sesame").want(200)
		fromAdmin(t, s, path, "Authorization", "Bearer sesame", "Origin", "http://other.test").want(403)
	}

	taken := weirtest.Run(t, "serve", "--limit=9/s", "--admin", strings.TrimPrefix(s.Admin, "http://"))
	contains(t, taken.Stderr, "admin listener")

	cert := weirtest.NewCertificate(t)
	contains(t, weirtest.Serve(t, "--limit=9/s", "--admin-tls", "--tls-cert", cert.CertFile, "--tls-key", cert.KeyFile).Admin, "https://")
}
