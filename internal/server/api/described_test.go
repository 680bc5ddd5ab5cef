package api

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/weir/weir/weirhttp"
)

// describe returns the check of a request, which has only what n asks for.
func describe(r *http.Request, body string, n needs) string {
	headers := map[string][]string{"host": {r.Host}}
	for _, name := range n.Headers {
		headers[name] = append(headers[name], r.Header.Values(name)...)
	}
	text, _ := json.Marshal(map[string]any{"needs": n.Version, "request": map[string]any{
		"method": r.Method, "url": r.RequestURI, "peer": r.RemoteAddr, "headers": headers, "body_base64": []byte(body),
	}})
	return string(text)
}

func TestTheResponseIsWhatTheMiddlewareWrites(t *testing.T) {
	const rules = `trusted_proxies: [192.0.2.0/24]
rules:
  - {name: banned, match: {ip: 203.0.113.9}, limit: blocked}
  - {name: address, match: {path: /a}, key: ip, limit: 1/min}
  - {name: keyed, match: {path: /keyed}, key: header.x-key, on_missing: reject, limit: 2/min}
  - {name: costly, match: {path: /costly}, cost: query.n, limit: 5/min}
  - {name: login, match: {path: /login}, key: body.account, limit: 1/min}
  - {name: heavy, match: {path: /heavy}, limit: 1/min, action: degrade}
  - {name: own, match: {host: own.test}, limit: 1/min, response: {status: 503, body: "later, é", headers: {X-Own: "1"}}}`
	synctest.Test(t, func(t *testing.T) {
		h := apiOf(parsed(t, rules))
		n := needsAt(t, h)
		enforce := weirhttp.Enforce(parsed(t, rules), weirhttp.WithLogger(slog.New(slog.DiscardHandler)))
		middleware := enforce(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusNoContent)
		}))
		for _, c := range []struct {
			target, headers, body string
			status                int
		}{
			{"/free", "", "", 204},
			{"/a", "", "", 204},
			{"/x/../%61", "", "", 429},
			{"/a", "X-Forwarded-For: 198.51.100.7", "", 204},
			{"/a", "X-Forwarded-For: 198.51.100.8\nX-Forwarded-For: 198.51.100.7", "", 429},
			{"/a", "X-Forwarded-For: 203.0.113.9", "", 403},
			{"/a", "Content-Type: application/grpc", "", 200},
			{"/a", "Content-Type: application/connect+proto", "", 200},
			{"/a", "Content-Type: application/json\nConnect-Protocol-Version: 1", "", 429},
			{"/keyed", "X-Key: é", "", 204},
			{"/keyed", "", "", 400},
			{"/costly?n=6", "", "", 429},
			{"/costly?n=many", "", "", 400},
			{"/login", "Content-Type: application/json", `{"account": "Ana"}`, 204},
			{"/login", "Content-Type: application/x-www-form-urlencoded", "account=ana", 429},
			{"/login", "Content-Type: application/json", `{`, 400},
			{"/heavy", "", "", 204},
			{"/heavy", "", "", 204},
			{"http://own.test/", "", "", 204},
			{"http://own.test/", "", "", 503},
		} {
			r := newPost(c.target, c.body)
			for line := range strings.Lines(c.headers) {
				name, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
				r.Header.Add(name, value)
			}
			var a answer
			if err := json.Unmarshal(serve(h, newCheck(describe(r, c.body, n))).Body.Bytes(), &a); err != nil {
				t.Fatal(err)
			}
			got, want := a.Response, serve(middleware, r)
			headers := map[string]string{}
			for name, values := range want.Header() {
				headers[name] = strings.Join(values, ", ")
			}
			if want.Code != c.status || cmp.Or(got.Status, 204) != want.Code || !maps.Equal(got.Headers, headers) ||
				got.Body+string(got.BodyBase64) != want.Body.String() {
				t.Errorf("%+v\ngot  %+v\nwant %d %v %q", c, got, want.Code, headers, want.Body)
			}
		}
	})
}

func TestARequestWithNoPeerHasNoAddress(t *testing.T) {
	expect(t, apiOf(parsed(t, ruleWith(`key: ip`))), get+`,"headers":{"x-forwarded-for":"192.0.2.1"}}}`, 400, `"response":`)
}

func TestSpellingsOfOneDescribedRequestShareABudget(t *testing.T) {
	h := apiOf(parsed(t, ruleWith(`key: [user, header.x-id, host]`)))
	for i, fields := range []string{
		`"url":"/","headers":{"x-id":"é","host":"a.test"}`,
		`"url":"/","headers":{"X-ID":["é"],"Host":"a.test"},"peer":null,"body":null,"body_size":null`,
		`"url":"http://a.test/","headers":{"x-id":"Ã©"}`, // its bytes, read as Latin-1
	} {
		expect(t, h, `{"attributes":{"user":42},"request":{"method":"GET",`+fields+`}}`, 200, fmt.Sprintf(`"used":%d,`, i+1))
	}
	expect(t, h, `{"attributes":{"user":43},"request":{"method":"GET","url":"http://a.test/","headers":{"x-id":"é"}}}`, 200, `"used":1,`)
}
