package weirhttp

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
)

const headerForwardedFor = "X-Forwarded-For"

func clientVia(t *testing.T, trusted, header string, r *http.Request) (client netip.Addr) {
	t.Helper()
	limit := PerIP("unlimited", WithTrustedProxies(trusted), WithClientIPHeader(header),
		WithKey(func(r *http.Request) string { client = ClientIP(r); return "k" }))
	limit(http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), r)
	return client
}

func clientOf(t *testing.T, peer, header string, lines ...string) netip.Addr {
	t.Helper()
	return clientVia(t, "private", header, &http.Request{RemoteAddr: peer, Header: http.Header{header: lines}})
}

func TestClientAddress(t *testing.T) {
	const proxy, xff, fwd = "10.0.0.1:5000", headerForwardedFor, "Forwarded"
	for _, c := range []struct{ name, peer, header, lines, want string }{
		{"untrusted peer", "198.51.100.1:1", xff, "203.0.113.9", "198.51.100.1"},
		{"peer without port", "198.51.100.1", xff, "", "198.51.100.1"},
		{"zoned peer", "[fe80::1%eth0]:1", xff, "", "fe80::1"},
		{"mapped proxy", "[::ffff:10.0.0.1]:1", xff, "203.0.113.9", "203.0.113.9"},
		{"rightmost", proxy, xff, "1.1.1.1, 203.0.113.9", "203.0.113.9"},
		{"past proxies", proxy, xff, "1.1.1.1,203.0.113.9,\t10.0.0.7 ", "203.0.113.9"},
		{"several lines", proxy, xff, "1.1.1.1\n203.0.113.9, 10.0.0.8\n10.0.0.7", "203.0.113.9"},
		{"all trusted", proxy, xff, "10.0.0.9, 10.0.0.7", "10.0.0.9"},
		{"port", proxy, xff, "203.0.113.9:40001", "203.0.113.9"},
		{"v6 port", proxy, xff, "[2001:db8::1]:443", "2001:db8::1"},
		{"v6 brackets", proxy, xff, "[2001:db8::1]", "2001:db8::1"},
		{"v6 bare", proxy, xff, "2001:DB8::1", "2001:db8::1"},
		{"mapped hop", proxy, xff, "::ffff:203.0.113.9", "203.0.113.9"},
		{"unreadable hop", proxy, xff, "1.1.1.1, unknown, 10.0.0.7", "10.0.0.7"},
		{"empty hop", proxy, xff, "1.1.1.1,", "10.0.0.1"},
		{"bad port", proxy, xff, "1.1.1.1:x", "10.0.0.1"},
		{"single-value header", proxy, "X-Real-Ip", "203.0.113.9", "203.0.113.9"},
		{"forwarded", proxy, fwd, "for=1.1.1.1, proto=https;For=203.0.113.9;by=10.0.0.1", "203.0.113.9"},
		{"forwarded v6", proxy, fwd, `for="[2001:db8::1]:80", for=10.0.0.7`, "2001:db8::1"},
		{"forwarded hidden port", proxy, fwd, `for="203.0.113.9:_abc"`, "203.0.113.9"},
		{"forwarded unknown", proxy, fwd, "for=1.1.1.1, for=unknown", "10.0.0.1"},
		{"forwarded hidden", proxy, fwd, "for=1.1.1.1, for=_abc", "10.0.0.1"},
		{"forwarded without for", proxy, fwd, "for=1.1.1.1, proto=https", "10.0.0.1"},
		{"forwarded twice", proxy, fwd, "for=1.1.1.1;for=2.2.2.2", "10.0.0.1"},
		{"forwarded open quote", proxy, fwd, `for="1.1.1.1, for=203.0.113.9`, "203.0.113.9"},
		{"forwarded quoted text", proxy, fwd, `for=203.0.113.9;host="a\",for=1.1.1.1;b=\\"`, "203.0.113.9"},
	} {
		if got := clientOf(t, c.peer, c.header, strings.Split(c.lines, "\n")...); got.String() != c.want {
			t.Errorf("%s: client is %v, want %s", c.name, got, c.want)
		}
	}
}

func TestOnlyTheConfiguredHeaderIsRead(t *testing.T) {
	r := &http.Request{RemoteAddr: "10.0.0.1:1", Header: http.Header{headerForwardedFor: {"1.1.1.1"}}}
	if got := clientVia(t, "private", "forwarded", r); got.String() != "10.0.0.1" {
		t.Errorf("client is %v, want the peer", got)
	}
}

func TestUnixPeerIsTrustedWithLoopback(t *testing.T) {
	r := &http.Request{RemoteAddr: "@", Header: http.Header{headerForwardedFor: {"203.0.113.9"}}}
	r = r.WithContext(context.WithValue(t.Context(), http.LocalAddrContextKey, &net.UnixAddr{Net: "unix"}))
	if got := clientVia(t, "loopback", headerForwardedFor, r); got.String() != "203.0.113.9" {
		t.Errorf("loopback trusted: client is %v", got)
	}
	if got := clientVia(t, "10.0.0.0/8", headerForwardedFor, r); got.IsValid() {
		t.Errorf("loopback not trusted: client is %v, want none", got)
	}
}

// Whatever a client sends, the hop that a trusted proxy adds decides.
func FuzzClientAddress(f *testing.F) {
	for _, s := range []string{"", "1.1.1.1", `for="[::1]:80";x="\`, `",for=1.1.1.1;y="`, "[", "::ffff:1.1.1.1%z"} {
		f.Add(s, s)
	}
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	f.Fuzz(func(t *testing.T, sent, host string) {
		for header, hop := range map[string]string{
			headerForwardedFor: "203.0.113.9",
			"Forwarded":        `for=203.0.113.9;host="` + quote.Replace(host) + `"`,
		} {
			for _, lines := range [][]string{{sent + ", " + hop}, {sent, hop}} {
				if got := clientOf(t, "10.0.0.1:1", header, lines...); got.String() != "203.0.113.9" {
					t.Errorf("%s %q: client is %v", header, lines, got)
				}
			}
			if got := clientOf(t, "198.51.100.1:1", header, sent); got.String() != "198.51.100.1" {
				t.Errorf("%s %q from an untrusted peer: client is %v", header, sent, got)
			}
			if got := clientOf(t, "10.0.0.1:1", header, sent); !got.IsValid() || got.Is4In6() || got.Zone() != "" {
				t.Errorf("%s %q: client is %v", header, sent, got)
			}
		}
	})
}
