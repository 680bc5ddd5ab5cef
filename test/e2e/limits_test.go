package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/weir/weir/internal/testing/weirtest"
)

func TestRequestsPastALimitAreRefusedAndChargeNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, http1, http1, func(http.ResponseWriter, *http.Request) {}, "--grpc", "127.0.0.1:0", policyFlag(t, `rules:
  - {name: all, limit: 1/hour}
  - {name: keyed, key: header.x-key, on_missing: skip, limit: 9/hour}
  - {name: login, match: {path: /login}, key: body.user, limit: 9/hour}`))
	x := func(n int) string { return strings.Repeat("x", n) }
	post := func(path, kind, body string) string {
		return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n%s", path, kind, len(body), body)
	}
	const json, form = "application/json", "application/x-www-form-urlencoded"
	hugeHeader := "GET / HTTP/1.1\r\nHost: localhost\r\nX: " + x(72<<10) + "\r\n\r\n"
	for name, c := range map[string]struct {
		url, request string
		status       int
		cause        string
	}{
		"proxy header": {r.Proxy, hugeHeader, 431, "Header Fields Too Large"},
		"API header":   {r.API, hugeHeader, 431, "Header Fields Too Large"},
		"admin header": {r.Admin, hugeHeader, 431, "Header Fields Too Large"},
		"key":          {r.Proxy, "GET / HTTP/1.1\r\nHost: a\r\nX-Key: " + x(4097) + "\r\n\r\n", 400, "over 4096 bytes"},
		"body":         {r.Proxy, "POST /login HTTP/1.1\r\nHost: a\r\nContent-Length: 4194305\r\n\r\n", 413, "over 4194304 bytes"},
		"body field":   {r.Proxy, post("/login", json, `{"user":"`+x(64<<10)+`"}`), 400, "at most 64 KiB"},
		"form":         {r.Proxy, post("/login", form, "user=a"+strings.Repeat("&a=b", 10_001)), 400, "over 10,000 entries"},
		"check":        {r.API, post("/v1/check", json, "{}"+strings.Repeat(" ", 6<<20)), 413, "5657944 bytes"}, // with a body in base64
		"check depth":  {r.API, post("/v1/check", json, `{"attributes":{"a":`+strings.Repeat("[", 60_000)), 400, "must be a string"},
		"ticket":       {r.API, post("/v1/settle", json, `{"ticket":"`+x(64<<10)+`"}`), 413, "65536 bytes"},
		"admin":        {r.Admin, post("/v1/usage", json, `{"rule":"`+x(64<<10)+`"}`), 413, "65536 bytes"},
	} {
		conn := dial(t, c.url, "")
		go func() { _, _ = io.WriteString(conn, c.request) }() // the answer may come first
		got := readAnswer(t, conn)
		equal(t, name, got.StatusCode, c.status)
		cause, _ := io.ReadAll(got.Body) // a reset may follow it
		contains(t, string(cause), c.cause)
	}

	envoy, many := rateLimitClient(t, r.Server), map[string]string{}
	for i := range 257 {
		many[strconv.Itoa(i)] = "v"
	}
	refusal, err := envoy.ShouldRateLimit(t.Context(), rateLimitCall(many))
	check(t, err)
	equal(t, "descriptors", refusal.OverallCode.String(), "OVER_LIMIT")
	_, err = envoy.ShouldRateLimit(t.Context(), rateLimitCall(map[string]string{"a": x(16 << 20)}))
	equal(t, "message", status.Code(err), codes.ResourceExhausted)

	r.get("/").want(200)
}

func TestFilesPastALimitAreRefusedUnread(t *testing.T) {
	t.Parallel()
	for field, mebibytes := range map[string]int64{
		"clients: {by: bearer, file: %q}": 512,
		"geoip: %q":                       512,
		"jwt: {secret_file: %q}":          1,
	} {
		file := weirtest.File(t, "large", "")
		check(t, os.Truncate(file, mebibytes<<20+1))
		got := weirtest.Run(t, "check", weirtest.File(t, "policy.yaml", "rules: []\n"+fmt.Sprintf(field, file)))
		contains(t, got.Stderr, fmt.Sprintf("over %d MiB", mebibytes))
	}
}
