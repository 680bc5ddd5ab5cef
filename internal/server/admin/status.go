package admin

import (
	"fmt"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/roundup"
	"github.com/weir/weir/policy"
)

// status says in words what the caller's next request would meet.
func status(in *policy.Inspection) string {
	switch {
	case in.Unknown:
		return fmt.Sprintf("not known: the limit goes by %s, which comes with the caller's key or token; "+
			"give that, or add %[1]s=...", in.Assumed)
	case in.Assumed != "" && in.Paused == 0:
		return fmt.Sprintf("%s (if the caller has no %s; otherwise add %[2]s=...)", answerTo(in), in.Assumed)
	}
	return answerTo(in)
}

func answerTo(in *policy.Inspection) string {
	if in.Over {
		return refusal(&in.Standing, in)
	}
	fits := in.Cost
	for i := range in.Dearer {
		s := &in.Dearer[i]
		if s.Over {
			return fmt.Sprintf("a cost of up to %s fits; one of %s is %s",
				in.Limit.Amount(fits), in.Limit.Amount(s.Cost), refusal(s, in))
		}
		fits = s.Cost
	}
	switch {
	case in.NoCount():
		return "no count: nothing is charged to this key now"
	case in.CostVaries && in.Used > 0:
		return "ok, for a cost that fits what is left"
	}
	return "ok"
}

// refusal says why s, which is one of the standings of in, is over.
func refusal(s *policy.Standing, in *policy.Inspection) string {
	outcome := "refused"
	switch s.Action {
	case policy.ActionShadow:
		outcome = "admitted, though the shadow rule would refuse"
	case policy.ActionDegrade:
		outcome = "degraded"
	case policy.ActionReject:
	}
	algorithm, left := s.Limit.Algorithm(), s.Limit.Capacity()-s.Used
	switch {
	case algorithm == weir.AlgoBlocked:
		return outcome + ": blocked by " + in.Source
	case in.Paused > 0:
		return outcome + ": went over the limit, and block_for lasts another " + roundup.Words(in.Paused)
	case s.Cost > s.Limit.Capacity():
		return fmt.Sprintf("%s: a cost of %s never fits this limit", outcome, s.Limit.Amount(s.Cost))
	case left >= max(s.Cost, 1):
		return outcome + ": what is left is reserved for a higher priority"
	case algorithm == weir.AlgoConcurrent && left > 0:
		return fmt.Sprintf("%s: it takes %d slots, and fewer are free", outcome, s.Cost)
	case algorithm == weir.AlgoConcurrent:
		return outcome + ": every slot is in use"
	case left > 0:
		return fmt.Sprintf("%s: it costs %s, with %s left; retry in %s",
			outcome, s.Limit.Amount(s.Cost), s.Limit.Amount(left), roundup.Words(s.RetryAfter))
	}
	return outcome + ": the budget is spent; retry in " + roundup.Words(s.RetryAfter)
}
