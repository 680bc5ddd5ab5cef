package admin

import (
	"fmt"
	"slices"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/policyaccess"
	"github.com/weir/weir/internal/roundup"
	"github.com/weir/weir/policy"
)

func (a *api) show(c *call, count policy.Count) Caller {
	masked, id := a.shown.Show(c.policy, count.Rule, count.Key)
	return Caller{count.Rule, masked, id}
}

func (c *call) takesNoLimit() error {
	if c.Limit != "" || c.For != "" || c.Note != "" {
		return badRequestf(`"limit", "for" and "note" belong to an override`)
	}
	return nil
}

// caveats returns the texts of the caller's caveats of these kinds.
func (c *call) caveats(kinds ...policy.CaveatKind) (texts []string) {
	for _, caveat := range c.policy.Caveats(c.http.Context(), c.caller) {
		if slices.Contains(kinds, caveat.Kind) {
			texts = append(texts, caveat.Text)
		}
	}
	return texts
}

func (a *api) usage(c *call) (answer Answer, err error) {
	if err := c.takesNoLimit(); err != nil {
		return answer, err
	}
	inspections, err := c.policy.Inspect(c.http.Context(), c.caller)
	if err != nil {
		return answer, err
	}
	for i := range inspections {
		answer.Usage = append(answer.Usage, a.usageOf(c, &inspections[i]))
	}
	for _, caveat := range c.policy.Caveats(c.http.Context(), c.caller) {
		switch caveat.Kind {
		case policy.CaveatPartialKey:
			unknown := Usage{Caller: Caller{Rule: caveat.Rule}, Unknown: true, Status: "not known: " + caveat.Text}
			answer.Usage = append(answer.Usage, unknown)
		case policy.CaveatUnknownClient:
			answer.warn("unknown client: " + caveat.Text)
		case policy.CaveatKeyBlocks:
			answer.warn(caveat.Text)
		case policy.CaveatAddressAsKey: // both readings were looked up
		}
	}
	if policyaccess.Of(c.policy).StoreErr() != nil {
		answer.warn("the store is down, so these are the counts that this node last saw, plus what it has admitted since")
	}
	return answer, nil
}

func (a *api) usageOf(c *call, in *policy.Inspection) Usage {
	u := Usage{Status: status(in), Override: in.Override, NoCount: in.NoCount(), Unknown: in.Unknown}
	if in.Rule == "" { // the caller has no count, but is blocked
		u.Caller = Caller{Key: in.Override.Key, ID: in.Override.ID}
	} else {
		u.Caller = a.show(c, policy.Count{Rule: in.Rule, Key: in.Key})
	}
	if in.Unknown {
		return u
	}
	u.Limit, u.Source, u.Cost, u.Refused = in.Limit.String(), in.Source, in.Cost, in.Refused
	u.RetryAfterMS, u.ResetAfterMS = roundup.Millis(in.RetryAfter), roundup.Millis(in.ResetAfter)
	if algorithm := in.Limit.Algorithm(); algorithm != weir.AlgoBlocked && algorithm != weir.AlgoUnlimited {
		u.Capacity, u.Used, u.Remaining = in.Limit.Capacity(), in.Used, in.Remaining
	}
	return u
}

func (a *api) reset(c *call) (answer Answer, err error) {
	if err := c.takesNoLimit(); err != nil {
		return answer, err
	}
	counts, err := c.policy.Counts(c.http.Context(), c.caller)
	if err != nil {
		return answer, err
	}
	before, err := c.policy.Inspect(c.http.Context(), c.caller)
	hasCount := func(in policy.Inspection) bool { return !in.NoCount() && (in.Key != "" || counts[0].Key == "") }
	if err == nil && !slices.ContainsFunc(before, hasCount) {
		answer.warn("nothing was counted under these keys")
	}
	for _, count := range counts {
		if err := c.policy.Reset(c.http.Context(), count); err != nil {
			return answer, fmt.Errorf("%d of %d counts were reset; under %q %w", len(answer.Reset), len(counts), count.Rule, err)
		}
		who := a.show(c, count)
		a.log.Info("count reset", "rule", who.Rule, "key", who.Key, "id", who.ID, "from", c.http.RemoteAddr)
		answer.Reset = append(answer.Reset, who)
	}
	for _, text := range c.caveats(policy.CaveatPartialKey) {
		answer.warn("other counts may be left: " + text)
	}
	answer.warn(c.caveats(policy.CaveatUnknownClient)...)
	return answer, nil
}
