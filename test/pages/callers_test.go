package pages

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"github.com/weir/weir/internal/testing/weirtest"
	"github.com/weir/weir/test/internal/browsertest"
)

const customers = `
- {id: acme, key: sk-acme-0123456789, plan: pro}
- {id: trial, key: sk-trial-0123456789, quota: 25/month}
`

const customersPolicy = `
clients: {by: header.x-api-key, file: %q}
attributes: {plan: [client.plan], team: [header.x-team], account: [header.x-account]}
rules:
  - {name: hourly, match: {client.id: present}, key: client.id, limit: 60/hour, plans: {pro: 40/day}}
  - name: monthly
    match: {client.id: present}
    key: client.id
    limit: 1M/month
    limit_from: client.quota
    history: 30d
  - {name: exports, match: {team: present}, key: team, limit: 120/day, cost: 50, history: 30d}
  - {name: login, match: {account: present}, key: account, limit: 2/min, block_for: 24h}
  - {name: stricter, match: {user: present}, key: user, limit: 5/hour, action: shadow, history: 30d}
`

func text(p *browsertest.Page, selector string) string {
	return browsertest.Eval[string](p, fmt.Sprintf("document.querySelector(%q).innerText", selector))
}

// enter replaces the text of the field that selector finds.
func enter(p *browsertest.Page, selector, keys string) {
	browsertest.Eval[bool](p, fmt.Sprintf("document.querySelector(%q).select(), true", selector))
	p.Type(keys)
}

// refusalOf returns the headers of the 429 that the proxy gives to a request with one header.
func refusalOf(t *testing.T, s *weirtest.Server, header, value string) http.Header {
	t.Helper()
	r, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, s.Proxy, nil)
	r.Header.Set(header, value)
	response, err := http.DefaultClient.Do(r)
	if err != nil || response.StatusCode != http.StatusTooManyRequests {
		t.Fatalf("%s: %v, %v", header, response, err)
	}
	response.Body.Close()
	return response.Header
}

// checkAgrees checks that the first answer in the panel is on the screen, and says what a 429's headers do.
func checkAgrees(t *testing.T, p *browsertest.Page, rule string, refusal http.Header) {
	t.Helper()
	awaitText(p, "#usage li.refused:first-child .about", rule)
	panel := text(p, "#usage li")
	shown := regexp.MustCompile(`of (\d+) used, (\d+) left.*Retry-After: (\d+)`).FindStringSubmatch(panel)
	if shown == nil {
		t.Fatalf("the panel says %q", panel)
	}
	if refusal.Get("X-RateLimit-Limit") != shown[1] || refusal.Get("X-RateLimit-Remaining") != shown[2] {
		t.Errorf("the panel says %q, and the headers %v", panel, refusal)
	}
	wait, _ := strconv.Atoi(shown[3])
	told, _ := strconv.Atoi(refusal.Get("Retry-After"))
	date, _ := http.ParseTime(refusal.Get("Date"))
	if passed := told - wait; passed < 0 || passed > int(time.Since(date).Seconds())+1 {
		t.Errorf("the panel says to retry after %d s, and the header after %d", wait, told)
	}
	if !p.Shows("#usage .figures") {
		t.Errorf("the answer under %s is off the screen", rule)
	}
}

// The steps share one browser and one server, and build on each other.
func TestCallersInChromium(t *testing.T) {
	t.Parallel()
	const markup, formula = "<script>alert(1)</script>", "=SUM(A1)"
	policy := fmt.Sprintf(customersPolicy, weirtest.File(t, "clients.yaml", customers))
	upstream := httptest.NewServer(http.NotFoundHandler())
	defer upstream.Close()
	s := weirtest.Serve(t, "--policy", weirtest.File(t, "policy.yaml", policy), "--upstream", upstream.URL)
	check(t, s, 12, "user", markup)
	check(t, s, 7, "user", formula)
	refused := []struct {
		rule, typed, name, value string
		admitted                 int
	}{
		{"hourly", "client.id=acme", "header.x-api-key", "sk-acme-0123456789", 40},
		{"exports", "team=data", "header.x-team", "data", 2},
		{"login", "account=ada", "header.x-account", "ada", 2},
		{"monthly", `client.id="trial"`, "header.x-api-key", "sk-trial-0123456789", 25},
	}
	for _, c := range refused {
		if n := check(t, s, c.admitted+1, c.name, c.value); n != c.admitted {
			t.Fatalf("%s admitted %d; want %d", c.rule, n, c.admitted)
		}
	}
	p := browsertest.Open(t, s.Admin)

	t.Log("on a plan, under a cost, under block_for and on an own quota, the panel agrees with the 429")
	for _, resize := range []func(){p.Phone, p.Desktop} {
		resize()
		for _, c := range refused {
			refusal := refusalOf(t, s, strings.TrimPrefix(c.name, "header."), c.value)
			awaitText(p, "#refused", c.rule)
			browsertest.Eval[bool](p, fmt.Sprintf(`[...document.querySelectorAll("#refused button")]
				.find(button => button.textContent.includes(%q)).focus(), true`, c.rule))
			p.Type(kb.Enter)
			p.Await(`document.activeElement.id === "caller"`)
			checkAgrees(t, p, c.rule, refusal)
			enter(p, "#who", c.typed+kb.Enter)
			checkAgrees(t, p, c.rule, refusal)
		}
	}

	t.Log("the fleet's callers, and one's history")
	awaitText(p, "#heaviest li:first-child", "acme")
	awaitText(p, "#nearest", "25 of 25")
	awaitText(p, "#shadowed li:first-child", markup)
	awaitText(p, "#shadowed li:last-child", formula)
	awaitText(p, "#history .about", "monthly · 25 admitted")
	p.Await(`document.querySelector("#history path.admitted").getBBox().height && !document.querySelector("main script")`)
	awaitText(p, "#history-note", "hourly")
	awaitText(p, "#blocks li", "login · went over the limit · until")
	checkLooks(t, p, "callers")
	if strings.Contains(browsertest.Eval[string](p, "document.documentElement.outerHTML"), "0123456789") {
		t.Error("the page has a secret")
	}
	p.Click("#shadowed button")
	awaitText(p, "#history .about", "12 admitted (7 over the limit)")
	awaitText(p, "#usage", "would refuse")

	t.Log("block, and undo")
	enter(p, "#who", "user=grace"+kb.Enter)
	enter(p, "#block input", "<i>abuse"+kb.Enter)
	awaitText(p, "#blocks", "<i>abuse")
	if n := check(t, s, 1, "user", "grace"); n != 0 || !p.Shows("#undo") {
		t.Errorf("%d admitted under a block; Undo is on the screen: %v", n, p.Shows("#undo"))
	}
	p.Screenshot("blocked")
	p.Click("#undo")
	awaitText(p, "#done", "Undone")
	if check(t, s, 1, "user", "grace") != 1 {
		t.Error("the block outlasts its undoing")
	}

	t.Log("a double click removes one override, and old ones can be found")
	for i := range 60 {
		key := []string{fmt.Sprintf("user-%02d", i)}
		post(t, s.Admin+"/v1/overrides", map[string]any{"rule": "stricter", "key": key, "limit": "9/hour"})
	}
	awaitText(p, "#overrides .pager", "1 to 10 of 60")
	p.Click("#overrides li button", 300*time.Millisecond)
	awaitText(p, "#overrides .pager", "1 to 10 of 59")
	p.Click("#undo")
	awaitText(p, "#overrides .pager", "1 to 10 of 60")
	p.Click("#overrides .older")
	awaitText(p, "#overrides .pager", "11 to 20 of 60")
	enter(p, "#overrides input", "user-00")
	p.Await(`document.querySelectorAll("#overrides li").length === 1`)
	awaitText(p, "#overrides li", "user-00")

	t.Log("a ban is lifted")
	p.Click("#blocks li button")
	p.Await(`!document.querySelector("#blocks li")`)
	if check(t, s, 1, "account", "ada") != 1 {
		t.Error("the ban outlasts its removal")
	}
}
