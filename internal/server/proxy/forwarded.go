package proxy

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/weir/weir/internal/ipaddr"
	"github.com/weir/weir/internal/policyaccess"
	"github.com/weir/weir/policy"
)

// setForwarded tells the upstream where in came from. What a trusted proxy
// says about that is passed on; what anyone else says is dropped.
func setForwarded(out http.Header, in *http.Request, pol *policy.Policy) {
	peer, _ := ipaddr.Parse(in.RemoteAddr)
	hops, host, proto := peer.String(), in.Host, "http"
	if in.TLS != nil {
		proto = "https"
	}
	if policyaccess.Of(pol).Trusts(peer) {
		if earlier := in.Header["X-Forwarded-For"]; len(earlier) > 0 {
			hops = strings.Join(earlier, ", ") + ", " + hops
		}
		host = cmp.Or(in.Header.Get("X-Forwarded-Host"), host)
		proto = cmp.Or(in.Header.Get("X-Forwarded-Proto"), proto)
		if forwarded := in.Header["Forwarded"]; forwarded != nil {
			out["Forwarded"] = forwarded // ReverseProxy has removed it
		}
	} else {
		for name := range out {
			if isForwardingClaim(name, policyaccess.Of(pol).ClientIPHeader()) {
				delete(out, name)
			}
		}
	}
	out["X-Forwarded-For"] = []string{hops}
	out["X-Forwarded-Host"] = []string{host}
	out["X-Forwarded-Proto"] = []string{proto}
}

// isForwardingClaim reports whether a header is one that services take as a
// proxy's word about the client.
func isForwardingClaim(name, clientIPHeader string) bool {
	if strings.Contains(name, "_") {
		// CGI, WSGI and Rack read X_Real_IP as X-Real-IP.
		name = http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
	}
	switch name {
	case "Forwarded", "X-Real-Ip", "X-Client-Ip", "Client-Ip", "True-Client-Ip", "Cf-Connecting-Ip", clientIPHeader:
		return true
	}
	return strings.HasPrefix(name, "X-Forwarded-")
}
