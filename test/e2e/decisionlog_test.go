package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/weir/weir/internal/testing/weirtest"
)

const loggedRules = `rules:
  - {name: api, match: {path: /v1/*}, key: header.x-api-key, limit: 2/day}
  - {name: trial, match: {path: /v1/*}, key: ip, limit: 1/day, action: shadow}
  - {name: hook, match: {path: "/hooks/{token}"}, key: path.token, limit: 1/day}`

var digests = regexp.MustCompile(`…\(.{6}\)`)

// decisionsIn returns the chief fields of each line of a decision log.
func decisionsIn(t *testing.T, text string) string {
	t.Helper()
	var all []string
	for line := range strings.Lines(text) {
		var d map[string]any
		check(t, json.Unmarshal([]byte(line), &d))
		all = append(all, fmt.Sprintln(d["decision"], d["rule"], d["key"], d["ip"], d["method"], d["path"], d["request_id"]))
	}
	return strings.Join(all, "")
}

func TestDecisionLog(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "decisions.log")
	r := newRig(t, http1, http1, func(http.ResponseWriter, *http.Request) {}, policyFlag(t, loggedRules), "--decision-log", file)
	r.get("/v1/a", "X-Api-Key", "sk-live-hunter2-hunter2")
	r.get("/v1/b", "X-Api-Key", "sk-live-hunter2-hunter2")
	r.get("/v1/0123456789abcdef?key=hunter2", "X-Api-Key", "sk-live-hunter2-hunter2", "X-Request-Id", `"<script>`).want(429)
	r.get("/hooks/Hunter2")
	r.get("/hooks/Hunter2").want(429)

	check(t, os.Rename(file, file+".1"))
	r.Signal(syscall.SIGHUP)
	r.AwaitLog("reopened the decision log")
	equal(t, "exit code", weirtest.Run(t, "block", "--admin", r.Admin, "ip=127.0.0.1").ExitCode, 0)
	r.get("/").want(403)
	r.Signal(syscall.SIGTERM)
	r.Wait()

	older, err := os.ReadFile(file + ".1")
	check(t, err)
	newer, err := os.ReadFile(file)
	check(t, err)
	text := string(older) + string(newer)
	equal(t, "decisions", digests.ReplaceAllString(decisionsIn(t, text), "…"), `shadowed trial 127.0.0.1 127.0.0.1 GET /v1/b <nil>
refused api sk-l… 127.0.0.1 GET /v1/0123… "<script>
refused hook h… 127.0.0.1 GET /hooks/H… <nil>
blocked weir block ip=127.0.0.1 127.0.0.1 GET / <nil>
`)
	if !strings.Contains(string(newer), "weir block") || strings.Contains(strings.ToLower(text), "hunter2") {
		t.Errorf("the old file has %s, and the new one %s", older, newer)
	}
}

func TestReplayReadsTheDecisionLog(t *testing.T) {
	t.Parallel()
	rules := `rules: [{name: keys, key: key, cost: n, limit: 6/day}, {name: apis, key: header.x-api-key, limit: 2/day}]`
	node := weirtest.Serve(t, policyFlag(t, rules), "--decision-log=-", "--decision-log-all")
	for _, apiKey := range "aaabbc" {
		body := strings.NewReader(`{"attributes":{"key":"k","n":2,"header.x-api-key":"` + string(apiKey) + `"}}`)
		send(t, http.DefaultClient, http.MethodPost, node.API+"/v1/check", body, "Content-Type", "application/json")
	}
	node.Signal(syscall.SIGTERM)
	node.Wait()
	equal(t, "refusals", strings.Count(node.Stdout(), `"refused"`), 3)

	result := weirtest.Run(t, "replay", policyFlag(t, rules), "--json", weirtest.File(t, "decisions.log", node.Stdout()))
	var report struct{ Requests, Refused int }
	check(t, json.Unmarshal([]byte(result.Stdout), &report))
	equal(t, "requests and refusals in "+result.Stdout, fmt.Sprint(report), "{6 3}")
}
