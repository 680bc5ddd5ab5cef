package proxy

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/weir/weir/policy"
)

// An Upstream is the address of a service. The zero Upstream is "not set".
type Upstream struct {
	scheme   string // http, https or h2c
	host     string
	basePath string // escaped, with no final slash
}

// ParseUpstream reads an http://, https:// or h2c:// URL. Its path, if it has
// one, is put before the path of every request.
func ParseUpstream(text string) (Upstream, error) {
	u, err := policy.ParseUpstreamURL(text)
	if err != nil {
		return Upstream{}, err
	}
	return upstreamAt(u), nil
}

// UnmarshalText is ParseUpstream, except that empty text is the zero Upstream.
func (u *Upstream) UnmarshalText(text []byte) (err error) {
	*u = Upstream{}
	if len(text) > 0 {
		*u, err = ParseUpstream(string(text))
	}
	return err
}

// IsZero reports whether u is not set.
func (u Upstream) IsZero() bool { return u == Upstream{} }

func (u Upstream) String() string { return u.scheme + "://" + u.host + u.basePath }

// name is u's host in lower case, with its port unless that is the default.
func (u Upstream) name() string {
	port := ":80"
	if u.scheme == "https" {
		port = ":443"
	}
	return strings.ToLower(strings.TrimSuffix(u.host, port))
}

// aim points out at u, with the path and query that the client sent in in.
func (u Upstream) aim(out, in *url.URL) {
	*out = url.URL{Scheme: u.scheme, Host: u.host, RawQuery: in.RawQuery, ForceQuery: in.ForceQuery}
	if u.scheme == "h2c" {
		out.Scheme = "http"
	}
	sent := in.RawPath
	if sent == "" {
		sent = in.EscapedPath()
	}
	path := u.basePath + sent
	if !strings.HasPrefix(path, "//") && !strings.ContainsAny(path, `#\ `) {
		out.Opaque = path // goes out byte for byte
		return
	}
	// An opaque "//a" would go out as the host a. The other three bytes are
	// not legal in a path, and some servers take them for its end or a slash,
	// so they would see another path than the policy did.
	out.RawPath = escapeIllegal(path)
	out.Path, _ = url.PathUnescape(out.RawPath) // both parts have been parsed before
}

// escapeIllegal percent-encodes the bytes that a URL's path cannot hold, and
// leaves existing escapes as they are.
func escapeIllegal(path string) string {
	var b strings.Builder
	for _, c := range []byte(path) {
		if c <= ' ' || c > '~' || strings.IndexByte("\"#<>\\^`{|}", c) >= 0 {
			fmt.Fprintf(&b, "%%%02X", c)
		} else {
			b.WriteByte(c)
		}
	}
	return b.String()
}

const (
	maxIdleConns = 1024 // to a host; net/http's default of 2 redials for most requests under load
	idleTimeout  = 90 * time.Second
)

var dialer = net.Dialer{Timeout: 10 * time.Second}

// transport reaches an upstream over HTTP/2 if it can. A WebSocket always
// takes HTTP/1.1, as HTTP/2 has no Upgrade.
type transport struct{ requests, webSockets *http.Transport }

func newTransport(c Config, h2c bool) transport {
	var http1, best http.Protocols
	http1.SetHTTP1(true)
	if h2c {
		best.SetUnencryptedHTTP2(true)
	} else {
		best.SetHTTP1(true)
		best.SetHTTP2(true)
	}
	speaking := func(protocols *http.Protocols) *http.Transport {
		return &http.Transport{
			Protocols:             protocols,
			DialContext:           dialer.DialContext,
			TLSClientConfig:       &tls.Config{RootCAs: c.UpstreamCAs, ClientSessionCache: tls.NewLRUClientSessionCache(0)},
			TLSHandshakeTimeout:   10 * time.Second,
			ResponseHeaderTimeout: c.UpstreamTimeout,
			ExpectContinueTimeout: time.Second,
			MaxIdleConnsPerHost:   maxIdleConns,
			IdleConnTimeout:       idleTimeout,
			DisableCompression:    true,                                                // the encoding is between client and upstream
			HTTP2:                 &http.HTTP2Config{SendPingTimeout: 6 * time.Minute}, // gRPC servers drop a peer that pings within 5
		}
	}
	return transport{speaking(&best), speaking(&http1)}
}

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Header["Upgrade"] != nil {
		return t.webSockets.RoundTrip(r)
	}
	return t.requests.RoundTrip(r)
}
