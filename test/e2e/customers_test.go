package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/weir/weir/internal/testing/weirtest"
)

// customersPolicy returns the path of a policy with one rule, for a client acme whose key is short.
func customersPolicy(t *testing.T, rule string) string {
	clients := weirtest.File(t, "clients.yaml", "- {id: acme, key: shortkey, plan: free, internal: false}")
	return weirtest.File(t, "policy.yaml", "clients: {by: header.x-api-key, file: "+clients+"}\nrules: [{name: api, key: client.id, "+rule+"}]")
}

func TestABlockOnAKeyShowsToTheOperatorAndTheClient(t *testing.T) {
	t.Parallel()
	s := weirtest.Serve(t, "--demo", "--policy", customersPolicy(t, "limit: 5/hour"))
	own := func() string {
		return send(t, http.DefaultClient, http.MethodGet, s.Proxy+"/.well-known/ratelimit", nil, "X-Api-Key", "shortkey").want(200).text()
	}
	equal(t, "a block is mentioned", strings.Contains(own()+operate(t, s, "usage", "--json", "client.id=acme"), "block"), false)
	operate(t, s, "block", "header.x-api-key=shortkey")
	contains(t, own(), `"remaining":0,"reset_after_ms":0,"blocked":true`)
	contains(t, operate(t, s, "usage", "--json", "client.id=acme"), "look up the key by header.x-api-key")
}

func TestTheDecisionLogMasksAKeyInThePathAndMarksABlock(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "decisions")
	s := weirtest.Serve(t, "--demo", "--decision-log", file, "--policy", customersPolicy(t, "limit: 1/hour, block_for: 2h"))
	for _, status := range []int{200, 429, 429} {
		send(t, http.DefaultClient, http.MethodGet, s.Proxy+"/keys/shortkey", nil, "X-Api-Key", "shortkey").want(status)
	}
	s.Signal(syscall.SIGTERM)
	s.Wait()
	log, err := os.ReadFile(file)
	check(t, err)
	contains(t, string(log), `"path":"/keys/`)
	equal(t, "the key is logged", strings.Contains(string(log), "shortkey"), false)
	equal(t, "blocks started", strings.Count(string(log), `"blocked_for_ms":7200000`), 1)
}

func TestStrictCheckFindsWhatNoClientHas(t *testing.T) {
	t.Parallel()
	for rule, want := range map[string]string{
		"limit: 5/hour, plans: {free: 9/hour, pro: 99/hour}, unless: {client.internal: true}": "",
		"limit: 5/hour, plans: {fre: 9/hour}":                                                 `lacks the clients' plan "free"`,
		"limit: 5/hour, unless: [{client.internl: true}]":                                     "client.internl, which no client has",
	} {
		got := weirtest.Run(t, "check", "--strict", customersPolicy(t, rule))
		equal(t, rule, got.ExitCode != 0, want != "")
		contains(t, got.Stderr, want)
	}
}
