package policy

import (
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/weir/weir/internal/override"
)

var secretName = regexp.MustCompile(`(?i)key|token|secret|passw|session|auth|credential`)

// Secret says whether a's values may be credentials: they can come from a header, a bearer token,
// a cookie or the query, or from an attribute with a name such as api_key, token or session.
func (a *Attribute) Secret() bool {
	for _, other := range a.firstOf {
		if other.Secret() {
			return true
		}
	}
	return a.Kind == KindHeader || a.Kind == KindBearer || a.Kind == KindCookie || a.Kind == KindQuery || secretName.MatchString(a.Name)
}

// SecretParts says, for each part of the named rule's key, whether it is [Attribute.Secret].
func (p *Policy) SecretParts(rule string) []bool {
	var secret []bool
	if r := p.byName[rule]; r != nil {
		for _, o := range r.key {
			secret = append(secret, o.Secret())
		}
	}
	return secret
}

// KeyID returns a short digest that stands for a [Standing]'s Key and does not give it away.
func KeyID(key string) string { return override.IDOf(key).String() }

// MaskKey returns a [Standing]'s Key as one short line of printable text, with its secrets masked:
// "alice, 203.0.113.9", "sk-l…(Zk3x9Q)" or "ip 203.0.113.9". If the policy has no such rule, all is masked.
func (p *Policy) MaskKey(rule, key string) string {
	parts, byIP := KeyParts(key)
	switch {
	case byIP:
		return "ip " + printable(parts[0])
	case len(parts) == 0:
		return "(everyone)"
	}
	secret := p.SecretParts(rule)
	for i, part := range parts {
		if len(secret) != len(parts) || secret[i] {
			part = mask(part)
		}
		parts[i] = printable(part)
	}
	return strings.Join(parts, ", ")
}

// mask keeps at most a quarter of a secret, and adds enough of its digest to tell it from others.
func mask(secret string) string {
	return string([]rune(secret)[:min(4, utf8.RuneCountInString(secret)/4)]) + "…(" + KeyID(secret)[:6] + ")"
}

// printable shortens text, and quotes it if it has anything that a terminal or a log could act on.
func printable(text string) string {
	const most = 100
	if len(text) > most {
		text = strings.ToValidUTF8(text[:most], "") + "…"
	}
	if quoted := strconv.Quote(text); quoted[1:len(quoted)-1] != text {
		return quoted
	}
	return text
}
