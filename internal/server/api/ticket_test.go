package api

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

func newTicketAPI(t *testing.T) http.Handler {
	return newAPI(t, "", policy.Config{Rules: []policy.Rule{
		{Name: "tokens", Limit: weir.MustLimit("100/month"), Cost: []policy.Cost{{Amount: 10}}, Settle: "tokens"},
		{Name: "slot", Limit: weir.MustLimit("1 concurrent")},
		{Name: "plain", Limit: weir.MustLimit("100/month")},
	}})
}

func ticketFor(t *testing.T, h http.Handler, body string) string {
	t.Helper()
	return ask[answer](t, h, newCheck(body), 200).Ticket
}

// present posts a ticket and the fields in more, and wants the status.
func present(t *testing.T, h http.Handler, path, ticket, more string, status int) {
	t.Helper()
	if w := serve(h, newPost(path, fmt.Sprintf(`{"ticket": %q%s}`, ticket, more))); w.Code != status {
		t.Errorf("%s%.200s: got %d %swant %d", path, more, w.Code, w.Body, status)
	}
}

const peekTokens = `{"rules": ["tokens"], "peek": true}`

func TestOnlyAChargeThatCanChangeHasATicket(t *testing.T) {
	h := newTicketAPI(t)
	for body, want := range map[string]bool{
		`{"rules": ["tokens"]}`: true, `{"rules": ["slot"]}`: true, `{"rules": ["tokens"], "force": true}`: true,
		`{"rules": ["plain"]}`: false, peekTokens: false,
	} {
		if got := ticketFor(t, h, body); (got != "") != want {
			t.Errorf("%s: the ticket is %q", body, got)
		}
	}
}

func TestACheckWhoseTicketCouldNotComeBackIsRefused(t *testing.T) {
	var config policy.Config
	for i := range 20 {
		config.Rules = append(config.Rules, policy.Rule{Name: fmt.Sprint("r", i), Key: []string{"user"}, Limit: weir.MustLimit("1 concurrent")})
	}
	h, caller := newAPI(t, "", config), `{"attributes": {"user": "`+strings.Repeat("u", weir.MaxKeyLength)+`"}`
	expect(t, h, caller+`}`, 400, "ticket")
	expect(t, h, caller+`, "rules": ["r0"]}`, 200, `"used":1,`)
}

func TestAnExpiredTicketChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newTicketAPI(t)
		ticket := ticketFor(t, h, `{}`)
		time.Sleep(weir.TicketLife + time.Second)
		present(t, h, "/v1/renew", ticket, "", 410)
		present(t, h, "/v1/settle", ticket, `, "attributes": {"tokens": 1}`, 410)
		expect(t, h, peekTokens, 200, `"used":10,`)
		expect(t, h, `{"rules": ["slot"]}`, 200, `"used":1,`)
	})
}

func TestRenewalKeepsATicketAndItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newTicketAPI(t)
		ticket := ticketFor(t, h, `{}`)
		for end := time.Now().Add(2 * weir.TicketLife); time.Now().Before(end); {
			time.Sleep(20 * time.Second)
			present(t, h, "/v1/renew", ticket, "", 200)
		}
		expect(t, h, `{}`, 429, `"refused_by":"slot"`)
		present(t, h, "/v1/settle", ticket, `, "attributes": {"tokens": 1}`, 200)
		expect(t, h, `{}`, 200, `"used":11,`)
	})
}

func TestAnUnreadableCostLeavesTheTicketOpen(t *testing.T) {
	h := newTicketAPI(t)
	ticket := ticketFor(t, h, `{}`)
	for _, cost := range []string{`-5`, `1.5`, `"many"`} {
		present(t, h, "/v1/settle", ticket, `, "attributes": {"tokens": `+cost+`}`, 400)
	}
	expect(t, h, peekTokens, 200, `"used":10,`)
	present(t, h, "/v1/settle", ticket, `, "attributes": {"tokens": 30}`, 200)
	expect(t, h, peekTokens, 200, `"used":30,`)
}

func TestADetailIsOnlyTheCause(t *testing.T) {
	expect(t, newTicketAPI(t), `{"rules": ["other"]}`, 400, `"detail":"the policy has no rule named`)
}

func TestSettlingByResponse(t *testing.T) {
	const (
		rules = `rules:
  - {name: tokens, limit: 100/month, cost: 10, settle: [response.header.x-rows, response.body.rows],
     refund_if: {response.status: 5xx}}
  - {name: slot, limit: 1 concurrent}`
		ok     = `, "response": {"status": 200, `
		asJSON = ok + `"headers": {"content-type": "application/json"}, `
	)
	for more, used := range map[string]int{
		ok + `"headers": {"X-Rows": "3"}}`:                                                                3,
		ok + `"headers": {"x-rows": ["4"]}}`:                                                              4,
		asJSON + `"body": "{\"rows\": 5}"}`:                                                               5,
		asJSON + `"body_base64": "eyJyb3dzIjo2fQ=="}`:                                                     6,
		asJSON + `"body": "{\"pad\": \"` + strings.Repeat("x", 2*maxCallBytes) + `\", \"rows\": 7}"}`:     7,
		ok + `"headers": {"x-rows": "3"}}, "attributes": {"response.header.x-rows": 8}`:                   8,
		`, "response": {"status": 503}`:                                                                   0,
		`, "response": {"status": 200}`:                                                                   10,
		ok + `"headers": {"content-type": "application/json", "content-encoding": "other"}, "body": "?"}`: 10,
	} {
		h := apiOf(parsed(t, rules))
		present(t, h, "/v1/settle", ticketFor(t, h, `{}`), more, 200)
		expect(t, h, peekTokens, 200, fmt.Sprintf(`"used":%d,`, used))
		expect(t, h, `{"rules": ["slot"]}`, 200, `"used":1,`)
	}
}

func TestABadResponseLeavesTheTicketOpen(t *testing.T) {
	h := newTicketAPI(t)
	ticket := ticketFor(t, h, `{}`)
	for _, bad := range []string{`200`, `{}`, `{"status": 2}`, `{"status": 200, "body": "", "body_base64": ""}`} {
		present(t, h, "/v1/settle", ticket, `, "response": `+bad, 400)
	}
	present(t, h, "/v1/settle", ticket, `, "response": {"status": 200, "body": "`+strings.Repeat("x", maxCallBytes)+`"}`, 413)
	present(t, h, "/v1/settle", ticket, `, "response": {"status": 200}`, 200)
}
