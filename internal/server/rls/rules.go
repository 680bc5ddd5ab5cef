package rls

import (
	"maps"
	"slices"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

// A ruleSet is what the service needs to know of a policy's rules.
type ruleSet struct {
	policy    *policy.Policy
	rules     []rule // by Standing.Index
	readsHits bool   // some rule says what it does with hits_addend
	unsent    *unsentWatch
}

type rule struct {
	policy.Rule
	reads     []*policy.Attribute // in its key and match
	takesHits bool                // its cost follows hits_addend
}

func newRuleSet(pol *policy.Policy) *ruleSet {
	attributes := map[string]*policy.Attribute{}
	for _, a := range pol.Attributes() {
		attributes[a.Name] = a
	}
	set := &ruleSet{policy: pol, readsHits: attributes[attributeCost] != nil, unsent: newUnsentWatch(pol)}
	for _, written := range pol.Rules() {
		r := rule{Rule: written}
		r.takesHits = slices.ContainsFunc(r.Cost, func(c policy.Cost) bool { return c.Attribute == attributeCost })
		for _, name := range slices.AppendSeq(slices.Clone(r.Key), maps.Keys(r.Match)) {
			if a := attributes[policy.CanonicalName(name)]; a != nil {
				r.reads = append(r.reads, a)
			}
		}
		set.rules = append(set.rules, r)
		set.readsHits = set.readsHits || r.Settle != ""
	}
	return set
}

// request says how the policy is to judge a call with these parts.
func (s *ruleSet) request(parts []part) policy.Request {
	if len(parts) == 1 && !parts[0].ownHits {
		return policy.Request{Cost: s.defaultCost(&parts[0])}
	}
	var request policy.Request
	for i := range parts {
		p := &parts[i]
		next := policy.Part{
			Source: p,
			Cost:   s.defaultCost(p),
			Peek:   p.hits == 0,
			Rank:   func(rule int) int64 { return s.rules[rule].rank(p) },
		}
		if p.ownHits {
			next.Spent = p.hits
		}
		request.Parts = append(request.Parts, next)
	}
	return request
}

// defaultCost is what p pays under a rule with no cost: its hits, unless the policy says which rules take those.
func (s *ruleSet) defaultCost(p *part) int64 {
	if s.readsHits {
		return 1
	}
	return p.hits
}

// rank orders the parts that could pay for r. The one that supplies most of the rule's attributes is first.
// Between equals, a rule that takes hits_addend prefers a descriptor with its own, and any other rule
// the reverse. After that, the dearest is first. Under settle, a part without its own hits is last.
func (r *rule) rank(p *part) int64 {
	if r.Settle != "" && !p.ownHits {
		return 0
	}
	fit := 1 + 2*int64(countSupplied(r.reads, p.descriptors...))
	if r.takesHits == p.ownHits {
		fit++
	}
	return fit*(weir.MaxCost+1) + p.hits
}

// concerns reports whether r belongs in the status of d, one of p's descriptors. It concerns
// those that supply some of its key or match or, if none does, all of them.
func (r *rule) concerns(d *descriptor, p *part) bool {
	return len(p.descriptors) == 1 || countSupplied(r.reads, d) > 0 || countSupplied(r.reads, p.descriptors...) == 0
}

// exemptsEnvoy reports whether r has "unless: {domain: present}", and so applies to no call.
func exemptsEnvoy(r *policy.Rule) bool {
	return slices.ContainsFunc(r.Exemptions(), func(m policy.Match) bool {
		return len(m) == 1 && slices.Equal(m[attributeDomain], []string{policy.Present})
	})
}
