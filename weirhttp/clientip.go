package weirhttp

import (
	"net"
	"net/http"
	"net/netip"

	"github.com/weir/weir/internal/header"
	"github.com/weir/weir/policy"
)

// ClientIP returns the address that the limits take for r's client: the peer, or
// the one that trusted proxies name. Outside the middleware it is the peer. It is
// the zero Addr if there is none, as on a Unix socket.
func ClientIP(r *http.Request) netip.Addr {
	node := r.RemoteAddr
	if c := contextOf(r.Context()); c != nil {
		node = clientNode(c.gate.policy, r)
	}
	addr, _ := policy.ParseAddr(node)
	return addr
}

// clientNode returns the peer of r or, if that is a trusted proxy, the rightmost
// hop that is not, with any port it has.
func clientNode(pol *policy.Policy, r *http.Request) string {
	client := r.RemoteAddr
	if client == "@" { // an unnamed Unix socket
		client = ""
	}
	lines := r.Header[pol.ClientIPHeader()]
	if len(lines) == 0 || !trustsPeer(pol, r) {
		return client
	}
	return header.ClientBehind(pol, client, lines)
}

// trustsPeer treats a peer on a Unix socket as one on loopback: both are on this machine.
func trustsPeer(pol *policy.Policy, r *http.Request) bool {
	if peer, ok := policy.ParseAddr(r.RemoteAddr); ok {
		return pol.Trusts(peer)
	}
	_, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return unix && pol.Trusts(netip.AddrFrom4([4]byte{127, 0, 0, 1}))
}
