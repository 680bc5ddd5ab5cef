// Package pages tests the dashboard and replay's report in Chromium.
package pages

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/go-json-experiment/json"

	"github.com/weir/weir/internal/testing/weirtest"
	"github.com/weir/weir/test/internal/browsertest"
)

func TestMain(m *testing.M) { weirtest.Main(m) }

const testPolicy = `rules:
  - {name: api, match: {bearer: present}, key: bearer, limit: 3/hour}
  - {name: "<b>users", match: {user: present}, key: user, limit: 1/hour}
  - {name: trial, match: {ip: present}, key: ip, limit: 1/hour, action: shadow}
  - {name: paced, match: {job: present}, key: job, limit: 1/min queue 5}
`

func post(t *testing.T, url string, message any) (status int, _ http.Header) {
	t.Helper()
	body, _ := json.Marshal(message)
	response, err := http.Post(url, "application/json", bytes.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	return response.StatusCode, response.Header
}

// request asks the decision API about a request with one attribute.
func request(t *testing.T, s *weirtest.Server, name, value string) (status int, _ http.Header) {
	t.Helper()
	return post(t, s.API+"/v1/check", map[string]any{"attributes": map[string]string{name: value}})
}

// check makes a request several times, and returns how often it was admitted.
func check(t *testing.T, s *weirtest.Server, times int, name, value string) (admitted int) {
	t.Helper()
	for range times {
		if status, _ := request(t, s, name, value); status == http.StatusOK {
			admitted++
		}
	}
	return admitted
}

func awaitText(p *browsertest.Page, selector, text string) {
	p.Await(fmt.Sprintf("document.querySelector(%q)?.textContent.includes(%q)", selector, text))
}

// tabTo presses Tab until the focus is on selector.
func tabTo(t *testing.T, p *browsertest.Page, selector string) {
	t.Helper()
	for range 80 {
		if p.Type(kb.Tab); browsertest.Eval[bool](p, fmt.Sprintf("document.activeElement.matches(%q)", selector)) {
			return
		}
	}
	t.Fatalf("Tab never reaches %s", selector)
}

// checkLooks checks that the theme follows the user's, and that a phone need not scroll sideways.
func checkLooks(t *testing.T, p *browsertest.Page, name string) {
	t.Helper()
	const background = "getComputedStyle(document.body).backgroundColor"
	light := browsertest.Eval[string](p, background)
	p.Screenshot(name + "-light")
	p.Dark(true)
	p.Screenshot(name + "-dark")
	if browsertest.Eval[string](p, background) == light {
		t.Errorf("%s looks the same in the dark", name)
	}
	p.Dark(false)
	p.Phone()
	p.Screenshot(name + "-phone")
	if p.Overflows() {
		t.Errorf("%s is wider than a phone", name)
	}
	p.Desktop()
}

// The steps share one browser and one server, and build on each other.
func TestPagesInChromium(t *testing.T) {
	t.Parallel()
	const secret, token = "sk-live-0123456789abcdef", "operator-token"
	file := weirtest.File(t, "policy.yaml", testPolicy)
	s := weirtest.Env{"WEIR_ADMIN_TOKEN=" + token}.Serve(t, "--policy", file)
	check(t, s, 10, "bearer", secret)
	p := browsertest.Open(t, strings.Replace(s.Admin, "://", "://operator:"+token+"@", 1))

	t.Log("the charts start with earlier traffic, and move")
	awaitText(p, "#totals .refused b", "7")
	p.Await(`!document.querySelector(".chart .shadow").getBBox().height`)
	check(t, s, 3, "ip", "203.0.113.9")
	check(t, s, 5, "job", "export")
	for outcome, total := range map[string]string{"admitted": "5", "refused": "7", "shadow": "2", "delayed": "4"} {
		awaitText(p, "#totals ."+outcome+" b", total)
		p.Await(`[".chart", "#rules"].every(id => [...document.querySelectorAll(id + " path.` + outcome + `")].some(p => p.getBBox().height))`)
	}

	t.Log("usage, reset and override by keyboard")
	tabTo(t, p, "#refused button")
	p.Type(kb.Enter)
	awaitText(p, "#usage", "3 of 3 used")
	tabTo(t, p, ".reset")
	p.Type(kb.Enter)
	awaitText(p, "#usage", "no count")
	if n := check(t, s, 4, "bearer", secret); n != 3 {
		t.Errorf("%d admitted after a reset; want 3", n)
	}
	tabTo(t, p, "summary")
	p.Type(kb.Enter)
	tabTo(t, p, "[name=limit]")
	p.Type("lots" + kb.Enter)
	awaitText(p, "#failure", "lots")
	p.Type(strings.Repeat(kb.Backspace, 4) + "5/hour" + kb.Enter)
	awaitText(p, "#overrides", "5/hour")
	if n := check(t, s, 4, "bearer", secret); n != 2 {
		t.Errorf("%d more admitted under the override; want 2", n)
	}
	if html := browsertest.Eval[string](p, "document.documentElement.outerHTML"); strings.Contains(html, secret[8:]) {
		t.Error("the page has the secret")
	}
	tabTo(t, p, "#overrides button")
	p.Type(kb.Enter)
	p.Await(`!document.querySelector("#overrides li")`)

	t.Log("keys and names stay text")
	const markup = "<script>alert(1)</script>"
	for _, user := range []string{markup, "two\nlines\x1b[31m", strings.Repeat("w", 3000)} {
		check(t, s, 2, "user", user)
	}
	if err := os.WriteFile(file, []byte("rules: [{name: a, limit: <i>}]"), 0o600); err != nil {
		t.Fatal(err)
	}
	tabTo(t, p, "#who")
	p.Type("user=" + markup + kb.Enter)
	for _, text := range []string{markup, `"two\nlines\x1b[31m"`, "wwww", "<b>users"} {
		awaitText(p, "#refused", text)
	}
	awaitText(p, "#usage .key", markup)
	awaitText(p, "#alerts", "<i>")
	p.Await(`!document.querySelector("main script, #alerts i, .name b")`)
	awaitText(p, "#fleet-note", "history: 30d")
	awaitText(p, "#history-note", "history:")
	checkLooks(t, p, "live")

	t.Log("one rule's chart")
	tabTo(t, p, "#search")
	p.Type("PAC")
	p.Await(`document.querySelectorAll("#rules li").length === 1`)
	tabTo(t, p, "#rules button")
	p.Type(kb.Enter)
	awaitText(p, "#charted", "paced")
	awaitText(p, "#totals .refused b", "0")

	t.Log("the algorithms")
	p.Go(s.Admin + "/algorithms.html")
	awaitText(p, ".run:nth-child(3) .most", ": 20 passed")
	awaitText(p, ".run:nth-child(5) .most", ": 10 passed")
	awaitText(p, ".run:nth-child(1) .working", "holds 10, and 9 more")
	awaitText(p, ".run:nth-child(4) .working", "10 in the previous window × 90% + 0 in this one = 9")
	checkLooks(t, p, "algorithms")
	tabTo(t, p, "#time")
	p.Type(kb.Home)
	awaitText(p, ".run .state", "10 left")
	tabTo(t, p, "#add")
	p.Type(kb.Enter)
	awaitText(p, ".run .state", "9 left")
	tabTo(t, p, "#play")
	p.Type(kb.Enter)
	awaitText(p, ".run .state", "10 left")

	t.Log("what is counted is drawn")
	p.Type(kb.Enter)
	tabTo(t, p, "#time")
	p.Type(kb.End)
	tabTo(t, p, "#add")
	p.Type(strings.Repeat(kb.Enter, 3))
	awaitText(p, ".run:nth-child(2) .tally", "2 still waiting")
	p.Await(`[...document.querySelectorAll(".run")].every(run => parseInt(run.querySelector(".tally").textContent) ===
		[...run.querySelectorAll("path.admitted, path.delayed")].filter(block => block.getBBox().x < 40000).length)`)
}
