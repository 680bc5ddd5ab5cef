package policyfile_test

import (
	"strings"
	"testing"

	"github.com/weir/weir/policy/policyfile"
)

func TestAClientsValuesMustSuitTheRulesThatReadThem(t *testing.T) {
	path := save(t, `
clients: {by: bearer, file: clients.yaml}
attributes: {allowance: [jwt.daily, client.daily]}
rules:
  - {name: quota, match: {path: /a}, key: client.id, limit: 5/month, limit_from: client.quota, plans: {pro: 9/month}}
  - {name: daily, limit: 5/day, limit_from: allowance, cost: client.weight}
  - {name: jobs, match: {client.kind: batch}, limit: 1 concurrent, limit_from: client.own}
  - {name: calls, unless: {client.kind: batch}, limit: 1/s, limit_from: client.own}
`)
	for fields, want := range map[string]string{
		"quota: 50k/month, daily: 7, weight: 2, note: lots": "",
		"own: 3 concurrent, kind: batch":                    "",
		"own: 3/s":                                          "",
		"own: 3 concurrent":                                 `rule "calls"`,
		"own: 3/s, kind: batch":                             `rule "jobs"`,
		"quota: lots":                                       "client.quota is not a limit",
		"quota: 2 concurrent":                               "client.quota is not a limit",
		"daily: -1":                                         "allowance is not a limit",
		"weight: heavy":                                     "client.weight must be a whole number",
		"plan: [pro, free]":                                 "plan is given twice",
		"id: [a, b]":                                        "client.id is given twice",
	} {
		write(t, beside(path, "clients.yaml"), "- {key: a, own: 3/s}\n- {key: b, "+fields+"}\n- {key: c, "+fields+"}\n")
		_, err := policyfile.Load(path)
		if (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), "clients.yaml:2: ") || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: got %v, want %q", fields, err, want)
		}
	}
}

func TestADenseClientsFileIsRefusedUnparsed(t *testing.T) {
	path := save(t, "rules: []\nclients: {by: bearer, file: clients.yaml}")
	write(t, beside(path, "clients.yaml"), "- {key: a, x: ["+strings.Repeat("a,", 1<<20))
	if _, err := policyfile.Load(path); err == nil || !strings.Contains(err.Error(), "over 1048576 values") {
		t.Errorf("got %v", err)
	}
}
