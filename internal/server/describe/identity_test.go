package describe_test

import (
	"context"
	"strings"
	"testing"

	"github.com/weir/weir/internal/server/describe"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/policy/policyfile"
)

func TestIdentityIsDescribedWithoutSecrets(t *testing.T) {
	t.Setenv("SIGNING", strings.Repeat("SECRET", 6))
	for section, want := range map[string]string{
		`clients: {by: bearer, url: "http://u:SECRET@a.test/who?k=SECRET"}`: "client.* is looked up by bearer in the service at http://a.test/who, whose",
		`jwt: {jwks: "https://a.test/keys?k=SECRET", audience: [a, b]}`:     "jwt.* is read from bearer, once verified with the keys at https://a.test/keys, for tokens from any issuer to a or b\n",
		`jwt: {secret_env: SIGNING, issuer: me}`:                            "the secret in SIGNING, for tokens from me to any audience\n",
		`attributes: {user: [jwt.sub, client.id], org: [jwt.org]}`:          "org is jwt.org (no rule uses it)\n  user is jwt.sub, or else client.id\n",
		`trusted_proxies: [private]`:                                        "ip is read from X-Forwarded-For when the peer is private\n",
	} {
		pol, err := policyfile.Parse("p.yaml", []byte(section+"\nrules: [{name: a, key: [user, jwt.sub], limit: 1/s}]"))
		if err != nil {
			t.Fatal(err)
		}
		if got := describe.Policy(pol); !strings.Contains(got, want) || strings.Contains(got, "SECRET") {
			t.Errorf("%s: want %q in%s", section, want, got)
		}
	}
}

func TestCountryIsDescribed(t *testing.T) {
	pol, err := policy.New(policy.Config{Country: &policy.Resolver{
		From: "ip", About: "the atlas", Resolve: func(context.Context, string) (policy.Source, error) { return nil, nil },
	}})
	if err != nil {
		t.Fatal(err)
	}
	if got := describe.Policy(pol); !strings.Contains(got, "country is looked up by ip in the atlas (no rule uses it)") {
		t.Error(got)
	}
}
