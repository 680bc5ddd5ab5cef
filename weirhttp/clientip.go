package weirhttp

import (
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/weir/weir/policy"
)

const headerForwarded = "Forwarded"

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
//
// Everything left of that hop is the client's to write, so the header is read from
// the right, and a hop that cannot be read ends the walk at the proxy that wrote it.
func clientNode(pol *policy.Policy, r *http.Request) string {
	client := r.RemoteAddr
	if client == "@" { // an unnamed Unix socket
		client = ""
	}
	lines := r.Header[pol.ClientIPHeader()]
	if len(lines) == 0 || !trustsPeer(pol, r) {
		return client
	}
	lastHop := lastListedHop
	if pol.ClientIPHeader() == headerForwarded {
		lastHop = lastForwardedHop
	}
	for i := len(lines) - 1; i >= 0; i-- {
		for rest, more := lines[i], true; more; {
			var hop string
			rest, hop, more = lastHop(rest)
			addr, ok := policy.ParseAddr(hop)
			if !ok {
				return client
			}
			if client = hop; !pol.Trusts(addr) {
				return client
			}
		}
	}
	return client
}

// trustsPeer treats a peer on a Unix socket as one on loopback: both are on this machine.
func trustsPeer(pol *policy.Policy, r *http.Request) bool {
	if peer, ok := policy.ParseAddr(r.RemoteAddr); ok {
		return pol.Trusts(peer)
	}
	_, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return unix && pol.Trusts(netip.AddrFrom4([4]byte{127, 0, 0, 1}))
}

// lastListedHop cuts the last entry off a comma-separated list.
func lastListedHop(list string) (rest, node string, more bool) {
	i := strings.LastIndexByte(list, ',')
	return list[:max(i, 0)], trimSpace(list[i+1:]), i >= 0
}

// lastForwardedHop cuts the last element off an RFC 7239 list and returns its
// "for" value, or "" if it has none or several.
func lastForwardedHop(list string) (rest, node string, more bool) {
	found := false
	for {
		i, ok := lastSeparator(list)
		if !ok {
			return "", "", false
		}
		name, value, _ := strings.Cut(trimSpace(list[i+1:]), "=")
		if strings.EqualFold(name, "for") {
			if found {
				return "", "", false
			}
			node, _, _ = strings.Cut(unquote(value), ":_") // a port may be a made-up _name
			found = true
		}
		if i < 0 || list[i] == ',' {
			return list[:max(i, 0)], node, i >= 0
		}
		list = list[:i]
	}
}

// lastSeparator finds the last comma or semicolon outside quotes, or -1. It reads
// backwards, so a quote that the client left open cannot swallow a proxy's element.
func lastSeparator(s string) (i int, ok bool) {
	quoted := false
	for i = len(s) - 1; i >= 0; i-- {
		switch c := s[i]; {
		case c == '"' && (!quoted || i == 0 || s[i-1] != '\\'):
			quoted = !quoted
		case !quoted && (c == ',' || c == ';'):
			return i, true
		}
	}
	return -1, !quoted
}

func trimSpace(s string) string { return strings.Trim(s, " \t") }

func unquote(s string) string {
	if len(s) >= 2 && s[0] == '"' && s[len(s)-1] == '"' {
		return s[1 : len(s)-1]
	}
	return s
}
