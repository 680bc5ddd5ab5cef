package policy

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// respell returns the one spelling of a value, for requests and rules alike.
// Addresses and paths have more to them, and are not handled here.
func respell(k Kind, v string) string {
	switch k {
	case KindMethod, KindCountry:
		return strings.ToUpper(v)
	case KindHost:
		return fold(hostName(v))
	case KindHeader, KindBearer, KindResponse:
		return strings.TrimSpace(v)
	case KindPathParam:
		return fold(v)
	case KindBody:
		return fold(strings.TrimSpace(v))
	case KindPreflight:
		if strings.EqualFold(v, "true") {
			return "true"
		}
		return ""
	default:
		return v
	}
}

// CanonicalNumber returns the attribute value for a JSON number. It turns 5.0,
// which is how some languages write 5, into 5.
func CanonicalNumber(number string) string {
	if whole, fraction, _ := strings.Cut(number, "."); strings.Trim(fraction, "0") == "" {
		return whole
	}
	return number
}

// hostName drops a host's port, brackets and final dot.
func hostName(host string) string {
	if inner, ok := strings.CutPrefix(host, "["); ok {
		inner, _, _ = strings.Cut(inner, "]")
		return inner
	}
	if name, port, _ := strings.Cut(host, ":"); !strings.Contains(port, ":") {
		host = name
	}
	return strings.TrimSuffix(host, ".")
}

// fold returns s in lower case, as valid UTF-8. Going through upper case joins
// letters such as ſ and s, which a server that ignores case takes as one.
func fold(s string) string {
	for i := range len(s) {
		if c := s[i]; c >= utf8.RuneSelf || 'A' <= c && c <= 'Z' {
			return strings.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, s)
		}
	}
	return s
}
