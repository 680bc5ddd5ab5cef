package policy

import (
	"regexp"
	"slices"
	"strings"

	"github.com/weir/weir/internal/rulekey"
)

var (
	secretName = regexp.MustCompile(`(?i)key|token|secret|passw|session|auth|credential|cookie|bearer|^jwt$`)
	// tokenLike finds what could be an API key or a token, under whatever name it came.
	tokenLike = regexp.MustCompile(`[\w+/=~-]{16}`)
)

// mayBeSecret reports whether a value of a may be a credential, by where it can come from, by a name
// such as api_key, or by its looks. A claim or a client's field is an identity, however it looks.
func (a *Attribute) mayBeSecret(value string) bool {
	switch {
	case a.Kind == KindHeader, a.Kind == KindBearer, a.Kind == KindCookie, a.Kind == KindQuery:
		return true
	case secretName.MatchString(a.Name):
		return true
	case a.Kind == KindJWT, a.Kind == KindClient, a.Kind == KindLLM, a.isAddress():
		return false
	case len(a.firstOf) > 0:
		return slices.ContainsFunc(a.firstOf, func(other *Attribute) bool { return other.mayBeSecret(value) })
	}
	return tokenLike.MatchString(value)
}

func (p internals) MaskKey(rule, key string) string {
	parts, byIP := rulekey.Parts(key)
	switch {
	case byIP:
		return "ip " + rulekey.Printable(parts[0])
	case len(parts) == 0:
		return "(everyone)"
	}
	for i, part := range parts {
		if p.byName[rule].hides(parts, i) {
			part = rulekey.Mask(part)
		}
		parts[i] = rulekey.Printable(part)
	}
	return strings.Join(parts, ", ")
}

// hides reports whether a part of one of r's keys is masked. With no rule, or with another rule's key, all are.
func (r *rule) hides(parts []string, i int) bool {
	return r == nil || len(r.key) != len(parts) || r.key[i].mayBeSecret(parts[i])
}

// hasSecret reports whether MaskKey masks any of a key.
func (p *Policy) hasSecret(rule, key string) bool {
	parts, byIP := rulekey.Parts(key)
	for i := range parts {
		if !byIP && p.byName[rule].hides(parts, i) {
			return true
		}
	}
	return false
}
