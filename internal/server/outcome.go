package server

import (
	"errors"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/shed"
)

// An Outcome is a decision in one word, for logs and traces.
type Outcome string

// The outcomes. The first three let the request through.
const (
	Admitted     Outcome = "admitted"
	Degraded     Outcome = "degraded"
	Shadowed     Outcome = "shadowed"
	Refused      Outcome = "refused"
	Blocked      Outcome = "blocked"
	Unidentified Outcome = "unidentified"
	Shed         Outcome = "shed"
	BadRequest   Outcome = "bad_request"
	Failed       Outcome = "failed"
)

// OutcomeOf returns the outcome of a decision, and the standing that explains it or nil.
func OutcomeOf(v *policy.Verdict, err error) (Outcome, *policy.Standing) {
	switch {
	case err == nil:
	case errors.Is(err, policy.ErrBadRequest):
		return BadRequest, nil
	case errors.Is(err, shed.ErrOverloaded):
		return Shed, nil
	default:
		return Failed, nil
	}
	switch {
	case v.Blocked():
		return Blocked, overUnder(v, v.RefusedBy)
	case !v.Allowed:
		return Refused, overUnder(v, v.RefusedBy)
	case v.Unidentified:
		return Unidentified, nil
	case len(v.Shadowed) > 0:
		return Shadowed, overUnder(v, v.Shadowed[0])
	case len(v.Degraded) > 0:
		return Degraded, overUnder(v, v.Degraded[0])
	}
	return Admitted, v.Tightest()
}

// overUnder returns the standing that did not fit a rule, or nil.
func overUnder(v *policy.Verdict, rule string) *policy.Standing {
	for i := range v.Limits {
		if s := &v.Limits[i]; s.Over && s.Rule == rule {
			return s
		}
	}
	return nil
}
