package api

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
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
	var answer struct{ Ticket string }
	if w := serve(h, newCheck(body)); w.Code != 200 || json.Unmarshal(w.Body.Bytes(), &answer) != nil {
		t.Fatalf("%s: got %d %s", body, w.Code, w.Body)
	}
	return answer.Ticket
}

// present posts a ticket and the fields in more, and wants the status.
func present(t *testing.T, h http.Handler, path, ticket, more string, status int) {
	t.Helper()
	body := strings.NewReader(fmt.Sprintf(`{"ticket": %q%s}`, ticket, more))
	if w := serve(h, httptest.NewRequest(http.MethodPost, path, body)); w.Code != status {
		t.Errorf("%s%s: got %d %swant %d", path, more, w.Code, w.Body, status)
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
