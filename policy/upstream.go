package policy

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
)

// degradedName is the attribute that gives upstreams a verdict's Degraded. No source is asked for it.
const degradedName = "degraded"

type upstream struct {
	Upstream
	match  matcher
	target *url.URL
}

// ParseUpstreamURL reads an http://, https:// or h2c:// URL, which may have a path but no user, query or fragment.
func ParseUpstreamURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	switch {
	// These two do not repeat the text, as it may hold a secret.
	case strings.Contains(text, "@"):
		return nil, errors.New("an upstream's URL cannot hold a user or password")
	case strings.ContainsAny(text, "?#"):
		return nil, errors.New("an upstream's URL cannot hold a query or fragment")
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" && u.Scheme != "h2c":
		return nil, fmt.Errorf("%q is not an http://, https:// or h2c:// URL, such as http://127.0.0.1:3000", text)
	}
	return u, nil
}

// UpstreamURLs returns, parsed, every URL that [Verdict.Upstream] can be. They are read-only.
func (p *Policy) UpstreamURLs() map[string]*url.URL {
	all := make(map[string]*url.URL, len(p.upstreams))
	for _, u := range p.upstreams {
		all[u.URL] = u.target
	}
	return all
}

// Upstreams returns the upstreams in order.
func (p *Policy) Upstreams() []Upstream {
	all := make([]Upstream, len(p.upstreams))
	for i := range p.upstreams {
		all[i] = p.upstreams[i].Upstream
	}
	return all
}

func (c *compiler) upstreams() error {
	c.stage = routing
	for i, written := range c.cfg.Upstreams {
		field := fmt.Sprintf("upstreams[%d]", i)
		target, err := ParseUpstreamURL(written.URL)
		if err != nil {
			return &ConfigError{Field: field + ".url", Err: err}
		}
		match, err := c.matcher(field+".match", written.Match, nil)
		if err != nil {
			return err
		}
		c.policy.upstreams = append(c.policy.upstreams, upstream{written, match, target})
	}
	c.policy.degraded = c.attributes[degradedName]
	return nil
}

// route chooses the upstream of an admitted request.
func (p *Policy) route(v *Verdict) error {
	q := &v.request
	if p.degraded != nil {
		from := len(q.texts)
		q.texts = append(q.texts, v.Degraded...)
		q.respell(p.degraded, from)
		q.slots[p.degraded.Index] = slot{serial: q.serial, from: from, to: len(q.texts)}
	}
	for i := range p.upstreams {
		if u := &p.upstreams[i]; u.match.selects(q, false) {
			v.Upstream = u.URL
			break
		}
	}
	return q.err
}
