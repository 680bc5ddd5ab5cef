package weirhttp_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/weirhttp"
)

func TestHeldUploadOfAnyFramingThatHangsUpIsRefunded(t *testing.T) {
	large := strings.Repeat("x", 4<<20)
	for name, rest := range map[string]string{
		"large":            fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(large), large),
		"large, cut short": fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(large), large[:100<<10]),
		"huge, cut short":  "Content-Length: 1000000000\r\n\r\n" + large,
		"with a trailer":   "Trailer: Sum\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nbody\r\n0\r\nSum: 1\r\n\r\n",
		"chunked":          "Transfer-Encoding: chunked\r\n\r\n4\r\nbody\r\n0\r\n\r\n",
		"chunked, open":    "Transfer-Encoding: chunked\r\n\r\n4\r\nbody\r\n",
		"expecting":        "Expect: 100-continue\r\nContent-Length: 4\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			limit, ended := weirhttp.PerIP("1/hour queue 1")(app), make(chan struct{})
			expect(t, limit, from("127.0.0.1:1"), 200)
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				defer close(ended)
				limit.ServeHTTP(w, r)
			}))
			server.Config.BaseContext = func(net.Listener) context.Context { return t.Context() }
			server.Start()
			t.Cleanup(server.Close)
			conn, err := net.Dial("tcp", server.Listener.Addr().String())
			if err != nil {
				t.Fatal(err)
			}
			_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
			_, _ = io.WriteString(conn, "POST / HTTP/1.1\r\nHost: a\r\n"+rest)
			_ = conn.Close()
			select {
			case <-ended:
			case <-time.After(20 * time.Second):
				t.Fatal("the request is still held")
			}
			// Had the upload kept its place, the queue would be full and this would get 429.
			later, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			defer cancel()
			expect(t, limit, from("127.0.0.1:1").WithContext(later), 503)
		})
	}
}

func TestHeldStreamIsHandedOverAsItArrives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent := strings.Repeat("0123456", 1<<20)
		body, client := io.Pipe()
		answered := make(chan struct{})
		limit := weirhttp.PerIP("1/s queue 1")(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				return
			}
			first := make([]byte, 5)
			_, _ = io.ReadFull(r.Body, first)
			close(answered)
			if rest, err := io.ReadAll(r.Body); string(first)+string(rest) != sent || err != nil {
				t.Errorf("got %d bytes of %d, or other ones: %v", len(first)+len(rest), len(sent), err)
			}
		}))
		go func() {
			_, _ = io.WriteString(client, sent[:5])
			<-answered
			_, _ = io.WriteString(client, sent[5:])
			_ = client.Close()
		}()
		expect(t, limit, httptest.NewRequest(http.MethodGet, "/", nil), 200)
		expect(t, limit, httptest.NewRequest(http.MethodPost, "/", body), 200)
		// One that is past what is read ahead arrives whole too.
		answered = make(chan struct{})
		expect(t, limit, httptest.NewRequest(http.MethodPost, "/", io.MultiReader(strings.NewReader(sent))), 200)
	})
}
