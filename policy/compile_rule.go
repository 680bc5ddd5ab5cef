package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/weir/weir"
)

const maxNameLength = 256

// rule compiles r, and adds it to the policy.
func (c *compiler) rule(r *rule) error {
	field := fmt.Sprintf("rules[%d]", r.index)
	for _, step := range []func(string, *rule) error{
		c.name, c.action, c.sync, c.limit, c.selection, c.key, c.normalizer, c.costs, c.plans, c.reserve,
		c.llmCosts, c.settlement, c.blockSchedule, c.reporting,
	} {
		if err := step(field, r); err != nil {
			return err
		}
	}
	c.policy.rules = append(c.policy.rules, r)
	c.policy.byName[r.Name] = r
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

func (c *compiler) sync(field string, r *rule) error {
	if err := oneOf(field+".sync", r.Sync, SyncExact, SyncLease, SyncPeriodic); err != nil {
		return err
	}
	switch {
	case r.SyncEvery != 0 && r.Sync != SyncPeriodic:
		return configErrorf(field+".sync_every", "it has no effect without sync: periodic; add that, or remove it")
	case r.Sync == SyncPeriodic && r.Limiter != nil:
		return configErrorf(field+".sync", "rule %q counts on a Limiter; give that weir.WithPeriodicSync", r.Name)
	}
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
		return configErrorf(field+".max_delay", "only a bucket, such as 10/s, can hold a request, and %q is not one",
			r.Limit)
	}
	c.policy.byLimiter[r.limiter.Name()] = r
	return nil
}

// openLimiter adds the rule's options one at a time, so that an error names the field that causes it.
func (c *compiler) openLimiter(field string, r *rule) (err error) {
	err = oneOf(field+".on_store_error", r.OnStoreError, weir.FailLocal, weir.FailAllow, weir.FailDeny)
	if err != nil {
		return err
	}
	if c.store == nil {
		c.store = weir.NewMemoryStore()
	}
	failureMode := cmp.Or(r.OnStoreError, weir.FailLocal)
	opts := slices.Clip(c.limiter)
	for _, o := range []struct {
		field  string
		set    bool
		option weir.Option
	}{
		{".limit", true, weir.WithStore(c.store)},
		{".on_store_error", r.OnStoreError != "" || !r.Fallback.IsZero(), weir.OnStoreError(failureMode)},
		{".fallback", !r.Fallback.IsZero(), weir.WithFallback(r.Fallback)},
		{".sync", r.Sync == SyncLease, weir.WithLease()},
		{".sync", r.Sync == SyncPeriodic, weir.WithPeriodicSync(weir.DefaultSyncEvery)},
		{".sync_every", r.SyncEvery != 0, weir.WithPeriodicSync(r.SyncEvery)},
	} {
		if !o.set {
			continue
		}
		opts = append(opts, o.option)
		r.limiter, err = weir.New(r.Name, r.Limit, opts...)
		if err != nil {
			return &ConfigError{Field: field + o.field, Err: err}
		}
	}
	r.overridable = r.limiter
	if !r.Fallback.IsZero() { // it is a share of the rule's limit, and would replace an override in an outage
		r.overridable, err = weir.New(r.Name, r.Limit, append(opts, weir.WithFallback(weir.Limit{}))...)
	}
	return err
}

func (c *compiler) selection(field string, r *rule) (err error) {
	r.match, err = c.matcher(field+".match", r.Match, nil)
	if err != nil {
		return err
	}
	return c.exemptions(field, r)
}

func (c *compiler) key(field string, r *rule) error {
	inBody := 0
	for i, name := range r.Key {
		o, err := c.operand(fmt.Sprintf("%s.key[%d]", field, i), name, r.match)
		if err != nil {
			return err
		}
		r.key = append(r.key, o)
		if o.comesFrom(KindBody) {
			inBody++
		}
	}
	if inBody > 0 && inBody == len(r.key) {
		if r.OnMissing == MissingIP || r.OnMissing == MissingSkip {
			return configErrorf(field+".on_missing", "a request that lacks a field of the body is always rejected, "+
				"or leaving it out would gain a budget")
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
		c.policy.ip = c.ip()
	}
	return nil
}

func (c *compiler) normalizer(field string, r *rule) (err error) {
	if r.Normalize == "" {
		return nil
	}
	field += ".normalize"
	r.normalized = slices.IndexFunc(r.key, func(o operand) bool { return o.comesFrom(KindBody) })
	if r.normalized < 0 {
		r.normalized = slices.IndexFunc(r.key, func(o operand) bool { return !o.isAddress() })
	}
	switch {
	case r.normalized < 0:
		return configErrorf(field, "the rule has no key to normalize")
	case c.cfg.Normalizers == nil:
		return configErrorf(field, "%q is unknown, since Config.Normalizers is not set", r.Normalize)
	}
	r.normalize, err = c.cfg.Normalizers(r.Normalize)
	if err != nil {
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
	case r.Response != nil:
		if err := checkHeaders(field+".response.headers", r.Response.Headers); err != nil {
			return err
		}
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
