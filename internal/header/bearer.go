package header

import (
	"crypto/sha256"
	"crypto/subtle"
	"strings"
)

// Bearer returns the token in a value of Authorization, if its scheme is Bearer.
func Bearer(authorization string) (token string, ok bool) {
	if i := strings.IndexAny(authorization, " \t"); i > 0 && strings.EqualFold(authorization[:i], "Bearer") {
		return TrimSpace(authorization[i:]), true
	}
	return "", false
}

// AppendBearers appends the token of each value of Authorization that has one.
func AppendBearers(dst, authorizations []string) []string {
	for _, line := range authorizations {
		if token, ok := Bearer(line); ok {
			dst = append(dst, token)
		}
	}
	return dst
}

// A Token is a secret that callers have to show. It is kept as a digest, so
// that the time of a comparison tells nothing of it, not even its length.
type Token [sha256.Size]byte

// NewToken returns the Token for secret.
func NewToken(secret string) Token { return sha256.Sum256([]byte(secret)) }

// Is reports whether given is the secret.
func (t Token) Is(given string) bool {
	got := NewToken(given)
	return subtle.ConstantTimeCompare(got[:], t[:]) == 1
}

// Authorizes reports whether there is one value of Authorization, and it bears the secret.
func (t Token) Authorizes(authorizations []string) bool {
	if len(authorizations) != 1 {
		return false
	}
	given, ok := Bearer(authorizations[0])
	return ok && t.Is(given)
}
