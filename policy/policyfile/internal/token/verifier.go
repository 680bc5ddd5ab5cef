// Package token verifies JSON Web Tokens.
package token

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/maypok86/otter/v2"

	"github.com/weir/weir/policy/policyfile/internal/record"
)

const (
	maxToken   = 16 << 10
	cacheBytes = 128 << 20
)

var (
	publicAlgorithms = []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"}
	secretAlgorithms = []string{"HS256", "HS384", "HS512"}
)

// Config says which tokens are good. One of JWKS, PublicKeys and Secret is set.
type Config struct {
	JWKS       string // a URL
	PublicKeys string // PEM, or a key set as JSON
	Secret     string
	Issuer     string   // empty: any
	Audience   []string // one must be the token's; none: any
	Algorithms []string // none: all for the kind of key
	Leeway     time.Duration
}

// A Verifier checks each token once, and remembers the good ones. It runs nothing between requests.
type Verifier struct {
	parser *jwt.Parser
	leeway time.Duration
	static *keySet
	remote *remoteKeys
	good   *otter.Cache[string, verified]
}

type verified struct {
	claims record.Record
	until  time.Time
	by     *keySet // once the keys change, the token is checked again
}

// New returns a verifier that has fetched nothing yet.
func New(cfg Config, log *slog.Logger) (v *Verifier, err error) {
	v = &Verifier{leeway: cfg.Leeway, good: otter.Must(&otter.Options[string, verified]{
		MaximumWeight: cacheBytes,
		Weigher:       func(text string, v verified) uint32 { return uint32(128 + len(text) + len(v.claims)) },
	})}
	algorithms := publicAlgorithms
	switch {
	case cfg.JWKS != "":
		v.remote = newRemoteKeys(cfg.JWKS, log)
	case cfg.Secret != "":
		algorithms = secretAlgorithms
		v.static, err = secretKey(cfg.Secret)
	case strings.HasPrefix(cfg.PublicKeys, "{"):
		v.static, err = parseJWKS(cfg.PublicKeys)
	default:
		v.static, err = parsePEM(cfg.PublicKeys)
	}
	if err != nil {
		return nil, err
	}
	if len(cfg.Algorithms) > 0 {
		if algorithms, err = choose(cfg.Algorithms, algorithms); err != nil {
			return nil, err
		}
	}
	v.parser = jwt.NewParser(jwt.WithValidMethods(algorithms), jwt.WithExpirationRequired(), jwt.WithLeeway(cfg.Leeway),
		jwt.WithIssuer(cfg.Issuer), jwt.WithAudience(cfg.Audience...))
	return v, nil
}

func choose(wanted, possible []string) (chosen []string, err error) {
	for _, name := range wanted {
		i := slices.IndexFunc(possible, func(p string) bool { return strings.EqualFold(p, name) })
		if i < 0 {
			return nil, fmt.Errorf("%.64q is not among the algorithms for this kind of key: %s", name, strings.Join(possible, ", "))
		}
		chosen = append(chosen, possible[i])
	}
	return chosen, nil
}

// Verify returns the claims of a good token, and the empty record for any other.
func (v *Verifier) Verify(ctx context.Context, text string) record.Record {
	if len(text) > maxToken || strings.Count(text, ".") != 2 {
		return ""
	}
	now, keys := time.Now(), v.static
	if v.remote != nil {
		keys = v.remote.current(ctx, now)
	}
	if known, ok := v.good.GetIfPresent(text); ok && known.by == keys {
		if !now.Before(known.until) {
			return ""
		}
		return known.claims
	}
	if keys == nil {
		return ""
	}
	result, err := v.check(text, keys)
	if v.remote != nil && (errors.Is(err, jwt.ErrTokenUnverifiable) || errors.Is(err, jwt.ErrTokenSignatureInvalid)) {
		// The provider may have a new key.
		if newer := v.remote.renewed(ctx); newer != keys {
			result, err = v.check(text, newer)
		}
	}
	if err == nil {
		v.good.Set(strings.Clone(text), result)
	}
	return result.claims
}

func (v *Verifier) check(text string, keys *keySet) (verified, error) {
	claims := jwt.MapClaims{}
	if _, err := v.parser.ParseWithClaims(text, claims, keys.find); err != nil {
		return verified{}, err
	}
	expiry, err := claims.GetExpirationTime()
	if err != nil {
		return verified{}, err
	}
	// Read again as text, since a large numeric id does not survive a float.
	payload, err := v.parser.DecodeSegment(strings.Split(text, ".")[1])
	if err != nil {
		return verified{}, err
	}
	var fields []byte
	if err := record.WalkJSON(string(payload), func(name, value string) { fields = record.Append(fields, name, value) }); err != nil {
		return verified{}, err
	}
	return verified{record.Record(fields), expiry.Add(v.leeway), keys}, nil
}
