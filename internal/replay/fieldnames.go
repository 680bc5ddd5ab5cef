package replay

import (
	"slices"
	"strings"
	"unicode"

	"github.com/weir/weir/internal/policyaccess"
	"github.com/weir/weir/policy"
)

// A role is what a web server's field says about a request.
type role uint8

const (
	noRole role = iota
	roleTime
	roleDate  // for a time that has none
	roleEpoch // a time that may also be milliseconds or nanoseconds since 1970
	roleAddress
	roleAddressAndPort // with no brackets around an IPv6 address
	roleForwardedFor
	roleClientHeader // the policy's client_ip_header, if that is not X-Forwarded-For
	roleUser
	roleMethod
	roleHost
	roleTarget
	roleRequestLine
	rolePath // with no query, if the line has that apart
	roleQuery
	roleStatus
	roleAuthorization
	roleCookie
	roleOrigin
	roleAskedMethod
	roleLogger
	roleMessage
	roleLog // Docker's
	roleStream
	roleCount
)

// roleNames lists the servers' fields for each role, in lower case. If a line has several, the first wins.
var roleNames = [roleCount][]string{
	roleTime: {
		"startutc", "startlocal", "msec", "time", "time_iso8601", "time_local", "ts", "timestamp", "@timestamp",
		"start_time",
	},
	roleDate:  {"date"},
	roleEpoch: {"edgestarttimestamp", "timestamp(ms)", "edgeendtimestamp"},
	roleAddress: {
		"ip", "request>client_ip", "request>remote_ip", "request>remote_addr", "clienthost", "clientaddr",
		"remote_addr", "client_ip", "remote_ip", "clientip", "c-ip", "downstream_remote_address",
	},
	roleAddressAndPort: {"client:port"},
	roleForwardedFor:   {"header.x-forwarded-for", "proxy_add_x_forwarded_for"},
	roleUser:           {"remote_user", "clientusername", "user_id"},
	roleMethod: {
		"method", "request>method", "requestmethod", "request_method", "clientrequestmethod", "cs-method",
	},
	roleHost: {
		"request>host", "requesthost", "http_host", "clientrequesthost", "authority", ":authority",
		"x-host-header", "cs-host", "cs(host)",
	},
	roleTarget:        {"request>uri", "requestpath", "request_uri", "clientrequesturi", "x-envoy-origin-path"},
	roleRequestLine:   {"request"},
	rolePath:          {"uri", "clientrequestpath", "cs-uri-stem", "path"},
	roleQuery:         {"args", "query_string", "cs-uri-query"},
	roleStatus:        {"downstreamstatus", "status", "edgeresponsestatus", "sc-status", "response_code"},
	roleAuthorization: {"header.authorization"},
	roleCookie:        {"header.cookie"},
	roleOrigin:        {"header.origin"},
	roleAskedMethod:   {"header.access-control-request-method"},
	roleLogger:        {"logger"},
	roleMessage:       {"msg", "message"},
	roleLog:           {"log"},
	roleStream:        {"stream"},
}

// headerFields are the headers that Envoy, Istio, Cloudflare and CloudFront log under names of their own.
var headerFields = map[string]string{
	"x-forwarded-for":        "header.x-forwarded-for",
	"x_forwarded_for":        "header.x-forwarded-for",
	"x-request-id":           "header.x-request-id",
	"user-agent":             "header.user-agent",
	"user_agent":             "header.user-agent",
	"clientrequestuseragent": "header.user-agent",
	"clientrequestreferer":   "header.referer",
	"cs(user-agent)":         "header.user-agent",
	"cs(referer)":            "header.referer",
	"cs(cookie)":             "header.cookie",
}

// objectFields are the JSON objects whose own fields are read.
var objectFields = []string{
	"request", "request>headers", "resp_headers", "requestheaders", "responseheaders", "cookies", ruleInputs,
}

// ruleInputs is the object that marks a line of Weir's own decision log. Only its fields are attributes there.
const ruleInputs = "rule_inputs"

// A field is what a field's name stands for. The zero value is a field to ignore.
type field struct {
	attribute  *policy.Attribute
	object     *jsonScope // set if the fields within it are read
	role       role
	rank       uint8 // from 1, the best
	mayBeBlank bool  // a server wrote it, so "-" means that there is no value
	encoded    bool  // CloudFront has URL-encoded it
}

// fieldNamed resolves a name. That of a nested JSON field has its scope's prefix.
func (s *fieldSet) fieldNamed(name string) field {
	lower := strings.ToLower(name)
	if input, ok := strings.CutPrefix(name, ruleInputs+">"); ok {
		return field{attribute: s.byName[policy.CanonicalName(input)]}
	}
	f := field{attribute: s.byName[policy.CanonicalName(name)]}
	alias := policy.CanonicalName(attributeFor(name))
	if f.attribute == nil {
		f.attribute, f.mayBeBlank = s.byName[alias], true
	}
	clientHeader := strings.ToLower("header." + policyaccess.Of(s.clients.policy).ClientIPHeader())
	if clientHeader == lower || clientHeader == alias {
		f.role, f.rank = roleClientHeader, 1
	}
	for r, names := range roleNames {
		for i, known := range names {
			if known == lower || known == alias {
				f.role, f.rank = role(r), uint8(i+1)
			}
		}
	}
	if slices.Contains(objectFields, lower) {
		f.object = newScope(lower + ">")
	}
	f.encoded = strings.HasPrefix(lower, "cs-") || strings.HasPrefix(lower, "cs(") || lower == "x-forwarded-for"
	return f
}

// attributePrefixes turn the start of a server's field name into the start of an attribute's.
var attributePrefixes = []struct{ server, field, attribute string }{
	{"caddy", "request>headers>", "header."},
	{"caddy", "resp_headers>", "response.header."},
	{"cloudflare", "requestheaders>", "header."},
	{"cloudflare", "responseheaders>", "response.header."},
	{"cloudflare", "cookies>", "cookie."},
	{"traefik", "request_", "header."},
	{"traefik", "downstream_", "response.header."},
	{"nginx", "http_", "header."},
	{"nginx", "sent_http_", "response.header."},
	{"nginx", "upstream_http_", "response.header."},
	{"nginx", "cookie_", "cookie."},
}

// attributeFor returns the header or cookie attribute that a server logs under name, or "".
func attributeFor(name string) string {
	if attribute, ok := headerFields[strings.ToLower(name)]; ok {
		return attribute
	}
	for _, p := range attributePrefixes {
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
