package header

import (
	"strings"

	"github.com/weir/weir/policy"
)

// ClientBehind returns the rightmost hop that pol does not trust, with any port it has.
// lines are the values of pol's ClientIPHeader, as the trusted peer proxy sent them.
//
// Everything left of that hop is the client's to write, so the header is read from
// the right, and a hop that cannot be read ends the walk at the proxy that wrote it.
func ClientBehind(pol *policy.Policy, proxy string, lines []string) string {
	client := proxy
	lastHop := lastListedHop
	if pol.ClientIPHeader() == "Forwarded" {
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

// lastListedHop cuts the last entry off a comma-separated list.
func lastListedHop(list string) (rest, node string, more bool) {
	i := strings.LastIndexByte(list, ',')
	return list[:max(i, 0)], TrimSpace(list[i+1:]), i >= 0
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
		name, value, _ := strings.Cut(TrimSpace(list[i+1:]), "=")
		if strings.EqualFold(name, "for") {
			if found {
				return "", "", false
			}
			node, _, _ = strings.Cut(Unquote(value), ":_") // a port may be a made-up _name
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

// TrimSpace drops the spaces and tabs around a value.
func TrimSpace(s string) string { return strings.Trim(s, " \t") }

// Unquote drops the double quotes around a value, if it has them.
func Unquote(s string) string {
	if len(s) >= 2 && s[0] == '"' && s[len(s)-1] == '"' {
		return s[1 : len(s)-1]
	}
	return s
}
