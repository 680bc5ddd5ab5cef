package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testing/proctest"
)

// pythonUpload posts 5 MB in several ways with http.client, which reads nothing until it has sent all.
const pythonUpload = `
import http.client, ssl, sys, urllib.parse
url, body = urllib.parse.urlsplit(sys.argv[1]), b"x" * 5_000_000
for sent, headers in (body, {}), (body, {"Connection": "close"}), (iter([body]), {}), (body, {"Expect": "100-continue"}):
    if url.scheme == "https":
        c = http.client.HTTPSConnection(url.netloc, context=ssl._create_unverified_context())
    else:
        c = http.client.HTTPConnection(url.netloc)
    c.request("POST", url.path, sent, headers | {"X-Padding": "x" * int(url.query or 1)})
    answer = c.getresponse()
    answer.read()
    print(answer.status, end=" ")
`

func TestARefusedUploadGetsItsStatus(t *testing.T) {
	forEach(t, []protocol{http1, http1TLS}, func(t *testing.T, front protocol) {
		tooLarge := func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusRequestEntityTooLarge) }
		r := newRig(t, front, http1, tooLarge, policyFlag(t, `rules:
  - {name: spent, match: {path: /spent}, limit: 1/hour}
  - {name: shut, match: {path: /shut}, limit: blocked}
  - {name: login, match: {path: /login}, key: body.user, limit: 9/hour}`))
		r.get("/spent")
		cases := map[string]int{r.Proxy + "/spent": 429, r.Proxy + "/early": 413}
		if !front.tls {
			egress := newRig(t, front, http1, tooLarge, "--egress", "--limit=1/hour")
			egress.get("/")
			cases[egress.Proxy+"/"] = 429
			cases[r.Proxy+"/shut"], cases[r.Proxy+"/login"], cases[r.Proxy+"/?80000"] = 403, 413, 431
			cases[r.API+"/v1/renew"] = 413
		}
		clients := map[string]*proctest.Process{}
		for url := range cases {
			clients[url] = proctest.Start(t, exec.CommandContext(t.Context(), "python3", "-c", pythonUpload, url))
		}
		for url, client := range clients {
			client.Wait()
			equal(t, url, client.Stdout()+client.Log(), strings.Repeat(fmt.Sprint(cases[url], " "), 4))
		}
	})
}

func TestAnUpstreamsEarlyAnswerArrives(t *testing.T) {
	const explanation = "that is too large"
	answerAndClose := func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil { // HTTP/2, which resets the stream
			w.WriteHeader(http.StatusRequestEntityTooLarge)
			_, _ = io.WriteString(w, explanation)
			return
		}
		_, _ = io.CopyN(io.Discard, conn, 100_000) // so that the proxy is busy writing
		fmt.Fprintf(conn, "HTTP/1.1 413 Too Large\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", len(explanation), explanation)
		if secure, ok := conn.(*tls.Conn); ok {
			conn = secure.NetConn()
		}
		_ = conn.Close()
	}
	request := "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2000000\r\n\r\n" + strings.Repeat("x", 2_000_000)
	forEachDoor(t, protocols, func(t *testing.T, back protocol, door string) {
		r := newRig(t, http1, back, answerAndClose, "--limit=1000/s", door)
		for range 30 {
			conn := dial(t, r.Proxy, request)
			equal(t, "body", readAnswer(t, conn).want(413).text(), explanation)
			check(t, conn.Close())
		}
	})
}

// forEachDoor is forEach with a flag that chooses the reverse proxy, and with one for the egress proxy.
func forEachDoor(t *testing.T, ps []protocol, test func(t *testing.T, p protocol, door string)) {
	forEach(t, ps, func(t *testing.T, p protocol) {
		for _, door := range []string{"--egress=false", "--egress=true"} {
			t.Run(door, func(t *testing.T) {
				t.Parallel()
				test(t, p, door)
			})
		}
	})
}
