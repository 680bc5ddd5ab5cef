package policy

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/ipaddr"
)

// A Warning is something in a valid [Config] that is unlikely to be meant.
type Warning struct {
	Field   string // as in a [ConfigError]
	Message string
}

func (w Warning) String() string { return w.Field + ": " + w.Message }

const (
	maxWarnings   = 100
	clientChooses = "a part of the request, which a client can choose unless a proxy in front sets it"
)

// Warnings finds costs that can never fit, rules that can never match, limits that a client can choose,
// and bursts too small for a periodic sync: the first 100.
func (p *Policy) Warnings() []Warning {
	var all []Warning
	add := func(field, message string) {
		if len(all) < maxWarnings {
			all = append(all, Warning{field, message})
		}
	}
	known := p.knownClients()
	for _, r := range p.rules {
		warn := func(field, format string, args ...any) {
			add(fmt.Sprintf("rules[%d].%s", r.index, field),
				fmt.Sprintf("rule %q ", r.Name)+fmt.Sprintf(format, args...))
		}
		r.warnOfCosts(warn)
		r.warnOfSmallBursts(warn)
		p.warnOfMatch(r, warn)
		r.warnOfSources(warn)
		known.warnOfTypos(r, warn)
		r.warnOfBareHeaders(warn)
		r.warnOfOptionalFields(warn)
		const chosen = "takes its %s from " + clientChooses
		if r.LimitFrom != "" && r.limitFrom.clientControls() {
			warn("limit_from", chosen, "limit")
		}
		if r.plans != nil && p.plan.clientControls() {
			warn("plans", chosen, "plan")
		}
		if len(r.Reserve) > 0 && p.priority.clientControls() {
			warn("reserve", chosen, "priority")
		}
		if r.Action == ActionDegrade && (r.MaxDelay > 0 || r.Limit.Algorithm() == weir.AlgoLeakyBucket) {
			warn("action", "never holds a request under degrade, so one that would have waited is degraded")
		}
	}
	if p.shedder != nil && p.priority.clientControls() {
		add("shed", "priority comes from "+clientChooses)
	}
	const mostCompared = 1000 // or the time would grow with the square of their number
	for i := 1; i < len(p.upstreams) && len(all) < maxWarnings; i++ {
		covers := func(u upstream) bool { return u.match.covers(p.upstreams[i].match) }
		if first := slices.IndexFunc(p.upstreams[:min(i, mostCompared)], covers); first >= 0 {
			add(fmt.Sprintf("upstreams[%d]", i), fmt.Sprintf("it is never chosen, "+
				"since upstreams[%d] takes all that it matches", first))
		}
	}
	return all
}

type warnFunc func(field, format string, args ...any)

// warnOfCosts finds each limit that the rule's highest fixed cost is too much for.
func (r *rule) warnOfCosts(warn warnFunc) {
	if len(r.costs) == 0 {
		return
	}
	highest := 0
	for i, c := range r.costs {
		if c.amount > r.costs[highest].amount {
			highest = i
		}
	}
	check := func(limit weir.Limit, whose string) {
		cost := r.costs[highest].amount
		if room := limit.Capacity() - r.reserveFor(normalRank, limit); keepsCount(&limit) && cost > room {
			warn(fmt.Sprintf("cost[%d]", highest), "has a cost of %d that can never fit: "+
				"%v%s admits at most %d at once", cost, limit, whose, room)
		}
	}
	check(r.Limit, "")
	for _, plan := range slices.Sorted(maps.Keys(r.Plans)) {
		check(r.Plans[plan], fmt.Sprintf(" (plan %s)", plan))
	}
}

// warnOfSmallBursts finds each periodic bucket that refills in less time than it takes to hear of a charge.
func (r *rule) warnOfSmallBursts(warn warnFunc) {
	if r.Sync != SyncPeriodic {
		return
	}
	lag := 2 * cmp.Or(r.SyncEvery, weir.DefaultSyncEvery)
	limits := []weir.Limit{r.Limit}
	for _, plan := range slices.Sorted(maps.Keys(r.Plans)) {
		limits = append(limits, r.Plans[plan])
	}
	for _, limit := range limits {
		isBucket := limit.Algorithm() == weir.AlgoTokenBucket || limit.Algorithm() == weir.AlgoLeakyBucket
		if isBucket && float64(limit.Capacity()) < rateOf(limit)*float64(lag) {
			warn("sync", "may admit less than %v, whose burst does not last for two syncs (%v); "+
				"raise the burst, or lower sync_every", limit, lag)
		}
	}
}

// sections names the part of a policy that supplies each kind of attribute.
var sections = map[Kind]string{KindJWT: "jwt", KindClient: "clients", KindCountry: "geoip"}

// warnOfSources finds a key or a limit that is read from an identity which nothing looks up.
func (r *rule) warnOfSources(warn warnFunc) {
	check := func(field string, read *Attribute) {
		for _, a := range read.withSources() {
			if sections[a.Kind] != "" && a.resolver == nil {
				warn(field, "never finds %s unless the application supplies it: the policy has no %s",
					a.Name, sections[a.Kind])
			}
			warnOfBareHeader(warn, field, a)
		}
	}
	for i, part := range r.key {
		check(fmt.Sprintf("key[%d]", i), part.Attribute)
	}
	if r.LimitFrom != "" {
		check("limit_from", r.limitFrom.Attribute)
	}
}

func warnOfBareHeader(warn warnFunc, field string, a *Attribute) {
	name := strings.ToLower(a.Name)
	if a.Kind == KindPlain && a.firstOf == nil &&
		(strings.HasPrefix(name, "x-") || name == "authorization" || name == "user-agent") {
		warn(field, "never finds %s unless the application supplies it; the header is header.%s", a.Name, name)
	}
}

func (r *rule) warnOfBareHeaders(warn warnFunc) {
	check := func(field string, m matcher) {
		for _, c := range m {
			warnOfBareHeader(warn, field+"."+c.Name, c.Attribute)
		}
	}
	check("match", r.match)
	for _, e := range r.unless {
		check(e.field, e.matcher)
	}
	check("refund_if", r.refundIf)
}

// warnOfOptionalFields finds what a client can avoid by leaving a field out of the body.
func (r *rule) warnOfOptionalFields(warn warnFunc) {
	const avoids = "reads %s, and a client that leaves the field out avoids %s"
	check := func(field string, m matcher, absent bool, avoided string) {
		for _, c := range m {
			if c.comesFrom(KindBody) && c.absent == absent {
				warn(field+"."+c.Name, avoids, c.Name, avoided)
			}
		}
	}
	check("match", r.match, false, "the rule")
	for _, e := range r.unless {
		check(e.field, e.matcher, true, "the rule")
	}
	for i, cost := range r.costs {
		field := fmt.Sprintf("cost[%d]", i)
		check(field+".match", cost.match, false, "this cost")
		if cost.from.Attribute != nil && cost.from.comesFrom(KindBody) {
			warn(field, avoids, cost.from.Name, "this cost, and pays 1")
		}
	}
}

func (p *Policy) warnOfMatch(r *rule, warn warnFunc) {
	for _, e := range r.unless {
		if e.covers(r.match) {
			warn(e.field, "can never match: unless exempts all that match selects")
		}
	}
	for i := range r.match {
		c := &r.match[i]
		onlyAbsent := !c.present && len(c.exact)+len(c.patterns)+len(c.ranges.Prefixes())+len(c.lists) == 0
		inKey := slices.ContainsFunc(r.key, func(o operand) bool { return o.Attribute == c.Attribute })
		switch {
		case onlyAbsent && r.OnMissing == MissingSkip && inKey:
			warn("match."+c.Name, "can never match: it wants %s absent, and skips requests that lack it", c.Name)
		case c.absent:
		case sections[c.Kind] != "" && c.resolver == nil:
			warn("match."+c.Name, "can never match unless the application supplies %s: the policy has no %s",
				c.Name, sections[c.Kind])
		case c.Kind == KindPathParam && c.path == nil:
			warn("match."+c.Name, "can never match unless the application supplies %s: its path has no {%s}",
				c.Name, c.Field)
		}
	}
}

// covers reports whether m is sure to hold wherever other does.
func (m matcher) covers(other matcher) bool {
	for i := range m {
		c := &m[i]
		implied := slices.ContainsFunc(other, func(o condition) bool {
			return o.Attribute == c.Attribute && c.covers(&o)
		})
		if !implied && (!c.present || !c.absent) {
			return false
		}
	}
	return true
}

func (c *condition) covers(other *condition) bool {
	if other.absent && !c.absent || other.present && !c.present {
		return false
	}
	return c.present ||
		every(other.exact, c.coversText) && every(other.lists, c.coversList) &&
			every(other.patterns, c.coversPattern) && every(other.ranges.Prefixes(), c.coversRange)
}

func (c *condition) coversText(v string) bool {
	_, found := slices.BinarySearch(c.exact, v)
	return found || matchesAny(c.patterns, v)
}

func (c *condition) coversPattern(other pattern) bool {
	return slices.ContainsFunc(c.patterns, func(p pattern) bool {
		return slices.Equal(p, other) || len(p) == 2 && p[0].kind == literalPart && p[1].kind == starPart &&
			other[0].kind == literalPart && strings.HasPrefix(other[0].text, p[0].text)
	})
}

func (c *condition) coversList(other *AddressList) bool { return slices.Contains(c.lists, other) }

func (c *condition) coversRange(other netip.Prefix) bool {
	own := c.ranges.Prefixes()
	i := ipaddr.LastStartingBy(own, other.Addr())
	return i >= 0 && own[i].Contains(other.Addr()) && own[i].Bits() <= other.Bits()
}

func every[T any](items []T, holds func(T) bool) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !holds(item) })
}
