package policy

import (
	"context"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/fold"
	"github.com/weir/weir/internal/ipaddr"
	"github.com/weir/weir/internal/rulekey"
)

// A RequestView lets an [Observer] read about the request of a decision, with secrets masked.
// It is valid only until the observer returns, and may ask the request's [Source] again for an attribute.
type RequestView struct {
	v     *Verdict
	parts []Part
}

// maxShownPath bounds the work and the text that a client's path can cause.
const maxShownPath = 2048

// shortestSecret keeps a header such as "X-Version: 2" from masking every path with that digit.
const shortestSecret = 6

var (
	shownIP        = &Attribute{Name: "ip", Kind: KindIP}
	shownMethod    = &Attribute{Name: "method", Kind: KindMethod}
	shownPath      = &Attribute{Name: "path", Kind: KindPath}
	shownRequestID = &Attribute{Name: "header.x-request-id", Kind: KindHeader, Field: "X-Request-Id"}
)

// Context returns the context that the decision was given.
func (r RequestView) Context() context.Context { return r.v.request.ctx }

// OwnLimit returns the caller's limit under the verdict's i-th standing. In an outage the standing has the fallback.
func (r RequestView) OwnLimit(i int) weir.Limit { return r.v.batch.Check(i).Limiter.Limit() }

// Addr returns the client's whole address, or the zero Addr.
func (r RequestView) Addr() netip.Addr {
	q := &r.v.request
	if q.hasRead(r.v.policy.blockable["ip"]) { // to ask again would count an IdentityFailure twice
		return q.addr
	}
	addr, _ := ipaddr.Parse(strings.TrimSpace(r.read(shownIP)))
	return ipaddr.Unwrap(addr)
}

// Method returns the request's method, or "".
func (r RequestView) Method() string { return r.read(shownMethod) }

// ID returns the request's X-Request-Id, or "".
func (r RequestView) ID() string { return r.read(shownRequestID) }

// Path returns the path as it was sent, with no query. A segment is masked if it looks
// like a token, or if it holds a value that would be masked in a key.
func (r RequestView) Path() string {
	path := r.read(shownPath)
	if end := strings.IndexAny(path, "?#"); end >= 0 {
		path = path[:end]
	}
	secrets := r.v.policy.secretsIn(path)
	for _, a := range r.v.policy.attributes {
		value := r.v.request.valueIfRead(a)
		if len(value) >= shortestSecret && a.Kind != KindPath && strings.Contains(path, value) && a.mayBeSecret(value) {
			secrets = append(secrets, fold.Case(value))
		}
	}
	if len(path) > maxShownPath {
		path = path[:strings.LastIndexByte(path[:maxShownPath], '/')+1] + "…"
	}
	if secrets == nil && !looksRandom(path) {
		return path
	}
	segments := strings.Split(path, "/")
	for i, segment := range segments {
		holds := func(secret string) bool { return strings.Contains(fold.Case(unescape(segment)), secret) }
		if looksRandom(segment) || slices.ContainsFunc(secrets, holds) {
			segments[i] = rulekey.Mask(segment)
		}
	}
	return strings.Join(segments, "/")
}

// looksRandom is tokenLike for a path, where long words are usual and so a digit is needed too.
func looksRandom(text string) bool {
	return len(text) >= 16 && strings.ContainsAny(text, "0123456789") && tokenLike.MatchString(text)
}

// secretsIn returns, folded, the parts of a path that any rule would mask in its key.
func (p *Policy) secretsIn(path string) (secrets []string) {
	for _, r := range p.rules {
		for _, o := range r.key {
			if o.path == nil {
				continue
			}
			var forms pathForms
			forms.set(path)
			for _, value := range forms.capture(nil, o.capturing, o.Field) {
				if value != "" && o.mayBeSecret(value) {
					secrets = append(secrets, strings.Split(fold.Case(value), "/")...)
				}
			}
		}
	}
	return secrets
}

// Inputs calls visit, once for each name, with the plan, the costs and the parts of the keys that the request was counted by.
// It leaves out those that come from the address, the method and the path.
func (r RequestView) Inputs(visit func(name, masked string)) {
	p, q := r.v.policy, &r.v.request
	shown := make([]*Attribute, 0, usualRules)
	show := func(a *Attribute, value string, isCost bool) {
		told := a.isAddress() || a.Kind == KindMethod || a.Kind == KindPath || a.Kind == KindPathParam
		if told || value == "" || slices.Contains(shown, a) {
			return
		}
		shown = append(shown, a)
		if !isCost && a.mayBeSecret(value) {
			value = rulekey.Mask(value)
		}
		visit(a.Name, value)
	}
	for i := range r.v.Limits {
		s := &r.v.Limits[i]
		key := p.rules[s.Index].key
		if parts, byIP := rulekey.Parts(s.Key); !byIP && len(parts) == len(key) {
			for j, part := range parts {
				show(key[j].Attribute, part, false)
			}
		}
		for _, cost := range p.rules[s.Index].costs {
			if value := q.valueIfRead(cost.from.Attribute); value == strconv.FormatInt(s.Cost, 10) {
				show(cost.from.Attribute, value, true)
			}
		}
	}
	if plan := q.valueIfRead(p.plan); plan != "" {
		show(p.plan, plan, false)
	}
}

// read returns the first value of a that the request or one of its parts has.
func (r RequestView) read(a *Attribute) string {
	q := &r.v.request
	from := func(src Source) string {
		values, err := src.AppendValues(q.texts[len(q.texts):], a)
		if err != nil || len(values) == 0 {
			return ""
		}
		return values[0]
	}
	var value string
	if q.src != nil {
		value = from(q.src)
	}
	for i := 0; value == "" && i < len(r.parts); i++ {
		value = from(r.parts[i].Source)
	}
	return value
}

// valueIfRead returns the first value of a, or "" if a is nil or no rule has asked for it.
func (q *request) valueIfRead(a *Attribute) string {
	if !q.hasRead(a) {
		return ""
	}
	return q.texts[q.slots[a.Index].from]
}

func (q *request) hasRead(a *Attribute) bool {
	return a != nil && q.slots[a.Index].generation == q.generation
}
