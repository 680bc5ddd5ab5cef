package httpdoor

import (
	"net"
	"net/http"
	"strings"

	"github.com/weir/weir/internal/header"
	"github.com/weir/weir/internal/ipaddr"
	"github.com/weir/weir/internal/policyaccess"
	"github.com/weir/weir/policy"
)

// clientAddress returns the attribute ip, and reports a proxy that is taken for the client.
func (c *Config) clientAddress(pol *policy.Policy, r *http.Request) string {
	client, failure := c.FindClient(pol, r)
	if failure != 0 {
		policyaccess.Of(pol).ReportProxy(failure, client, c.Door.Logger)
	}
	if client == header.UnixPeer {
		return ""
	}
	return client
}

// FindClient returns the client of a request, perhaps with a port. If that seems to be a proxy, the failure says why.
func (c *Config) FindClient(pol *policy.Policy, r *http.Request) (string, policy.IdentityFailure) {
	chosen := policyaccess.Of(pol).ClientIPHeader()
	if lines := r.Header[chosen]; len(lines) > 0 {
		return header.ClientBehind(pol, peerOf(r), lines)
	}
	if c.ForwardAuth { // the gateway, not the peer, may have set the other headers
		return r.RemoteAddr, 0
	}
	for _, name := range &header.ForwardingHeaders {
		if name != chosen && len(r.Header[name]) > 0 {
			peer := peerOf(r)
			return peer, header.WrongHeader(pol, peer)
		}
	}
	return r.RemoteAddr, 0
}

func peerOf(r *http.Request) string {
	if strings.Contains(r.RemoteAddr, ":") {
		return r.RemoteAddr
	}
	_, isIP := ipaddr.Parse(r.RemoteAddr) // forward auth's peer has no port
	if _, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr); unix && !isIP {
		return header.UnixPeer
	}
	return r.RemoteAddr
}
