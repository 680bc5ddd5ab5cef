package policyfile

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/policy/policyfile/internal/fetch"
	"github.com/weir/weir/policy/policyfile/internal/record"
	"github.com/weir/weir/policy/policyfile/internal/token"
)

const (
	maxKeyFile = 1 << 20
	// A token is used the moment it is issued, so an issuer's clock that is ahead would void it.
	defaultNotBeforeLeeway = 30 * time.Second
)

// jwtSettings is a [token.Config], made comparable.
type jwtSettings string

func (d *decoder) jwt(v value) *policy.Resolver {
	var (
		cfg  = token.Config{NotBeforeLeeway: defaultNotBeforeLeeway}
		from = "bearer"
		keys []value
	)
	content := func(v value) string {
		if d.offline {
			return offlineSecret
		}
		_, data := d.file(v, maxKeyFile)
		text, err := decodeText(data)
		d.Check(v, err)
		text = strings.TrimSpace(text)
		if text == "" {
			d.Failf(v, "the file is empty")
		}
		return text
	}
	d.Object(v, fields{
		"from":        func(v value) { from = d.Text(v) },
		"jwks":        func(v value) { cfg.JWKS, keys = d.url(v), append(keys, v) },
		"key_file":    func(v value) { cfg.PublicKeys, keys = content(v), append(keys, v) },
		"secret_file": func(v value) { cfg.Secret, keys = content(v), append(keys, v) },
		"secret_env":  func(v value) { cfg.Secret, keys = d.env(v), append(keys, v) },
		"issuer":      func(v value) { cfg.Issuer = d.Text(v) },
		"audience":    func(v value) { cfg.Audience = d.Texts(v) },
		"algorithms":  func(v value) { cfg.Algorithms = d.Texts(v) },
		"leeway": func(v value) {
			cfg.Leeway = d.duration(v)
			cfg.NotBeforeLeeway = cfg.Leeway
		},
	})
	switch {
	case len(keys) != 1:
		d.Failf(v, "it needs one of jwks, key_file, secret_file and secret_env")
	case slices.Contains(cfg.Audience, ""):
		d.Failf(v, "the audience is empty")
	case cfg.JWKS != "" && cfg.Issuer == "" && len(cfg.Audience) == 0:
		d.Failf(v, "jwks needs issuer or audience, and is best with both: "+
			"a provider signs other people's tokens with the same keys")
	case cfg.Leeway < 0:
		d.Failf(v, "the leeway is negative")
	}
	if d.Err != nil {
		return nil
	}
	about := aboutJWT(cfg, d.Text(keys[0]))
	if d.offline {
		return offlineResolver(from, about)
	}
	verifier := reuse(d, keys[0], jwtSettings(fmt.Sprintf("%#v", cfg)), func() (*token.Verifier, error) {
		return token.New(cfg, d.log)
	})
	return &policy.Resolver{
		From: from, About: about, Remote: cfg.JWKS != "",
		Unusable: d.warnOfUnusable("jwt", "sub"),
		Resolve: func(ctx context.Context, text string) (policy.Source, error) {
			found, err := verifier.Verify(ctx, text)
			if err != nil {
				return nil, err
			}
			return claims(found), nil
		},
	}
}

// aboutJWT says which tokens are good. keys is the URL, file or variable that has the keys.
func aboutJWT(cfg token.Config, keys string) string {
	about := "the secret in " + keys
	if cfg.JWKS != "" {
		about = "the keys at " + fetch.WithoutSecrets(keys)
	} else if cfg.PublicKeys != "" {
		about = "the keys in " + keys
	}
	audience := strings.Join(cfg.Audience, " or ")
	return fmt.Sprintf("%s, for tokens from %s to %s", about, cmp.Or(cfg.Issuer, "any issuer"),
		cmp.Or(audience, "any audience"))
}

// claims is the source of jwt.*.
type claims record.Record

func (c claims) AppendValues(dst []string, a *policy.Attribute) ([]string, error) {
	return record.Record(c).AppendValues(dst, a.Field), nil
}
