package replay

import (
	"strings"
	"unicode"

	"github.com/weir/weir/policy"
)

// A role is what a web server's field says about a request.
type role uint8

const (
	noRole role = iota
	roleTime
	roleAddress
	roleUser
	roleMethod
	roleHost
	roleTarget
	roleRequestLine
	rolePath // with no query
	roleQuery
	roleStatus
	roleAuthorization
	roleCookie
	roleOrigin
	roleAskedMethod
	roleLogger
	roleCount
)

// roleNames lists the fields of nginx, Caddy and Traefik for each role, in lower case.
// If a line has several, the first wins.
var roleNames = [roleCount][]string{
	roleTime:          {"startutc", "startlocal", "msec", "time", "time_iso8601", "time_local", "ts", "timestamp", "@timestamp"},
	roleAddress:       {"request>client_ip", "request>remote_ip", "request>remote_addr", "clienthost", "clientaddr", "remote_addr", "client_ip", "remote_ip"},
	roleUser:          {"remote_user", "clientusername", "user_id"},
	roleMethod:        {"method", "request>method", "requestmethod", "request_method"},
	roleHost:          {"request>host", "requesthost", "http_host"},
	roleTarget:        {"request>uri", "requestpath", "request_uri"},
	roleRequestLine:   {"request"},
	rolePath:          {"uri"},
	roleQuery:         {"args", "query_string"},
	roleStatus:        {"downstreamstatus", "status"},
	roleAuthorization: {"header.authorization"},
	roleCookie:        {"header.cookie"},
	roleOrigin:        {"header.origin"},
	roleAskedMethod:   {"header.access-control-request-method"},
	roleLogger:        {"logger"},
}

// A jsonField is what a field's name stands for. The zero value is a field to ignore.
type jsonField struct {
	role      role
	rank      int // from 1, the best
	attribute *policy.Attribute
	logged    bool       // the attribute is under a server's name for it
	object    *jsonScope // set if the fields within it are read
}

// A jsonScope is an object of a line: the line itself, or one that Caddy nests in it.
type jsonScope struct {
	prefix string               // such as "request>"
	fields map[string]jsonField // by the name as the log spells it, quotes included
}

func newScope(prefix string) *jsonScope { return &jsonScope{prefix, map[string]jsonField{}} }

// fieldNamed resolves a name, with its scope's prefix, for a policy with the given attributes.
func fieldNamed(name string, attributes map[string]*policy.Attribute) jsonField {
	lower := strings.ToLower(name)
	field := jsonField{attribute: attributes[policy.CanonicalName(name)]}
	alias := policy.CanonicalName(attributeFor(name))
	if field.attribute == nil {
		field.attribute, field.logged = attributes[alias], true
	}
	for r, names := range roleNames {
		for i, known := range names {
			if known == lower || known == alias {
				field.role, field.rank = role(r), i+1
			}
		}
	}
	if lower == "request" || lower == "request>headers" || lower == "resp_headers" {
		field.object = newScope(lower + ">")
	}
	return field
}

// attributeFor returns the header or cookie attribute that a server logs under name, or "".
func attributeFor(name string) string {
	for _, p := range []struct{ server, field, attribute string }{
		{"caddy", "request>headers>", "header."},
		{"caddy", "resp_headers>", "response.header."},
		{"traefik", "request_", "header."},
		{"traefik", "downstream_", "response.header."},
		{"nginx", "http_", "header."},
		{"nginx", "sent_http_", "response.header."},
		{"nginx", "upstream_http_", "response.header."},
		{"nginx", "cookie_", "cookie."},
	} {
		rest, ok := strings.CutPrefix(name, p.field)
		switch {
		case !ok || rest == "":
		case p.server == "traefik" && !unicode.IsUpper(rune(rest[0])): // nginx's request_time is no header
		case p.server == "nginx" && p.attribute != "cookie.":
			return p.attribute + strings.ReplaceAll(rest, "_", "-")
		default:
			return p.attribute + rest
		}
	}
	return ""
}
