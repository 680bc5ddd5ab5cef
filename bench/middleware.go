package main

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/go-chi/httprate"

	"github.com/weir/weir/weirhttp"
)

func init() { groups["middleware"] = benchMiddleware }

func benchMiddleware(h *harness) error {
	t := &table{
		title: "HTTP middleware",
		note: "Time added to a bare handler, keyed on the address, over 10k clients on 1 CPU. Both send X-RateLimit-*. " +
			"Weir also sends the IETF fields, and a JSON body when it refuses.",
		columns: []string{"algorithm", "case", "Weir ns", "allocations", "httprate ns", "its allocations", "ratio", "target", "result"},
	}
	algorithms := []string{"token bucket", "sliding counter"}
	for _, c := range []struct {
		label         string
		count, status int
	}{{"admitted", 1_000_000, http.StatusOK}, {"refused", 1, http.StatusTooManyRequests}} {
		if !h.wants(c.label) {
			continue
		}
		app := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) })
		limit := fmt.Sprintf("%d/24h", c.count)
		times, err := h.race(load{1, 1},
			serving("bare handler", app, http.StatusOK, false),
			serving("httprate", httprate.LimitBy(c.count, 24*time.Hour, peerAddress)(app), c.status, true),
			serving(algorithms[0], weirhttp.PerIP(limit)(app), c.status, true),
			serving(algorithms[1], weirhttp.PerIP(limit+" sliding-window")(app), c.status, true))
		if err != nil {
			return err
		}
		added := func(i int) timing {
			return timing{ns: times[i].ns - times[0].ns, allocs: times[i].allocs - times[0].allocs}
		}
		for i, name := range algorithms {
			peer, own := added(1), added(2+i)
			t.add(name, c.label, own.nsCell(), own.allocsCell(), peer.nsCell(), peer.allocsCell(),
				ratioCell(peer.ns/own.ns), "2x as fast", metCell(peer.ns >= 2*own.ns))
		}
	}
	h.print(t)
	return nil
}

// serving has clients take turns at app, after an untimed first request from each.
func serving(name string, app http.Handler, status int, limited bool) contestant {
	clients := make([]string, 10_000)
	r, w := httptest.NewRequest(http.MethodGet, "/", nil), &discardWriter{header: http.Header{}}
	serve := func(client string) {
		clear(w.header)
		w.status, r.RemoteAddr = 0, client
		app.ServeHTTP(w, r)
	}
	for i := range clients {
		clients[i] = fmt.Sprintf("198.18.%d.%d:40000", i/256, i%256)
		serve(clients[i])
	}
	next := 0
	return contestant{name, func(_, n int) error {
		for range n {
			next = (next + 7919) % len(clients) // a prime stride reaches every client
			serve(clients[next])
			if w.status != status || (w.header["X-Ratelimit-Remaining"] != nil) != limited {
				return fmt.Errorf("got status %d and headers %v, want status %d", w.status, w.header, status)
			}
		}
		return nil
	}}
}

// A discardWriter keeps only the status and the header.
type discardWriter struct {
	header http.Header
	status int
}

func (w *discardWriter) Header() http.Header         { return w.header }
func (w *discardWriter) WriteHeader(status int)      { w.status = status }
func (w *discardWriter) Write(p []byte) (int, error) { return len(p), nil }

// peerAddress keys httprate as Weir keys by default: no port, and IPv6 by its /64.
func peerAddress(r *http.Request) (string, error) {
	host, _, err := net.SplitHostPort(r.RemoteAddr)
	return httprate.CanonicalizeIP(host), err
}
