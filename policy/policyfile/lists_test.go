package policyfile_test

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/policy/policyfile"
)

const listPolicy = `
lists: {Office: office.txt, abusers: [drop.txt, tor.txt]}
rules:
  - {name: deny, match: {ip: [list.abusers, 100.64.0.1]}, unless: [{ip: list.OFFICE}, {path: /health}], limit: blocked}
  - {name: a, match: {ip: 10.0.0.1}, limit: 9/s} # with these, the rules are indexed
  - {name: b, match: {ip: 10.0.0.2}, limit: 9/s}
  - {name: c, match: {ip: 10.0.0.3}, limit: 9/s}
  - {name: d, match: {host: list.example.com}, limit: 9/s}
`

func saveWithLists(t *testing.T, text string) string {
	path := save(t, text)
	write(t, beside(path, "office.txt"), inUTF16("203.0.113.7\r\n"))
	write(t, beside(path, "drop.txt"), "\ufeff; DROP list\r\n\r\n 203.0.113.0/24 ; SBL1\r\n2001:DB8::/32\t# test\r\n")
	write(t, beside(path, "tor.txt"), "# exits\r198.51.100.1\r::ffff:198.51.100.2")
	return path
}

func wantBlocked(t *testing.T, p policy.Provider, want bool, addresses ...string) {
	t.Helper()
	for _, ip := range addresses {
		if got := decide(t, p, policy.Map{"ip": ip, "path": "/"}).Blocked(); got != want {
			t.Errorf("%s: blocked is %v", ip, got)
		}
	}
}

func TestListsInMatchAndUnless(t *testing.T) {
	p := must(policyfile.Load(saveWithLists(t, listPolicy)))
	wantBlocked(t, p, true, "203.0.113.9", "2001:db8::1", "198.51.100.1", "198.51.100.2", "64:ff9b::c633:6401", "100.64.0.1")
	wantBlocked(t, p, false, "203.0.113.7", "198.51.100.3", "2001:db9::1")
	if !decide(t, p, policy.Map{"ip": "203.0.113.9", "path": "/health"}).Allowed || len(p.Warnings()) > 0 {
		t.Errorf("/health is not exempt, or there are warnings: %v", p.Warnings())
	}
}

func TestABadListIsNamedAndTheLastGoodOneStays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := saveWithLists(t, listPolicy)
		w := must(policyfile.Watch(t.Context(), path, slog.New(slog.DiscardHandler)))
		office := w.Current().Config().Lists["office"]

		write(t, beside(path, "tor.txt"), "198.51.100.3\r\n\r\n<html>\r\n")
		time.Sleep(time.Minute)
		if err := w.Status().Err; err == nil || !strings.Contains(err.Error(), `tor.txt:3: "<html>" is not an address`) {
			t.Errorf("the error is %v", err)
		}
		wantBlocked(t, w, true, "198.51.100.1")
		wantBlocked(t, w, false, "198.51.100.3")

		write(t, beside(path, "tor.txt"), "198.51.100.3\n")
		time.Sleep(time.Minute)
		wantBlocked(t, w, true, "198.51.100.3", "203.0.113.9")
		wantBlocked(t, w, false, "198.51.100.1")
		if w.Current().Config().Lists["office"] != office {
			t.Error("a list that did not change was built again")
		}
	})
}

func TestFaultsInListsExemptionsAndBlocks(t *testing.T) {
	for field, want := range map[string]string{
		"match: {ip: list.ofice}":       `no list named "ofice"; did you mean "office"?`,
		"match: {network: list.office}": "match it on ip",
		"unless: [{path: /a}, {}]":      "unless[1]: the entry is empty",
		"unless: [{path: a}]":           "unless[0].path[0]",
		"block_for: []":                 "the list is empty",
		"block_for: [1h, 1min]":         "from the shortest to the longest",
		"block_for: [0s, 1min]":         "above 0s",
	} {
		path := saveWithLists(t, "lists: {office: office.txt}\nrules:\n- {name: a, limit: 1/s, "+field+"}")
		_, err := policyfile.Load(path)
		if err == nil || !strings.Contains(err.Error(), "policy.yaml:3: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v; want %s", field, err, want)
		}
	}
}
