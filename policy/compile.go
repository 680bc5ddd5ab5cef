package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/textproto"
	"slices"
	"strings"

	"github.com/weir/weir"
)

const maxNameLength = 256

// A compiler turns a Config into a Policy. Its methods take the field that they
// are compiling, to name it in an error.
type compiler struct {
	options
	policy     *Policy
	cfg        *Config
	attributes map[string]*Attribute
	names      map[string]bool // of rules, in lower case
	stage      stage
	resolvers  map[Kind]*resolver
}

// A stage is when the attributes being compiled are read.
type stage uint8

const (
	judging stage = iota
	routing
	settling
)

func newCompiler(cfg *Config, o options) *compiler {
	return &compiler{
		options: o, cfg: cfg, policy: &Policy{byName: map[string]*rule{}, byLimiter: map[string]*rule{}},
		attributes: map[string]*Attribute{}, names: map[string]bool{}, resolvers: map[Kind]*resolver{},
	}
}

func compile(cfg Config, o options) (*Policy, error) {
	// A compiler of their own checks the definitions, so that the policy lists only those that it uses.
	if err := newCompiler(&cfg, o).definitions(); err != nil {
		return nil, err
	}
	c := newCompiler(&cfg, o)
	p := c.policy
	p.observers = o.observers
	p.identity = Identity{cfg.TrustedProxies, cfg.Attributes, cfg.JWT, cfg.Client, cfg.Country}
	if err := c.proxies(cfg); err != nil {
		return nil, err
	}
	steps := []func(string, *rule) error{c.name, c.action, c.limit, c.selection, c.key, c.normalizer, c.costs, c.plans, c.reserve, c.settlement}
	for i, written := range cfg.Rules {
		r := &rule{Rule: written, index: i}
		field := fmt.Sprintf("rules[%d]", i)
		for _, step := range steps {
			if err := step(field, r); err != nil {
				return nil, err
			}
		}
		p.rules, p.byName[r.Name] = append(p.rules, r), r
	}
	if err := cmp.Or(c.shedding(), c.upstreams(), c.tickets()); err != nil {
		return nil, err
	}
	c.followOverrides()
	p.store = c.store
	p.index, p.shadows = buildIndex(p.rules, false), buildIndex(p.rules, true)
	return p, nil
}

func (c *compiler) proxies(cfg Config) error {
	var ranges []netip.Prefix
	for i, text := range cfg.TrustedProxies {
		var err error
		if ranges, err = appendRange(ranges, text); err != nil {
			return &ConfigError{Field: fmt.Sprintf("trusted_proxies[%d]", i), Err: err}
		}
	}
	header := cmp.Or(cfg.ClientIPHeader, "X-Forwarded-For")
	switch {
	case !isToken(header):
		return configErrorf("client_ip_header", "%q is not a header name", header)
	case cfg.ClientIPHeader != "" && len(ranges) == 0:
		return configErrorf("client_ip_header", "it is read only from trusted proxies, and there are none; list them in trusted_proxies")
	}
	c.policy.trusted, c.policy.clientIPHeader = newAddrSet(ranges), textproto.CanonicalMIMEHeaderKey(header)
	return nil
}

func notInRuleName(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }

func (c *compiler) name(field string, r *rule) error {
	if r.Name == "" && r.Limiter != nil {
		r.Name = r.Limiter.Name()
	}
	field += ".name"
	lower := strings.ToLower(r.Name)
	switch {
	case r.Name == "":
		return configErrorf(field, "a rule needs a name, under which its counts are kept")
	case len(r.Name) > maxNameLength:
		return configErrorf(field, "the name is %d bytes long; the most is %d", len(r.Name), maxNameLength)
	case strings.ContainsFunc(r.Name, notInRuleName):
		return configErrorf(field, `%q cannot go in a RateLimit header; use printable ASCII with no " or \`, r.Name)
	case c.names[lower]:
		return configErrorf(field, "an earlier rule is also named %q; give each its own name", r.Name)
	}
	c.names[lower] = true
	return nil
}

func (c *compiler) limit(field string, r *rule) error {
	switch {
	case r.Limiter != nil && !r.Limit.IsZero() && r.Limit != r.Limiter.Limit():
		return configErrorf(field+".limit", "rule %q has both a Limit and a Limiter; set one", r.Name)
	case r.Limiter != nil:
		r.limiter, r.overridable, r.Limit = r.Limiter, r.Limiter, r.Limiter.Limit()
	case r.Limit.IsZero():
		return configErrorf(field+".limit", "rule %q needs a limit, such as 100/min", r.Name)
	default:
		if err := c.openLimiter(field, r); err != nil {
			return err
		}
	}
	algorithm := r.Limit.Algorithm()
	switch {
	case c.policy.byLimiter[r.limiter.Name()] != nil:
		return configErrorf(field+".limit", "an earlier rule also counts on the limiter %q", r.limiter.Name())
	case r.MaxDelay < 0:
		return configErrorf(field+".max_delay", "%v is negative", r.MaxDelay)
	case r.MaxDelay > 0 && algorithm != weir.AlgoTokenBucket && algorithm != weir.AlgoLeakyBucket:
		return configErrorf(field+".max_delay", "only a bucket, such as 10/s, can hold a request, and %q is not one", r.Limit)
	}
	c.policy.byLimiter[r.limiter.Name()] = r
	return nil
}

// openLimiter adds the rule's options one at a time, so that an error is laid to the field that causes it.
func (c *compiler) openLimiter(field string, r *rule) (err error) {
	if err = oneOf(field+".on_store_error", r.OnStoreError, weir.FailLocal, weir.FailAllow, weir.FailDeny); err != nil {
		return err
	}
	if err = oneOf(field+".sync", r.Sync, SyncExact, SyncLease); err != nil {
		return err
	}
	if c.store == nil {
		c.store = weir.NewMemoryStore()
	}
	opts := slices.Clip(c.limiter)
	for _, o := range []struct {
		field  string
		set    bool
		option weir.Option
	}{
		{".limit", true, weir.WithStore(c.store)},
		{".on_store_error", r.OnStoreError != "" || !r.Fallback.IsZero(), weir.OnStoreError(cmp.Or(r.OnStoreError, weir.FailLocal))},
		{".fallback", !r.Fallback.IsZero(), weir.WithFallback(r.Fallback)},
		{".sync", r.Sync == SyncLease, weir.WithLease()},
	} {
		if !o.set {
			continue
		}
		opts = append(opts, o.option)
		if r.limiter, err = weir.New(r.Name, r.Limit, opts...); err != nil {
			return &ConfigError{Field: field + o.field, Err: err}
		}
	}
	r.overridable, err = withoutFallback(r, opts)
	return err
}

// oneOf checks that a word, unless it is empty, is one of those known.
func oneOf[Word ~string](field string, word Word, known ...Word) error {
	if word == "" || slices.Contains(known, word) {
		return nil
	}
	names := make([]string, len(known))
	for i, w := range known {
		names[i] = string(w)
	}
	last := len(names) - 1
	return &ConfigError{
		Field: field, Err: fmt.Errorf("%q is not %s or %s", word, strings.Join(names[:last], ", "), names[last]),
		Unknown: string(word), Known: names,
	}
}

func (c *compiler) selection(field string, r *rule) (err error) {
	if r.match, err = c.matcher(field+".match", r.Match, nil); err != nil {
		return err
	}
	r.unless, err = c.matcher(field+".unless", r.Unless, r.match)
	return err
}

func (c *compiler) key(field string, r *rule) error {
	for i, name := range r.Key {
		o, err := c.operand(fmt.Sprintf("%s.key[%d]", field, i), name, r.match)
		if err != nil {
			return err
		}
		r.key = append(r.key, o)
	}
	inBody := 0
	for _, o := range r.key {
		if o.from(KindBody) {
			inBody++
		}
	}
	if inBody > 0 && inBody == len(r.key) {
		if r.OnMissing == MissingIP || r.OnMissing == MissingSkip {
			return configErrorf(field+".on_missing", "a request that lacks a field of the body is always rejected, or leaving it out would gain a budget")
		}
		r.OnMissing = cmp.Or(r.OnMissing, MissingReject)
	}
	r.OnMissing = cmp.Or(r.OnMissing, MissingIP)
	if err := oneOf(field+".on_missing", r.OnMissing, MissingIP, MissingSkip, MissingReject); err != nil {
		return err
	}
	if len(r.key) > 0 && (r.OnMissing != MissingSkip || inBody > 0) {
		c.policy.preflight = c.intern(&Attribute{Name: "preflight", Kind: KindPreflight})
	}
	if len(r.key) > 0 && r.OnMissing == MissingIP {
		c.policy.ip = c.intern(&Attribute{Name: "ip", Kind: KindIP})
	}
	return nil
}

func (c *compiler) normalizer(field string, r *rule) (err error) {
	if r.Normalize == "" {
		return nil
	}
	field += ".normalize"
	if r.normalized = slices.IndexFunc(r.key, func(o operand) bool { return o.from(KindBody) }); r.normalized < 0 {
		r.normalized = slices.IndexFunc(r.key, func(o operand) bool { return o.Kind != KindIP })
	}
	switch {
	case r.normalized < 0:
		return configErrorf(field, "the rule has no key to normalize")
	case c.cfg.Normalizers == nil:
		return configErrorf(field, "%q is unknown, since Config.Normalizers is not set", r.Normalize)
	}
	if r.normalize, err = c.cfg.Normalizers(r.Normalize); err != nil {
		return &ConfigError{Field: field, Err: err}
	}
	return nil
}

func (c *compiler) action(field string, r *rule) error {
	r.Action = cmp.Or(r.Action, ActionReject)
	r.advisory, r.shadow = r.Action != ActionReject, r.Action == ActionShadow
	r.visible = !r.advisory && !r.HideHeaders
	switch {
	case r.BlockFor < 0 || r.BlockFor > weir.MaxPause:
		return configErrorf(field+".block_for", "%v is not a time from 0 to 100 years", r.BlockFor)
	case r.Response != nil && r.Response.Status != 0 && (r.Response.Status < 200 || r.Response.Status > 599):
		return configErrorf(field+".response.status", "%d is not a status from 200 to 599", r.Response.Status)
	}
	return oneOf(field+".action", r.Action, ActionReject, ActionDegrade, ActionShadow)
}

func (c *compiler) costs(ruleField string, r *rule) error {
	for i, written := range r.Cost {
		field := fmt.Sprintf("%s.cost[%d]", ruleField, i)
		match, err := c.matcher(field+".match", written.Match, r.match)
		if err != nil {
			return err
		}
		cost := costCase{match: match, amount: written.Amount}
		switch {
		case i > 0 && len(r.Cost[i-1].Match) == 0:
			err = configErrorf(field, "it is never reached, since the entry before it has no match")
		case written.Amount < 0 || written.Amount > weir.MaxCost:
			err = configErrorf(field+".cost", "%d is not a cost from 0 to %d", written.Amount, int64(weir.MaxCost))
		case written.Attribute != "" && written.Amount != 0:
			err = configErrorf(field+".cost", "it has both an Amount and an Attribute; set one")
		case written.Attribute != "":
			cost.from, err = c.operand(field+".cost", written.Attribute, match, r.match)
		}
		if err != nil {
			return err
		}
		r.costs = append(r.costs, cost)
	}
	return nil
}

// operand resolves a name. A path.<name> comes from the first scope whose path captures it.
func (c *compiler) operand(field, name string, scopes ...matcher) (operand, error) {
	a, err := c.attribute(field, name)
	if err != nil {
		return operand{}, err
	}
	o := operand{Attribute: a}
	if a.Kind != KindPathParam {
		return o, nil
	}
	var others []string
	for _, m := range scopes {
		if len(m) == 0 || m[0].Kind != KindPath {
			continue
		}
		for _, p := range m[0].patterns {
			if p.captures(a.Field) {
				o.path, o.capturing = m[0].Attribute, append(o.capturing, p)
			}
			for _, part := range p {
				if part.kind == segmentPart {
					others = append(others, "path."+part.text)
				}
			}
		}
		if o.path != nil {
			return o, nil
		}
	}
	if len(others) > 0 {
		return o, &ConfigError{Field: field, Err: fmt.Errorf("the rule's path has no {%s}", a.Field), Unknown: a.Name, Known: others}
	}
	return o, nil
}

// intern returns the policy's one Attribute of a's name.
func (c *compiler) intern(a *Attribute) *Attribute {
	if c.attributes[a.Name] == nil {
		a.Index, a.origins = len(c.policy.attributes), 1<<a.Kind
		c.attributes[a.Name], c.policy.attributes = a, append(c.policy.attributes, a)
	}
	return c.attributes[a.Name]
}
