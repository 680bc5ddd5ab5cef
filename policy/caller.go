package policy

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/rulekey"
)

// A Caller is someone as an operator knows them. Values are spelled and normalized as a request's are.
type Caller struct {
	// Rule is the one rule meant. If it is empty, all are for which Attributes make a key.
	Rule string
	// Key has the parts of Rule's key in order, in place of naming them in Attributes.
	Key        []string
	Attributes map[string]string
	// ID is an [Override]'s ID, in place of Key. Its caller's key need not be known.
	ID string
	// KnownKey is the [Count] Key whose [rulekey.ID] is ID, if that is known. It lets ID name a count of Rule too.
	KnownKey string
}

func (c Caller) byAttributesAlone() bool { return c.Rule == "" && c.ID == "" && len(c.Key) == 0 }

// A Count is one key's budget under one rule.
type Count struct {
	Rule string
	Key  string // as in a [Standing]
}

// Counts returns the budgets that are the caller's own: at least one, or an error that wraps
// [ErrBadRequest] or is a resolver's. That of a rule with no key is meant only by naming the rule alone.
// Of a key that is given only in part, those under a listed ban are found: see [Policy.Caveats].
func (p *Policy) Counts(ctx context.Context, c Caller) ([]Count, error) {
	return p.findCounts(ctx, c, countsInUse)
}

// A countScope says which of a caller's counts are wanted.
type countScope uint8

const (
	countsInUse countScope = iota
	countsNamed            // also those that no request reaches, since an override may be stored on one
	countsMet              // also those of the rules with no key that the caller may meet
)

func (p *Policy) countByID(ctx context.Context, c Caller) ([]Count, error) {
	r, err := p.ruleNamed(c.Rule)
	if err != nil || len(c.Key) > 0 {
		return nil, badRequestf("an id goes with the name of one of the policy's rules, and with no key")
	}
	if rulekey.ID(c.KnownKey) != c.ID {
		if c.KnownKey, err = p.bannedKey(ctx, r, c.ID); err != nil {
			return nil, err
		}
	}
	return []Count{{r.Name, c.KnownKey}}, nil
}

func (p *Policy) counts(ctx context.Context, c Caller, scope countScope) ([]Count, error) {
	if c.ID != "" {
		return p.countByID(ctx, c)
	}
	src, rules, err := p.readCaller(c)
	if err != nil {
		return nil, err
	}
	v := p.newVerdict(ctx, src)
	defer v.recycle()
	var (
		counts []Count
		q      = &v.request
		// partial is set if only part of some key is given, and own if a count is not just everyone's.
		partial, own bool
	)
	for _, r := range rules {
		if c.Rule == "" && (len(r.key) == 0 && scope != countsMet || !r.mayConcern(q)) {
			continue
		}
		if c.Rule == "" && scope != countsMet && r.countsByNetwork() && src["network"] == "" {
			continue // one address does not stand for its neighbours
		}
		lacking := p.lacking(r, q, scope)
		switch {
		case lacking == "":
			key, _ := p.keyFor(r, q)
			counts = append(counts, Count{r.Name, key})
			own = own || len(r.key) > 0 || r.Limit.Algorithm() == weir.AlgoBlocked
		case c.Rule != "":
			q.fail(badRequestf("rule %q counts by %s; give %s", r.Name, strings.Join(r.Key, " and "), lacking))
		default:
			partial = partial || slices.ContainsFunc(r.key, func(o operand) bool { return o.value(q) != "" })
		}
	}
	if len(counts) == 0 || partial && !own {
		q.fail(badRequestf("these attributes make the key of no rule that applies; the keys are %s", p.keyNames()))
	}
	if q.err == nil && scope != countsMet && counts[0].Key == "" && len(c.Attributes) > 0 {
		return nil, badRequestf("rule %q has no key, so its one budget is everyone's; to mean that, name no caller",
			counts[0].Rule)
	}
	return counts, q.err
}

func (p *Policy) keyNames() string {
	var names []string
	for _, r := range p.rules {
		if name := strings.Join(r.Key, " with "); name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

func (p *Policy) ruleNamed(name string) (*rule, error) {
	names := make([]string, len(p.rules))
	for i, r := range p.rules {
		names[i] = r.Name
		if strings.EqualFold(r.Name, name) {
			return r, nil
		}
	}
	return nil, badRequestf("the policy has no rule named %.64q; it has %s", name, summary(names))
}

// readCaller returns a caller's attributes, and the rules to consider.
func (p *Policy) readCaller(c Caller) (Map, []*rule, error) {
	src, rules := Map{}, p.rules
	for _, written := range slices.Sorted(maps.Keys(c.Attributes)) {
		name := CanonicalName(written)
		if _, twice := src[name]; twice {
			return nil, nil, badRequestf("an attribute is given twice")
		}
		if isRange(name, c.Attributes[written]) {
			return nil, nil, badRequestf("ip is not an IP address; to limit or block a range, write a rule that matches it")
		}
		src[name] = c.Attributes[written]
		if src[name] == "" {
			// Taken for absent, an unset shell variable would name everyone at an address.
			return nil, nil, badRequestf("an attribute has no value; write name=value")
		}
		used := slices.ContainsFunc(p.attributes, func(a *Attribute) bool { return a.Name == name })
		if kindOfName[name] == KindPlain && !used {
			return nil, nil, badRequestf("the policy does not use the attribute %.16q; its rules' keys are %s",
				name, p.keyNames())
		}
	}
	r, err := p.ruleNamed(c.Rule)
	switch {
	case c.Rule == "" && (len(c.Key) > 0 || len(src) == 0):
		return nil, nil, badRequestf("name a caller by attributes, such as ip or user, or by a rule and its key")
	case c.Rule == "":
	case err != nil:
		return nil, nil, err
	case len(c.Key) > 0 && len(c.Key) != len(r.key) || slices.Contains(c.Key, ""):
		return nil, nil, badRequestf("the key of rule %q has %d parts (%s); give a value for each",
			r.Name, len(r.key), strings.Join(r.Key, ", "))
	default:
		rules = []*rule{r}
		for i, part := range c.Key {
			src[r.key[i].Name] = part
		}
	}
	for _, a := range p.attributes {
		if value, ok := src[a.Name]; ok {
			src[a.Name] = spellAsDerived(a, value)
		}
	}
	return src, rules, nil
}

// isRange reports whether an operator has given a range of addresses, other than one client's /64.
func isRange(name, value string) bool {
	return name == "ip" && strings.Contains(withoutPrefixLength(value), "/")
}

// withoutPrefixLength returns the address in an IPv6 client's key.
func withoutPrefixLength(key string) string {
	return strings.TrimSuffix(strings.TrimSuffix(key, "/64"), "/128")
}

// spellAsDerived gives a value the spelling that a request's would have on its way through
// the attributes that a stands for, if they agree on one. An address may be written as its /64.
func spellAsDerived(a *Attribute, value string) string {
	if a.comesFrom(KindIP) {
		var q request
		if key := q.readAddr(withoutPrefixLength(value)); q.err == nil && a.Kind == KindIP {
			return q.addr.String()
		} else if q.err == nil {
			return key
		}
	}
	var spellings []string
	for _, other := range a.firstOf {
		if other.Kind != KindIP {
			spellings = append(spellings, canonicalValue(other.Kind, spellAsDerived(other, value)))
		}
	}
	if len(slices.Compact(spellings)) == 1 {
		return spellings[0]
	}
	return value
}

// mayConcern reports whether r could apply to a caller of whom only some attributes are known.
// A rule that is no caller's own, or that only blocks or exempts, has to be known to select them.
func (r *rule) mayConcern(q *request) bool {
	if !r.match.selects(q, true) {
		return false
	}
	if len(r.key) > 0 && r.Limit.Algorithm() != weir.AlgoBlocked {
		return true
	}
	for i := range r.match {
		if c := &r.match[i]; (!c.describesCall() || !keepsCount(&r.Limit)) && c.test(q) == holdsForNone {
			return false
		}
	}
	return !r.unless.exempts(q)
}

// lacking names an attribute without which the caller has no key under r, or is "".
// The ip stands in only if no other part of the key is given.
func (p *Policy) lacking(r *rule, q *request, scope countScope) (name string) {
	byIP := len(r.key) > 0 && r.OnMissing == MissingIP && q.values(p.ip)[0] != ""
	for i := range r.key {
		o := &r.key[i]
		absent := o.value(q) == ""
		if absent {
			name = o.Name
			byIP = byIP && (scope == countsNamed || !r.requires(o.Attribute))
		}
		byIP = byIP && (o.isAddress() || absent && !o.comesFrom(KindBody) && !o.comesFrom(KindLLM))
	}
	if byIP {
		return ""
	}
	return name
}

// requires reports whether r applies only to requests that have a.
func (r *rule) requires(a *Attribute) bool {
	if r.unless.exemptsAllWithout(a) {
		return true
	}
	return slices.ContainsFunc(r.match, func(c condition) bool { return c.Attribute == a && !c.absent })
}
