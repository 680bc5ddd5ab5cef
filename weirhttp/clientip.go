package weirhttp

import (
	"net/http"
	"net/netip"

	"github.com/weir/weir/internal/ipaddr"
)

// ClientIP returns the address that the limits take for r's client: the peer, or
// the one that trusted proxies name. A NAT64, Teredo or 6to4 address
// gives the public IPv4 address that it stands for. Outside the middleware
// it is the peer. It is the zero Addr if there is none, as on a Unix socket.
func ClientIP(r *http.Request) netip.Addr {
	node := r.RemoteAddr
	if c := contextOf(r.Context()); c != nil {
		node, _ = c.middleware.reading.FindClient(c.policy, r)
	}
	addr, _ := ipaddr.Parse(node)
	return ipaddr.Unwrap(addr)
}
