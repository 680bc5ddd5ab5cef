package weirhttp_test

import (
	"bufio"
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/weirhttp"
)

func TestDelayedClientsThatLeaveAreRefunded(t *testing.T) {
	eachLimit(t, []string{"1/s", "1/s queue 100"}, func(t *testing.T, limit string) {
		var opts []weirhttp.LimitOption
		if limit == "1/s" {
			opts = append(opts, weirhttp.WithMaxDelay(100*time.Second))
		}
		h, start := weirhttp.PerIP(limit, opts...)(app), time.Now()
		expect(t, h, get(), 200)
		var leave [100]func()
		for i := range leave {
			ctx, cancel := context.WithCancel(t.Context())
			status := make(chan int)
			go func() { status <- serve(h, get().WithContext(ctx)).Code }()
			synctest.Wait()
			leave[i] = func() {
				cancel()
				if got := <-status; got != 503 {
					t.Errorf("waiter %d got %d, want 503", i, got)
				}
			}
		}
		expect(t, h, get(), 429)
		time.Sleep(time.Second / 2)
		for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(len(leave)) {
			leave[i]()
		}
		time.Sleep(time.Second / 2)
		for _, want := range []time.Duration{time.Second, 2 * time.Second} {
			expect(t, h, get(), 200)
			if got := time.Since(start); got != want {
				t.Errorf("served at %v, want %v", got, want)
			}
		}
	})
}

func TestSlotOutlastsItsLeaseAndIsFreedOnPanic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit := weirhttp.PerIP("1 concurrent")
		defer func() {
			if got := recover(); got != "broken" {
				t.Errorf("recovered %v", got)
			}
			expect(t, limit(app), get(), 200, `RateLimit-Policy: "per-ip";q=1;qu="concurrent-requests"`)
		}()
		serve(limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			time.Sleep(5 * time.Minute)
			expect(t, limit(app), get(), 429)
			panic("broken")
		})), get())
	})
}

func TestStreamsHoldTheirSlotUntilTheClientLeaves(t *testing.T) {
	for status, stream := range map[int]http.HandlerFunc{
		200: func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, "event\n")
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		},
		101: func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Connection", "Upgrade")
			w.Header().Set("Upgrade", "websocket")
			w.WriteHeader(http.StatusSwitchingProtocols)
			conn, _, err := w.(http.Hijacker).Hijack()
			if err != nil {
				t.Error(err)
				return
			}
			_, _ = io.WriteString(conn, "event\n")
			_, _ = io.Copy(io.Discard, conn)
			_ = conn.Close()
		},
	} {
		limit, ended := weirhttp.PerIP("1 concurrent"), make(chan struct{})
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer close(ended)
			limit(stream).ServeHTTP(w, r)
		}))
		t.Cleanup(server.Close)
		resp, err := server.Client().Get(server.URL)
		if err != nil {
			t.Fatal(err)
		}
		line, err := bufio.NewReader(resp.Body).ReadString('\n')
		if resp.StatusCode != status || line != "event\n" || resp.Header.Get("X-RateLimit-Remaining") != "0" {
			t.Errorf("got %d %v %q (%v), want %d", resp.StatusCode, resp.Header, line, err, status)
		}
		expect(t, limit(app), from("127.0.0.1:1"), 429)
		_ = resp.Body.Close()
		<-ended
		expect(t, limit(app), from("127.0.0.1:1"), 200)
	}
}

func TestHeldRequestKeepsItsBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := weirhttp.PerIP("1/s queue 1")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(w, r.Body)
		}))
		for _, size := range []int{1, 100, 64 << 10, 65 << 10} {
			sent := strings.Repeat("x", size)
			if got := expect(t, h, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(sent)), 200); got != sent {
				t.Errorf("the handler read %d bytes of %d", len(got), size)
			}
		}
	})
}

func TestHeldUploadThatHangsUpIsRefunded(t *testing.T) {
	limit, ended := weirhttp.PerIP("1/hour queue 1")(app), make(chan struct{})
	expect(t, limit, from("127.0.0.1:1"), 200)
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer close(ended)
		hangUp()
		limit.ServeHTTP(w, r)
	}))
	defer server.Close()
	upload, _ := http.NewRequestWithContext(ctx, http.MethodPost, server.URL, strings.NewReader("body"))
	if resp, err := server.Client().Do(upload); err == nil {
		_ = resp.Body.Close()
	}
	<-ended
	// Had the upload kept its place, the queue would be full and this would get 429.
	later, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	expect(t, limit, from("127.0.0.1:1").WithContext(later), 503)
}

func TestNestedLimitsShowTheOneThatRefused(t *testing.T) {
	h := weirhttp.PerIP("2/day")(weirhttp.PerIP("1/hour")(app))
	expect(t, h, get(), 200, "X-RateLimit-Limit: 1")
	expect(t, h, get(), 429, "X-RateLimit-Limit: 1", "Retry-After: 3600")
}
