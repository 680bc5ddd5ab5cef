package replay

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

const jwtAttributes = "jwt.*"

// presence is what the logs have shown of one attribute.
type presence struct{ asked, found bool }

// A Lookup counts what became of the questions to one of a policy's resolvers.
type Lookup struct {
	Attributes string `json:"attributes"` // "jwt.*", "client.*" or "country"
	Source     string `json:"source"`
	Answered   int64  `json:"answered"`
	Unanswered int64  `json:"unanswered"` // an unknown key, or a token that is invalid or has expired
	Withheld   int64  `json:"withheld"`   // not asked, since that takes the network
}

// isRemote says whether r asks over the network: a client service, or a JWKS.
func isRemote(r *policy.Resolver) bool {
	return r.ResolveWithIP != nil || strings.HasPrefix(r.About, "the keys at ")
}

// watchResolvers counts each resolver's answers, and keeps them off the network unless
// opts allow it. It changes them in place: the policy was compiled for this replay alone.
func watchResolvers(id policy.Identity, opts Options) map[policy.Kind]*Lookup {
	lookups := map[policy.Kind]*Lookup{}
	watch := func(kind policy.Kind, attributes string, r *policy.Resolver) {
		if r == nil {
			return
		}
		l, original, remote := &Lookup{Attributes: attributes, Source: r.About}, *r, isRemote(r)
		lookups[kind] = l
		ask := func(ctx context.Context, value, ip string) (src policy.Source, err error) {
			switch {
			case remote && opts.Online == nil:
				l.Withheld++
				return nil, nil
			case remote && l.Answered+l.Unanswered == 0:
				opts.Online(fmt.Sprintf("For %s, replay is using %s.", attributes, l.Source))
			}
			if original.Resolve != nil {
				src, err = original.Resolve(ctx, value)
			} else {
				src, err = original.ResolveWithIP(ctx, value, ip)
			}
			if src == nil {
				l.Unanswered++
			} else {
				l.Answered++
			}
			return src, err
		}
		if r.ResolveWithIP != nil {
			r.ResolveWithIP = ask
		} else {
			r.Resolve = func(ctx context.Context, value string) (policy.Source, error) { return ask(ctx, value, "") }
		}
	}
	watch(policy.KindJWT, jwtAttributes, id.JWT)
	watch(policy.KindClient, "client.*", id.Client)
	watch(policy.KindCountry, "country", id.Country)
	return lookups
}

// lacks says whether the policy looked for the named attribute, and never had it from a line or by deriving it.
func (j *judge) lacks(name string) bool {
	name = policy.CanonicalName(name)
	attributes, id := j.policy.Attributes(), j.policy.Identity()
	i := slices.IndexFunc(attributes, func(a *policy.Attribute) bool { return a.Name == name })
	if i < 0 || !j.presence[i].asked || j.presence[i].found || attributes[i].Kind == policy.KindPreflight {
		return false
	}
	if l := j.lookups[attributes[i].Kind]; l != nil {
		return l.Answered == 0
	}
	origins, defined := id.Attributes[name]
	if !defined && id.Client != nil && (name == "plan" || name == "priority") {
		origins = []string{"client." + name}
	}
	return !slices.ContainsFunc(origins, func(origin string) bool { return !j.lacks(origin) })
}

// reportGaps names what the logs could not tell the policy.
func (j *judge) reportGaps() {
	r := &j.report
	for _, a := range j.policy.Attributes() {
		if j.lacks(a.Name) {
			r.AbsentAttributes = append(r.AbsentAttributes, a.Name)
		}
	}
	for i, rule := range j.policy.Rules() {
		for _, name := range attributesOf(rule) {
			if slices.Contains(r.AbsentAttributes, name) {
				r.Rules[i].Lacks = append(r.Rules[i].Lacks, name)
			}
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(j.lookups)) {
		if l := j.lookups[kind]; l.Answered+l.Unanswered+l.Withheld > 0 {
			r.Lookups = append(r.Lookups, *l)
		}
	}
}

// attributesOf returns the canonical names of all that a rule reads.
func attributesOf(rule policy.Rule) []string {
	names := append([]string{rule.Settle, rule.LimitFrom}, rule.Key...)
	matches := []policy.Match{rule.Match, rule.Unless, rule.RefundIf}
	for _, cost := range rule.Cost {
		names, matches = append(names, cost.Attribute), append(matches, cost.Match)
	}
	for _, match := range matches {
		names = slices.AppendSeq(names, maps.Keys(match))
	}
	if len(rule.Plans) > 0 {
		names = append(names, "plan")
	}
	if len(rule.Reserve) > 0 {
		names = append(names, "priority")
	}
	for i, name := range names {
		names[i] = policy.CanonicalName(name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func whyNotJudged(rule policy.Rule) string {
	if rule.Limit.Algorithm() == weir.AlgoConcurrent {
		return "a log does not show which requests were in flight together"
	}
	return ""
}
