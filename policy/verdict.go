package policy

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/roundup"
)

// A Verdict is a policy's answer to one request. It is not for concurrent use.
//
// A caller that serves an admitted request calls Wait before the work, and Release,
// Done or Settle after it.
type Verdict struct {
	Allowed bool
	// RefusedBy names the rule that refused: of several, the one with the longest wait.
	RefusedBy string
	// RetryAfter is the shortest wait after which a refused request passes.
	RetryAfter time.Duration
	// Never is set if no wait will help, and RetryAfter is then 0.
	// It is [weir.ErrBlocked] or [weir.ErrCostTooHigh], to errors.Is.
	Never error
	// BlockedCaller is set if an operator has blocked the caller under every rule. It names them, with
	// secrets masked. RefusedBy is then [RefusedByBlock], and Limits is empty.
	BlockedCaller string
	// Delay is how long an admitted request is to wait before going ahead.
	Delay time.Duration
	// Limits has an entry for each rule that applied, in the policy's order.
	Limits []Standing
	// Skipped names the rules that matched but exempted the request for lack of their key.
	Skipped []string
	// Degraded names the degrade rules that an admitted request did not fit.
	Degraded []string
	// Shadowed names the shadow rules that would have refused an admitted request. It is not for the client.
	Shadowed []string
	// MissingCosts names, after Settle, the rules that found no true cost in the response, and kept their estimate.
	MissingCosts []string
	// Response is that of the rule in RefusedBy, if it has one. It is read-only.
	Response *Response
	// Upstream is the URL of the first of Config.Upstreams that an admitted request matches, or "".
	Upstream string
	// SetHeaders are those of that upstream. They are read-only.
	SetHeaders map[string]string
	// Unidentified says that an admitted request is to get 401: its upstream is only for callers that the policy knows.
	Unidentified bool

	*workspace // nil once released

	policy         *Policy
	ticket         string
	admission      admission
	shadowsSkipped []string // as Skipped, but not for the client
	// For settling.
	charged  bool // admitted, by no peek, under some rule
	observed bool // the observers have heard that it was decided
	held     bool // observers have heard of its hold, and not of the end
	settles  bool // a rule that applied has Settle or RefundIf
	reported bool // SetCost was called
	cost     int64
	needed   []*Attribute
}

// Standing is where a request's key stands under one rule, after the decision.
type Standing struct {
	Rule  string
	Index int // the rule's place in [Policy.Rules]
	Part  int // the place in [Request.Parts] of the part that it is for
	// Key is the key in the store. It may be a secret, and need not be text.
	Key   string
	Limit weir.Limit
	Cost  int64
	// Refused says that this rule refused the request, which a degrade or shadow rule never does.
	Refused bool
	// Over says that the request did not fit this rule, whatever its Action.
	Over   bool
	Action Action
	// Shown says that the client may see these numbers. It is false for blocked, unlimited,
	// degrade, shadow and HideHeaders rules, and for a rule with no key unless that refused.
	Shown bool
	// Overridden says that an operator has set the limit for this key.
	Overridden bool
	// Identified says that a part of the key comes from client.* or jwt.*. It is set only under a rule with History.
	Identified bool

	Used, Remaining int64 // out of Limit.Capacity()
	RetryAfter      time.Duration
	ResetAfter      time.Duration // until nothing is used
	// BlockedFor is the length of the block, under the rule's BlockFor, that this decision started. Otherwise it is 0.
	BlockedFor time.Duration

	estimated bool // Cost is the estimate of a call to a model
}

// Blocked reports whether a rule whose limit is "blocked" refused the request,
// which over HTTP is 403 rather than 429.
func (v *Verdict) Blocked() bool { return v.Never != nil && errors.Is(v.Never, weir.ErrBlocked) }

// Time returns the time of day from which v's waits count. Call it right after the decision.
func (v *Verdict) Time() time.Time {
	if v.workspace == nil {
		return time.Now()
	}
	return v.batch.Time()
}

// Tightest returns the one standing to show a client: that of the rule in
// RefusedBy or, if the request is admitted, the one with least remaining.
// It returns nil if there is none that is Shown.
func (v *Verdict) Tightest() *Standing {
	var tightest *Standing
	for i := range v.Limits {
		s := &v.Limits[i]
		if s.Shown && (v.Allowed || s.Rule == v.RefusedBy) && (tightest == nil || s.Remaining < tightest.Remaining) {
			tightest = s
		}
	}
	return tightest
}

// Wait sits out Delay and keeps the request's concurrency slots alive until
// Done. If ctx ends first, or the request is shed when its turn comes, it gives
// back all that was charged and returns an error.
func (v *Verdict) Wait(ctx context.Context) error {
	if !v.Allowed || len(v.Limits) == 0 || v.workspace == nil {
		return nil
	}
	v.batch.KeepAlive()
	if err := v.batch.Wait(ctx); err != nil {
		v.endHold()
		v.reportCancel()
		return err
	}
	return v.acquirePermit(ctx)
}

// Done ends the request and frees its concurrency slots, even if ctx has ended.
// Only the first call of Done, Settle, Cancel or Release counts. With none, the
// slots expire: within 30 s or, after Wait, once v is unreachable.
func (v *Verdict) Done(ctx context.Context) error { return v.Settle(ctx, nil) }

// Cancel is Done for a request that was not served: it gives back all that was charged.
func (v *Verdict) Cancel(ctx context.Context) error {
	v.admission.permit.Abandon()
	v.endHold()
	if len(v.Limits) == 0 || v.workspace == nil {
		return nil
	}
	v.reportCancel()
	return v.batch.Cancel(ctx)
}

// resetAnswer undoes apply, and keeps the checks.
func (v *Verdict) resetAnswer() {
	v.Allowed, v.RefusedBy, v.RetryAfter, v.Never, v.Delay, v.Response = false, "", 0, nil, 0, nil
	v.BlockedCaller = ""
	v.Degraded, v.Shadowed = v.Degraded[:0], v.Shadowed[:0]
}

// MarshalJSON returns what [Verdict.AppendJSON] appends.
func (v *Verdict) MarshalJSON() ([]byte, error) { return v.AppendJSON(nil), nil }

// AppendJSON appends the decision API's answer, with no newline. Times are
// rounded up to milliseconds, and unlimited and shadow rules are left out of "limits". A refusal that
// no wait will cure has "never" ("blocked" or "cost_too_high") in place of "retry_after_ms".
func (v *Verdict) AppendJSON(b []byte) []byte {
	b = strconv.AppendBool(append(b, `{"allowed":`...), v.Allowed)
	if !v.Allowed {
		b = appendName(append(b, `,"refused_by":`...), v.RefusedBy)
	}
	switch {
	case v.Never == nil:
		b = appendMillis(append(b, `,"retry_after_ms":`...), v.RetryAfter)
	case v.Blocked():
		b = append(b, `,"never":"blocked"`...)
	default:
		b = append(b, `,"never":"cost_too_high"`...)
	}
	b = appendMillis(append(b, `,"delay_ms":`...), v.Delay)
	b = append(b, `,"limits":[`...)
	for i := range v.Limits {
		s := &v.Limits[i]
		if s.Limit.Algorithm() == weir.AlgoUnlimited || s.Action == ActionShadow {
			continue
		}
		b = appendName(append(appendComma(b), `{"rule":`...), s.Rule)
		b = strconv.AppendInt(append(b, `,"limit":`...), s.Limit.Capacity(), 10)
		b = strconv.AppendInt(append(b, `,"used":`...), s.Used, 10)
		b = strconv.AppendInt(append(b, `,"remaining":`...), s.Remaining, 10)
		b = append(appendMillis(append(b, `,"reset_after_ms":`...), s.ResetAfter), '}')
	}
	b = appendNames(append(b, ']'), `,"skipped":[`, v.Skipped)
	b = appendNames(b, `,"degraded":[`, v.Degraded)
	b = appendNames(b, `,"shadowed":[`, v.Shadowed)
	if v.ticket != "" {
		b = appendName(append(b, `,"ticket":`...), v.ticket)
	}
	return append(b, '}')
}

// appendNames appends a field that lists rules, unless there are none.
func appendNames(b []byte, opening string, names []string) []byte {
	if len(names) == 0 {
		return b
	}
	b = append(b, opening...)
	for _, name := range names {
		b = appendName(appendComma(b), name)
	}
	return append(b, ']')
}

// appendComma separates the items of an open JSON array.
func appendComma(b []byte) []byte {
	if b[len(b)-1] == '[' {
		return b
	}
	return append(b, ',')
}

// appendName quotes a rule's name or a ticket, which has no character that needs an escape.
func appendName(b []byte, name string) []byte {
	return append(append(append(b, '"'), name...), '"')
}

func appendMillis(b []byte, d time.Duration) []byte {
	return strconv.AppendInt(b, roundup.Millis(d), 10)
}
