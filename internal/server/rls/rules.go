package rls

import (
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/header"
	"github.com/weir/weir/policy"
)

// A ruleSet is a policy, with what the service needs to know of its rules.
type ruleSet struct {
	*policy.Policy
	rules  []rule // by Standing.Index
	quotas []header.Quota
}

type rule struct {
	policy.Rule
	reads     []*policy.Attribute // in its key and match
	takesHits bool                // its cost or settle follows hits_addend
	toldHits  atomic.Bool         // the log has said that it does not
}

func newRuleSet(pol *policy.Policy) *ruleSet {
	written := pol.Rules()
	set := &ruleSet{pol, make([]rule, len(written)), header.QuotasOf(pol)}
	attributes := map[string]*policy.Attribute{}
	for _, a := range pol.Attributes() {
		attributes[a.Name] = a
	}
	for i, w := range written {
		r := &set.rules[i]
		r.Rule = w
		r.takesHits = w.Settle != "" || slices.ContainsFunc(w.Cost, func(c policy.Cost) bool { return c.Attribute == attributeCost })
		for _, name := range slices.AppendSeq(slices.Clone(w.Key), maps.Keys(w.Match)) {
			if a := attributes[policy.CanonicalName(name)]; a != nil {
				r.reads = append(r.reads, a)
			}
		}
	}
	return set
}

// nameMisfits logs each rule that cannot do over gRPC what it says.
func (s *ruleSet) nameMisfits(log *slog.Logger) {
	for i := range s.rules {
		r := &s.rules[i]
		misfit := func(is bool, why string) {
			if is {
				log.Warn("a rule does not work in full over --grpc", "rule", r.Name, "why", why)
			}
		}
		misfit(r.uses(weir.AlgoConcurrent), "Envoy does not report a request's end, so its requests hold no slot")
		misfit(r.MaxDelay > 0 || r.uses(weir.AlgoLeakyBucket), "Envoy cannot hold a request, so one that would wait is refused")
		misfit(len(r.RefundIf) > 0, "Envoy does not report the response, so refund_if gives nothing back")
		misfit(r.Settle != "", "Envoy does not report the response, so the estimate stands unless a descriptor has its own hits_addend")
		misfit(r.Response != nil && r.Response.Status != 0, "Envoy chooses the status of a refusal, so response.status is not used")
	}
	if s.Shedder() != nil {
		log.Warn("--grpc does not shed load, since Envoy does not report a request's end")
	}
	for _, a := range s.Attributes() {
		if a.Kind == policy.KindBody {
			log.Warn("Envoy does not send a request's body over --grpc; an attribute is absent unless an entry has its name", "attribute", a.Name)
		}
	}
}

func (r *rule) uses(algorithm weir.Algorithm) bool {
	is := func(l weir.Limit) bool { return l.Algorithm() == algorithm }
	return is(r.Limit) || slices.ContainsFunc(slices.Collect(maps.Values(r.Plans)), is)
}
