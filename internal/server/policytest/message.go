package policytest

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/ipaddr"
	"github.com/weir/weir/internal/yamlfile"
	"github.com/weir/weir/internal/yamlnode"
	"github.com/weir/weir/policy"
)

// A message is what requests and responses have in common.
type message struct {
	headers    map[string][]string
	body       string
	attributes map[string][]string // these win over what the message gives
}

type request struct {
	message
	method, host, path, ip string
}

// A response is the service's answer to an admitted request.
type response struct {
	message
	status int
	takes  time.Duration
}

func (p parser) request(v value) *request {
	r := &request{method: http.MethodGet, host: "example.com", path: "/", ip: "192.0.2.1"}
	p.Object(v, p.withMessage(&r.message, fields{
		"method": func(v value) { r.method = strings.ToUpper(p.Text(v)) },
		"host":   func(v value) { r.host = p.Text(v) },
		"path":   func(v value) { r.path = p.Text(v) },
		"ip":     func(v value) { r.ip = p.Text(v) },
	}))
	return r
}

func (p parser) response(v value) response {
	r := response{status: http.StatusOK}
	p.Object(v, p.withMessage(&r.message, fields{
		"status": func(v value) { r.status = p.status(v) },
		"takes":  func(v value) { r.takes = p.duration(v) },
	}))
	if r.takes > maxTakes {
		p.Failf(v, "a response takes at most %v", maxTakes)
	}
	return r
}

// withMessage adds the fields of m to known.
func (p parser) withMessage(m *message, known fields) fields {
	known["headers"] = func(v value) { m.headers = yamlfile.MapOf[string](p.Decoder, v, http.CanonicalHeaderKey, p.Texts) }
	known["body"] = func(v value) {
		m.body = v.Node.Value
		if v.Node.Kind != yaml.ScalarNode {
			m.body = p.asJSON(v)
		}
	}
	known["attributes"] = func(v value) {
		m.attributes = map[string][]string{}
		for _, e := range p.Entries(v, policy.CanonicalName) {
			field := p.Child(v, e)
			m.attributes[p.known(field, "attribute", e.Name, p.attributes)] = p.Texts(field)
		}
	}
	return known
}

// asJSON keeps each value as it is written, so 07400123456 is text and no octal number.
func (p parser) asJSON(v value) string {
	quote := func(text string) string {
		quoted, _ := jsontext.AppendQuote(nil, text) // it replaces what is not UTF-8
		return string(quoted)
	}
	switch {
	case v.Node.Kind == yaml.SequenceNode:
		return "[" + strings.Join(yamlfile.ListOf(p.Decoder, v, p.asJSON), ",") + "]"
	case v.Node.Kind == yaml.MappingNode:
		var members []string
		for _, e := range p.Entries(v, strings.Clone) {
			members = append(members, quote(e.Name)+":"+p.asJSON(p.Child(v, e)))
		}
		return "{" + strings.Join(members, ",") + "}"
	case yamlnode.IsNull(v.Node):
		return "null"
	case yamlnode.IsUnquoted(v.Node) && jsontext.Value(v.Node.Value).IsValid():
		return v.Node.Value
	case v.Node.ShortTag() == "!!bool":
		return strings.ToLower(v.Node.Value)
	}
	return quote(v.Node.Value)
}

// numbered returns text with the number of a repeat in place of {n}.
func numbered(text string, n int) string { return strings.ReplaceAll(text, "{n}", strconv.Itoa(n)) }

func allNumbered(all map[string][]string, n int) map[string][]string {
	copied := make(map[string][]string, len(all))
	for name, values := range all {
		for _, text := range values {
			copied[name] = append(copied[name], numbered(text, n))
		}
	}
	return copied
}

// numbered returns the message of one repeat. Its body is JSON or a form, unless a header says otherwise.
func (m message) numbered(n int) message {
	m = message{allNumbered(m.headers, n), numbered(m.body, n), allNumbered(m.attributes, n)}
	const contentType = "Content-Type"
	switch start := strings.TrimSpace(m.body); {
	case start == "" || m.headers[contentType] != nil:
	case start[0] == '{' || start[0] == '[':
		m.headers[contentType] = []string{"application/json"}
	default:
		m.headers[contentType] = []string{"application/x-www-form-urlencoded"}
	}
	return m
}

// build returns the request of one repeat as a server would get it, and the attributes that the case supplies.
func (r *request) build(n int) (*http.Request, map[string][]string, error) {
	m, ip, path := r.numbered(n), numbered(r.ip, n), numbered(r.path, n)
	peer, ok := ipaddr.Parse(ip)
	if !ok {
		return nil, nil, fmt.Errorf("the ip %.64q is not an address", ip)
	}
	target, err := url.ParseRequestURI(path)
	if err != nil || !strings.HasPrefix(path, "/") {
		return nil, nil, fmt.Errorf("%.64q is not a path, such as /items?page=2", path)
	}
	built, err := http.NewRequest(r.method, "/", strings.NewReader(m.body))
	if err != nil {
		return nil, nil, err
	}
	built.URL, built.Header, built.RemoteAddr = target, m.headers, netip.AddrPortFrom(peer, 1).String()
	built.Host = cmp.Or(built.Header.Get("Host"), numbered(r.host, n))
	return built, m.attributes, nil
}
