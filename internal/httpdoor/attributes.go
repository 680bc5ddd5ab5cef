// Package httpdoor reads an HTTP request and its response as attributes, and renders a refusal.
// The middleware uses it on the requests that it serves, and the decision API on those that its callers describe.
package httpdoor

import (
	"cmp"
	"net/http"
	"net/url"
	"strconv"

	"github.com/weir/weir/internal/exchange"
	"github.com/weir/weir/internal/header"
	"github.com/weir/weir/internal/httpdoor/body"
	"github.com/weir/weir/policy"
)

// Config says how a door reads requests. Only Door is needed.
type Config struct {
	Door        *exchange.Door
	Attributes  func(*http.Request) map[string]string // the application's own
	Key         func(*http.Request) string
	Cost        func(*http.Request) int64
	MaxBodySize int64 // 0 for the default
	ForwardAuth bool  // a gateway serves the requests, and sends only their headers
}

// The attributes through which Config.Key and Config.Cost reach a rule.
const (
	AttributeKey  = "key"
	AttributeCost = "cost"
)

// A Source reads a request's attributes during one decision. It is a [policy.Source].
type Source struct {
	*Config
	Decider  *exchange.Decider
	Request  *http.Request
	Supplied map[string]string // if nil, Config.Attributes is asked

	IgnoreBody  bool          // body.* is absent
	BodyPending bool          // to read the body fails with [policyaccess.ErrBodyPending]
	Buffered    *BufferedBody // what replaces the request's body, once a rule has had it read

	asked   bool // whether Config.Attributes has been
	body    *body.Request
	bodyErr error // why it cannot be parsed
}

// AppendValues implements [policy.Source].
func (s *Source) AppendValues(dst []string, a *policy.Attribute) ([]string, error) {
	r := s.Request
	if s.Attributes != nil && !s.asked {
		s.asked, s.Supplied = true, s.Attributes(r)
	}
	if s.Attributes != nil || s.Supplied != nil {
		if value := s.Decider.Supplied(s.Supplied, a); value != "" {
			return append(dst, value), nil
		}
	}
	switch a.Kind {
	case policy.KindBody:
		return s.appendBodyField(dst, a)
	case policy.KindIP:
		return append(dst, s.clientAddress(s.Decider.Policy, r)), nil
	case policy.KindMethod:
		return append(dst, r.Method), nil
	case policy.KindHost:
		return append(dst, r.Host), nil
	case policy.KindPath:
		return append(dst, pathOf(r.URL)), nil
	case policy.KindHeader:
		return append(dst, headerValues(r, a.Field)...), nil
	case policy.KindBearer:
		return header.AppendBearers(dst, r.Header["Authorization"]), nil
	case policy.KindQuery:
		return header.AppendQuery(dst, r.URL.RawQuery, a.Field)
	case policy.KindCookie:
		return header.AppendCookies(dst, r.Header["Cookie"], a.Field), nil
	case policy.KindPreflight:
		if isPreflight(r) {
			return append(dst, "true"), nil
		}
	case policy.KindPlain:
		if a.Name == AttributeKey && s.Key != nil {
			return append(dst, s.Key(r)), nil
		}
		if a.Name == AttributeCost && s.Cost != nil {
			return append(dst, strconv.FormatInt(s.Cost(r), 10)), nil
		}
	}
	return dst, nil
}

func pathOf(u *url.URL) string {
	if u.Opaque != "" { // "GET http:login"
		return "/" + u.Opaque
	}
	return cmp.Or(u.EscapedPath(), "/")
}

// headerValues also finds the headers that net/http moves out of r.Header.
func headerValues(r *http.Request, name string) []string {
	switch name {
	case "Host":
		return []string{r.Host}
	case "Transfer-Encoding":
		return r.TransferEncoding
	}
	return r.Header[name]
}

func isPreflight(r *http.Request) bool {
	return r.Method == http.MethodOptions && r.ContentLength == 0 &&
		r.Header.Get("Origin") != "" && r.Header.Get("Access-Control-Request-Method") != ""
}
