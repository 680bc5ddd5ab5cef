// Package policyfile reads a [policy.Policy] from YAML.
package policyfile

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/width"

	"github.com/weir/weir/internal/yamlfile"
	"github.com/weir/weir/policy"
)

// An Error is a fault in a policy file.
type Error struct {
	File string
	Line int // from 1; 0 if the fault is on no one line
	Err  error
}

func (e *Error) Error() string { return (*yamlfile.Error)(e).Error() }
func (e *Error) Unwrap() error { return e.Err }

// Load reads and compiles the policy in a file, with the files that it names, which are
// found relative to it. A fault in their text is an [*Error]. Load calls no service
// and starts no goroutine: a URL is first asked when a request needs it.
func Load(path string, opts ...policy.Option) (*policy.Policy, error) {
	return newDecoder(path, slog.Default(), nil).load(opts)
}

// LoadOffline is [Load] for checks and tests. It needs no secret, key or country database, and its policy
// asks no service: jwt.*, country, and client.* without a clients file, have only the values that a request supplies.
// It must not serve traffic, since its upstreams and alerts have a stand-in for each secret.
func LoadOffline(path string, opts ...policy.Option) (*policy.Policy, error) {
	d := newDecoder(path, slog.Default(), nil)
	d.offline = true
	return d.load(opts)
}

// offlineSecret stands in for a secret that is not read.
const offlineSecret = "offline"

// offlineResolver stands in for a resolver that is not asked.
func offlineResolver(from, about string) *policy.Resolver {
	findNothing := func(context.Context, string) (policy.Source, error) { return nil, nil }
	return &policy.Resolver{From: from, About: about, Resolve: findNothing}
}

// Parse is [Load] for a policy in memory; name stands for its path.
func Parse(name string, data []byte, opts ...policy.Option) (*policy.Policy, error) {
	return newDecoder(name, slog.Default(), nil).parse(data, opts)
}

func (d *decoder) load(opts []policy.Option) (*policy.Policy, error) {
	data, err := d.read(d.Path, yamlfile.MaxSize)
	if err != nil {
		return nil, err
	}
	return d.parse(data, opts)
}

func (d *decoder) parse(data []byte, opts []policy.Option) (*policy.Policy, error) {
	root, fault := yamlfile.Parse(data, "policy", "rules")
	if fault != nil {
		fault.File = d.Path
		return nil, (*Error)(fault)
	}
	cfg := d.config(root)
	if d.Err != nil {
		return nil, (*Error)(d.Err)
	}
	p, err := policy.New(cfg, opts...)
	if bad, ok := errors.AsType[*policy.ConfigError](err); ok {
		if bad.Unknown != "" {
			err = fmt.Errorf("%w; %s", err, yamlfile.Suggest(bad.Unknown, bad.Known))
		}
		return nil, &Error{File: d.Path, Line: d.LineOf(bad.Field), Err: err}
	}
	if err != nil {
		return nil, err
	}
	if written, defined := misspelled(p, cfg); written != "" {
		return nil, &Error{
			File: d.Path, Line: lineOfText(root, written),
			Err: fmt.Errorf("%q is not the attribute %q; spell them alike", written, defined),
		}
	}
	if err := d.checkClients(p); err != nil {
		return nil, err
	}
	return p, nil
}

// misspelled finds a name in wide letters, or one that differs from a defined one only in letter case.
// It would pass for one that the application supplies, and so always be absent.
func misspelled(p *policy.Policy, cfg policy.Config) (written, defined string) {
	fold := func(name string) string { return strings.ToLower(norm.NFKC.String(name)) }
	byFolded := map[string]string{}
	for name := range cfg.Attributes {
		byFolded[fold(name)] = name
	}
	for _, a := range p.Attributes() {
		if like := byFolded[fold(a.Name)]; like != "" && cfg.Attributes[a.Name] == nil {
			return a.Name, like
		}
		if narrow := width.Fold.String(a.Name); a.Kind == policy.KindPlain && narrow != a.Name {
			return a.Name, narrow
		}
	}
	return "", ""
}

// lineOfText returns the first line on which text is a name or a value, or 0.
func lineOfText(n *yaml.Node, text string) int {
	if n.Kind == yaml.ScalarNode && n.Value == text {
		return n.Line
	}
	for _, child := range n.Content {
		if line := lineOfText(child, text); line > 0 {
			return line
		}
	}
	return 0
}
