package policy

import (
	"fmt"
	"maps"
	"slices"
)

// A resolver is a compiled Resolver.
type resolver struct {
	*Resolver
	from *Attribute
	ip   *Attribute // set for ResolveWithIP
}

// A resolution is a resolver's answer for one request.
type resolution struct {
	by  *resolver
	src Source
	err error
}

// derive finds the values of a unless the source gave it some, at q.texts[from:].
// It returns where they start, since the attributes that they come from go before them.
func (q *request) derive(a *Attribute, from int) int {
	if q.err != nil || anyPresent(q.texts[from:]) {
		return from
	}
	if a.resolver != nil {
		src := q.resolve(a.resolver)
		if from = len(q.texts); src == nil {
			return from
		}
		if texts, err := src.AppendValues(q.texts, a); err != nil {
			q.fail(err)
		} else {
			q.texts = texts
		}
		return from
	}
	for _, other := range a.firstOf {
		if values := q.values(other); anyPresent(values) {
			from = len(q.texts)
			q.texts = append(q.texts, values...)
			return from
		}
	}
	return len(q.texts)
}

func (q *request) resolve(r *resolver) Source {
	for _, known := range q.resolved {
		if known.by == r {
			q.fail(known.err)
			return known.src
		}
	}
	value := q.only(r.from, q.values(r.from))
	if value == "" || q.err != nil {
		return nil
	}
	if r.from.Kind == KindIP && q.addr.Is6() {
		value = q.keep(q.addr.AppendTo(q.scratch[:0]))
	}
	src, err := r.call(q, value)
	if err != nil {
		src, q.err = nil, err
	}
	q.resolved = append(q.resolved, resolution{r, src, err})
	return src
}

func (r *resolver) call(q *request, value string) (Source, error) {
	if r.ip == nil {
		return r.Resolve(q.ctx, value)
	}
	ip := q.values(r.ip)[0]
	if q.err != nil {
		return nil, q.err
	}
	return r.ResolveWithIP(q.ctx, value, ip)
}

// definitions checks every own attribute and resolver, whether a rule uses it or not.
func (c *compiler) definitions() error {
	for _, name := range slices.Sorted(maps.Keys(c.cfg.Attributes)) {
		field := "attributes." + name
		switch a, err := parseAttribute(field, name); {
		case err != nil:
			return err
		case a.Kind != KindPlain || name == degradedName:
			return configErrorf(field, "%s is built in; choose a plain name of your own, such as user", a.Name)
		case len(c.cfg.Attributes[name]) == 0:
			return configErrorf(field, "the list is empty; name the attributes that it stands for")
		}
		if _, err := c.attribute(field, name); err != nil {
			return err
		}
	}
	for _, k := range []Kind{KindJWT, KindClient, KindCountry} {
		if _, err := c.resolver(k); err != nil {
			return err
		}
	}
	return nil
}

// attribute returns the policy's Attribute of a name, linked to what it is derived from.
func (c *compiler) attribute(field, name string) (*Attribute, error) {
	a, err := parseAttribute(field, name)
	switch {
	case err != nil:
		return nil, err
	case c.stage != settling && a.Kind == KindResponse:
		return nil, configErrorf(field, "%s is not known yet when a request is judged", a.Name)
	case c.stage != routing && a.Name == degradedName:
		return nil, configErrorf(field, "degraded is known only once a request is judged, to the match of an upstream")
	case c.stage == settling && a.Kind != KindResponse && (a.Kind != KindPlain || c.definition(a.Name) != nil):
		return nil, configErrorf(field, "%s belongs to the request; name a part of the response, such as response.status", a.Name)
	}
	if known := c.attributes[a.Name]; known != nil {
		if known.origins == 0 {
			return nil, configErrorf(field, "%s depends on itself", a.Name)
		}
		return known, nil
	}
	origins := c.intern(a).origins
	a.origins = 0 // until it is linked
	if a.resolver, err = c.resolver(a.Kind); err != nil {
		return nil, err
	}
	for i, name := range c.definition(a.Name) {
		other, err := c.input(fmt.Sprintf("attributes.%s[%d]", a.Name, i), name)
		if err != nil {
			return nil, err
		}
		a.firstOf, origins = append(a.firstOf, other), origins|other.origins
	}
	a.origins = origins
	return a, nil
}

// input resolves an attribute that another is derived from.
func (c *compiler) input(field, name string) (*Attribute, error) {
	a, err := c.attribute(field, name)
	if err == nil && a.Kind == KindPathParam {
		return nil, configErrorf(field, "%s has a value only within a rule whose path captures it", a.Name)
	}
	return a, err
}

func (c *compiler) definition(name string) []string {
	if list, ok := c.cfg.Attributes[name]; ok {
		return list
	}
	if c.cfg.Client != nil && (name == "plan" || name == "priority") {
		return []string{"client." + name}
	}
	return nil
}

// resolver returns the resolver of a kind of attribute, or nil.
func (c *compiler) resolver(k Kind) (*resolver, error) {
	var (
		written *Resolver
		field   string
	)
	switch k {
	case KindJWT:
		written, field = c.cfg.JWT, "jwt"
	case KindClient:
		written, field = c.cfg.Client, "clients.by"
	case KindCountry:
		written, field = c.cfg.Country, "geoip"
	default:
	}
	switch known := c.resolvers[k]; {
	case written == nil:
		return nil, nil
	case (written.Resolve == nil) == (written.ResolveWithIP == nil):
		return nil, configErrorf(field, "the Resolver needs either Resolve or ResolveWithIP")
	case known != nil && known.from == nil:
		return nil, configErrorf(field, "%s depends on itself", written.From)
	case known != nil:
		return known, nil
	}
	r := &resolver{Resolver: written}
	if written.ResolveWithIP != nil {
		r.ip = c.intern(&Attribute{Name: "ip", Kind: KindIP})
	}
	c.resolvers[k] = r
	var err error
	r.from, err = c.input(field, written.From)
	return r, err
}
