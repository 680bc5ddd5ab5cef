package pages

import (
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/weir/weir/internal/testing/redistest"
	"github.com/weir/weir/internal/testing/weirtest"
	"github.com/weir/weir/test/internal/browsertest"
)

func TestTroubleInChromium(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	policy := weirtest.File(t, "policy.yaml", "rules: [{name: api, key: user, limit: 9/min, on_store_error: deny}]")
	s := weirtest.Env{"WEIR_ADMIN_TOKEN=first-token"}.Serve(t, "--policy", policy, "--store", redis.URL())
	p := browsertest.Open(t, strings.Replace(s.Admin, "://", "://operator:first-token@", 1))
	p.Await(`document.querySelector("#who").placeholder === "user=acme"`)
	p.ExpectOutage()

	redis.Kill()
	for range 3 {
		if status, _ := request(t, s, "user", "ada"); status != http.StatusServiceUnavailable {
			t.Fatalf("without Redis a request gets %d", status)
		}
	}
	awaitText(p, "#totals .unavailable b", "3")

	enter(p, "#who", "user=ada"+kb.Enter)
	awaitText(p, "#usage-note", "store")
	if n := browsertest.Eval[int](p, `fetch(new URL("live", location.href)).then(r => r.json()).then(l => l.health.fallbacks)`); n != 3 {
		t.Errorf("%d decisions were made without the store; want 3, and none for the lookup", n)
	}

	s.Kill()
	awaitText(p, "#alerts", "not answering")
	weirtest.Env{"WEIR_ADMIN_TOKEN=second-token"}.Serve(t, "--policy", policy, "--admin", strings.TrimPrefix(s.Admin, "http://"))
	awaitText(p, "#alerts", "token")
}
