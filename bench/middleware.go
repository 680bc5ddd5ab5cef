package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/go-chi/httprate"

	"github.com/weir/weir/internal/header"
	"github.com/weir/weir/weirhttp"
)

func init() { groups["middleware"] = benchMiddleware }

func benchMiddleware(h *harness) error {
	t := &table{
		title: "HTTP middleware",
		note: "Time added to a bare handler, keyed on the address, over 10k clients on 1 CPU. Both send X-RateLimit-*. " +
			"By default Weir also sends the IETF fields, and a JSON body when it refuses. The floor sets five constant headers and a context value, and limits nothing.",
		columns: []string{"algorithm", "case", "Weir ns", "allocations", "httprate ns", "its allocations", "ratio", "target", "result"},
	}
	variants := []struct {
		name, algorithm string
		headers         weirhttp.Headers
		target          float64
	}{
		{"token bucket", "", weirhttp.XHeaders | weirhttp.IETFHeaders, 1.2},
		{"sliding counter", " sliding-window", weirhttp.XHeaders | weirhttp.IETFHeaders, 1.2},
		{"token bucket, X-RateLimit-* only", "", weirhttp.XHeaders, 2},
		{"sliding counter, X-RateLimit-* only", " sliding-window", weirhttp.XHeaders, 2},
	}
	for _, c := range []struct {
		label         string
		count, status int
		standings     int
	}{
		{"admitted", 1_000_000, http.StatusOK, 1},
		{"admitted, each answer unlike the last", 1_000_000, http.StatusOK, 7},
		{"refused", 1, http.StatusTooManyRequests, 1},
	} {
		if !h.wants(c.label) {
			continue
		}
		app := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) })
		contestants := []contestant{
			serving("bare handler", app, http.StatusOK, false, 1),
			serving("httprate", httprate.LimitBy(c.count, 24*time.Hour, peerAddress)(app), c.status, true, c.standings),
			serving("floor", constantHeaders(app), http.StatusOK, true, 1),
		}
		for _, v := range variants {
			limit := weirhttp.PerIP(fmt.Sprintf("%d/24h%s", c.count, v.algorithm), weirhttp.WithHeaders(v.headers))
			contestants = append(contestants, serving(v.name, limit(app), c.status, true, c.standings))
		}
		times, err := h.race(load{1, 1}, contestants...)
		if err != nil {
			return err
		}
		added := func(i int) timing {
			return timing{ns: times[i].ns - times[0].ns, allocs: times[i].allocs - times[0].allocs}
		}
		for i, v := range variants {
			peer, own := added(1), added(3+i)
			t.add(v.name, c.label, own.nsCell(), own.allocsCell(), peer.nsCell(), peer.allocsCell(),
				ratioCell(peer.ns/own.ns), fmt.Sprintf("at least %vx", v.target), metCell(peer.ns >= v.target*own.ns))
		}
		if peer, floor := added(1), added(2); c.label == "admitted" {
			t.add("none: the floor", c.label, floor.nsCell(), floor.allocsCell(), peer.nsCell(), peer.allocsCell(), ratioCell(peer.ns/floor.ns), "", "")
		}
	}
	h.print(t)
	return nil
}

// constantHeaders does what Weir's middleware has to do besides deciding and formatting.
func constantHeaders(next http.Handler) http.Handler {
	type key struct{}
	values := header.Fields{"1", "1", "1", "1", "1"}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		for i, name := range &header.FieldNames {
			h[name] = values[i : i+1 : i+1]
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), key{}, &values)))
	})
}

// serving has clients take turns at app, after untimed requests that leave them in so many different standings.
func serving(name string, app http.Handler, status int, limited bool, standings int) contestant {
	clients := make([]string, 10_000)
	r, w := httptest.NewRequest(http.MethodGet, "/", nil), &discardWriter{header: http.Header{}}
	serve := func(client string) {
		clear(w.header)
		w.status, r.RemoteAddr = 0, client
		app.ServeHTTP(w, r)
	}
	for i := range clients {
		clients[i] = fmt.Sprintf("198.18.%d.%d:40000", i/256, i%256)
		for range 1 + 10*(i%standings) {
			serve(clients[i])
		}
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
