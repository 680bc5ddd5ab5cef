package api

import (
	"encoding/base64"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/policyaccess"
	"github.com/weir/weir/policy"
)

// A reloading provider has whichever policy was last put in it.
type reloading struct{ *policy.Policy }

func needsAt(t *testing.T, h http.Handler) needs {
	t.Helper()
	return ask[needs](t, h, httptest.NewRequest(http.MethodGet, "/v1/needs", nil), 200)
}

// ruleWith returns a policy of one rule that has some more fields.
func ruleWith(fields string) string { return `rules: [{name: a, limit: 9/month, ` + fields + `}]` }

// login returns a check whose request has some more fields.
func login(fields string) string {
	return `{"request":{"method":"POST","url":"/login","peer":"192.0.2.1","headers":{"content-type":"application/json"}` +
		fields + `}}`
}

func TestNeedsListOnlyWhatThePolicyReads(t *testing.T) {
	always := []string{"connect-protocol-version", "content-type", "host", "x-forwarded-for", "x-request-id", "x-stainless-lang"}
	// A rule with a key also needs the two headers that mark a preflight.
	for fields, want := range map[string]string{
		`match: {ip: 192.0.2.1}`:           "[] false [] 0 [] []",
		`key: user`:                        "[access-control-request-method origin] false [] 0 [] []",
		`key: [header.X-Api-Key, bearer]`:  "[access-control-request-method authorization origin x-api-key] false [] 0 [] []",
		`key: cookie.session`:              "[access-control-request-method cookie origin] false [] 0 [] []",
		`unless: {preflight: true}`:        "[access-control-request-method origin] false [] 0 [] []",
		`cost: query.n`:                    "[] true [] 0 [] []",
		`key: body.account`:                "[access-control-request-method content-encoding origin] true [account] 4194304 [] []",
		`key: header.x-id, action: shadow`: "[access-control-request-method origin x-id] false [] 0 [] []",
		`settle: response.header.X-Rows`:   "[] false [] 0 [x-rows] []",
		`settle: response.body.rows`:       "[] false [] 0 [content-encoding content-type] [rows]",
	} {
		n := needsAt(t, apiOf(parsed(t, ruleWith(fields))))
		own := slices.DeleteFunc(slices.Clone(n.Headers), func(name string) bool { return slices.Contains(always, name) })
		got := fmt.Sprint(own, n.Query, n.Body, n.MaxBodyBytes, n.ResponseHeaders, n.ResponseBody)
		if got != want || len(n.Headers) != len(own)+len(always) {
			t.Errorf("%s: got %s of %v, want %s", fields, got, n.Headers, want)
		}
	}
}

func TestACheckThatFollowedTheNeedsBeforeAReload(t *testing.T) {
	for _, c := range []struct {
		before, after string
		judged, told  bool
	}{
		{`key: header.a`, `match: {path: /}, key: header.a`, true, false},
		{`key: [header.a, query.b]`, `key: header.a`, true, true},
		{`key: ip`, `key: ip, settle: response.header.x-rows`, true, true},
		{`key: ip`, `key: ip, settle: response.body.rows`, true, true},
		{`key: header.a`, `key: header.b`, false, true},
		{`key: ip`, `key: query.b`, false, true},
	} {
		policies := &reloading{parsed(t, ruleWith(c.before))}
		h := apiOf(policies)
		following := func(n needs) *http.Request {
			return newCheck(get + `,"peer":"192.0.2.1"},"needs":"` + n.Version + `"}`)
		}
		old := needsAt(t, h)
		policies.Policy = parsed(t, ruleWith(c.after))
		current := needsAt(t, h)

		status, used := 409, 1
		if c.judged {
			status, used = 200, 2
		}
		a := ask[answer](t, h, following(old), status)
		if (a.Needs != nil) != c.told || c.told && !reflect.DeepEqual(*a.Needs, current) {
			t.Errorf("%+v: the answer has the needs %+v", c, a.Needs)
		}
		if a := ask[answer](t, h, following(current), 200); a.Needs != nil || a.Limits[0].Used != used {
			t.Errorf("%+v: the next answer is %+v", c, a)
		}
	}
}

func TestNeedsBodyChargesAndCountsNothing(t *testing.T) {
	for _, fields := range []string{
		`key: body.account`,
		`match: {body.account: a}`,
		`key: body.account, action: shadow`,
		`match: {body.account: a}, action: shadow`,
		`unless: {body.account: b}, action: shadow`,
	} {
		t.Run(fields, func(t *testing.T) {
			decisions := 0
			pol := parsed(t, `rules:
  - {name: all, limit: 9/month}
  - {name: skipped, limit: 9/month, key: user, on_missing: skip, action: shadow}
  - {name: login, limit: 1/month, `+fields+`}`,
				policy.WithObserver(policy.Observer{Decided: func(*policy.Verdict, error, time.Duration) { decisions++ }}))
			h := apiOf(pol)
			for _, size := range []string{"15", "-1"} {
				if a := ask[answer](t, h, newCheck(login(`,"body_size":`+size)), 409); !a.NeedsBody || a.Response.Status != 0 {
					t.Errorf("got %+v", a)
				}
			}
			whole := login(`,"body":"{\"account\":\"a\"}"`)
			expect(t, h, whole, 200, `"rule":"all","limit":9,"used":1,`)
			if skips := policyaccess.Of(pol).Skips("skipped"); decisions != 1 || skips != 1 {
				t.Errorf("one request counts as %d decisions and %d skips", decisions, skips)
			}
			if strings.Contains(fields, "shadow") {
				expect(t, h, whole, 200, `"shadowed":["login"]`)
			} else {
				expect(t, h, whole, 429, `"refused_by":"login"`)
			}
		})
	}
}

func TestABodyIsAskedForOnlyIfItWillBeRead(t *testing.T) {
	pol := parsed(t, ruleWith(`match: {path: /login}, key: body.account`))
	const maxBody = 2 * maxCallBytes
	h := New(pol, "", maxBody, nil, slog.New(slog.DiscardHandler))
	expect(t, h, get+`,"body_size":15}}`, 200, `"allowed":true`)
	expect(t, h, login(fmt.Sprint(`,"body_size":`, maxBody)), 409, `"needs_body":true`)
	expect(t, h, login(fmt.Sprint(`,"body_size":`, maxBody+1)), 413, `"response":`)
	for size, status := range map[int]int{maxBody: 200, maxBody + 1: 413} {
		content := base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%*s", size, `{"account":"a"}`))
		expect(t, h, login(`,"body_base64":"`+content+`"`), status, `"response":`)
	}
}
