package admin

import (
	"fmt"
	"time"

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
	if c.Limit != "" || c.For != "" {
		return badRequestf(`"limit" and "for" belong to an override`)
	}
	return nil
}

func (a *api) usage(c *call) (answer Answer, err error) {
	if err := c.takesNoLimit(); err != nil {
		return answer, err
	}
	inspections, err := c.policy.Inspect(c.http.Context(), c.caller)
	if err != nil {
		return answer, err
	}
	for _, in := range inspections {
		u := Usage{
			Limit: in.Limit.String(), Source: in.Source, Status: status(&in), Override: in.Override,
			Refused: in.Refused, RetryAfterMS: roundup.Millis(in.RetryAfter), ResetAfterMS: roundup.Millis(in.ResetAfter),
		}
		if in.Rule == "" { // the caller has no count, but is blocked
			u.Caller = Caller{Key: in.Override.Key, ID: in.Override.ID}
		} else {
			u.Caller = a.show(c, policy.Count{Rule: in.Rule, Key: in.Key})
		}
		if algorithm := in.Limit.Algorithm(); algorithm != weir.AlgoBlocked && algorithm != weir.AlgoUnlimited {
			u.Capacity, u.Used, u.Remaining = in.Limit.Capacity(), in.Used, in.Remaining
		}
		answer.Usage = append(answer.Usage, u)
	}
	if policyaccess.Of(c.policy).StoreErr() != nil {
		answer.Warning = "the store is down, so these are the counts that this node last saw, plus what it has admitted since"
	}
	return answer, nil
}

func seconds(d time.Duration) time.Duration { return time.Duration(roundup.Seconds(d)) * time.Second }

// status says in words what the caller's next request would meet.
func status(in *policy.Inspection) string {
	outcome := "refused"
	switch {
	case !in.Over:
		return "ok"
	case in.Action == policy.ActionShadow:
		outcome = "admitted, though the shadow rule would refuse"
	case in.Action == policy.ActionDegrade:
		outcome = "degraded"
	}
	algorithm := in.Limit.Algorithm()
	switch {
	case algorithm == weir.AlgoBlocked:
		return outcome + ": blocked by " + in.Source
	case in.Paused > 0:
		return fmt.Sprintf("%s: went over the limit, and block_for lasts another %v", outcome, seconds(in.Paused))
	case in.Used < in.Limit.Capacity():
		return outcome + ": what is left is reserved for a higher priority"
	case algorithm == weir.AlgoConcurrent:
		return outcome + ": every slot is in use"
	}
	return fmt.Sprintf("%s: the budget is spent; retry in %v", outcome, seconds(in.RetryAfter))
}

func (a *api) reset(c *call) (answer Answer, err error) {
	if err := c.takesNoLimit(); err != nil {
		return answer, err
	}
	counts, err := c.policy.Counts(c.http.Context(), c.caller)
	if err != nil {
		return answer, err
	}
	for _, count := range counts {
		if err := c.policy.Reset(c.http.Context(), count); err != nil {
			return answer, fmt.Errorf("%d of %d counts were reset: %w", len(answer.Reset), len(counts), err)
		}
		who := a.show(c, count)
		a.log.Info("count reset", "rule", who.Rule, "key", who.Key, "id", who.ID, "from", c.http.RemoteAddr)
		answer.Reset = append(answer.Reset, who)
	}
	return answer, nil
}
