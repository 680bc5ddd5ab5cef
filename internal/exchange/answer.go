package exchange

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/weir/weir/internal/header"
	"github.com/weir/weir/internal/roundup"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/shed"
)

// A Kind says what became of a request.
type Kind int

// The kinds of answer. The first four come from a verdict, and the others from an error.
const (
	Admitted  Kind = iota
	Limited        // a wait will help
	TooCostly      // it costs more than a limit ever allows
	Blocked

	Invalid     // the request is at fault
	Unservable  // it needs more than the door can do
	Unavailable // the store failed, or the request was shed
	Canceled    // its context ended
)

// An Answer is what a client is told, in no particular protocol. One that comes from
// an exchange is valid until [Exchange.End].
type Answer struct {
	Kind       Kind
	Status     int           // over HTTP
	RetryAfter time.Duration // 0 if no wait will help
	Detail     string        // the cause of a failure; it is safe to show to the client
	Err        error         // the failure itself, which is not

	verdict *policy.Verdict // nil for a failure
	omitted header.Families
}

// Answer returns the answer that the verdict calls for.
func (x Exchange) Answer() (a Answer) {
	v := x.Verdict
	a.verdict, a.omitted = v, x.Decider.door.OmittedHeaders
	switch {
	case v.Allowed:
		a.Status = http.StatusOK
		return a
	case v.Never == nil:
		a.Kind, a.RetryAfter = Limited, max(v.RetryAfter, time.Millisecond)
	case v.Blocked():
		a.Kind = Blocked
	default:
		a.Kind = TooCostly
	}
	a.Status = a.UsualStatus()
	if v.Response != nil && v.Response.Status != 0 {
		a.Status = v.Response.Status
	}
	return a
}

// UsualStatus returns what Status would be if no rule had chosen its own.
func (a *Answer) UsualStatus() int {
	switch a.Kind {
	case Limited, TooCostly:
		return http.StatusTooManyRequests
	case Blocked:
		return http.StatusForbidden
	}
	return a.Status
}

// RefusedBy returns the name of the refusing rule, or "".
func (a *Answer) RefusedBy() string {
	if a.verdict == nil {
		return ""
	}
	return a.verdict.RefusedBy
}

// RuleBody returns the text that the refusing rule has for the client, or "".
func (a *Answer) RuleBody() string {
	if v := a.verdict; v != nil && v.Response != nil {
		return v.Response.Body
	}
	return ""
}

// RuleHeaders returns the headers that the refusing rule has for the client, or nil.
func (a *Answer) RuleHeaders() map[string]string {
	if v := a.verdict; v != nil && v.Response != nil {
		return v.Response.Headers
	}
	return nil
}

// Explanation is Message with the limit, if the client may see it, and the wait.
func (a *Answer) Explanation() string {
	text := a.Message()
	if a.verdict != nil && a.verdict.Tightest() != nil {
		s := a.verdict.Tightest()
		text += fmt.Sprintf(" (%v)", s.Limit)
		if s.Cost > 1 && s.Remaining > 0 {
			text += fmt.Sprintf(": the call needs %s and %s is left", s.Limit.Amount(s.Cost), s.Limit.Amount(s.Remaining))
		}
	}
	const day = 24 * time.Hour
	if a.RetryAfter > 2*day {
		text += fmt.Sprintf("; try again in %d days", (a.RetryAfter+day-1)/day)
	} else if a.RetryAfter > 0 {
		text += "; try again in " + roundup.Words(a.RetryAfter)
	}
	return text
}

// Message returns the reason for a refusal or failure as an RPC protocol gives it, in valid UTF-8.
func (a *Answer) Message() string {
	v := a.verdict
	switch {
	case v == nil:
		return strings.ToValidUTF8(a.Detail, "?")
	case a.RuleBody() != "":
		return strings.ToValidUTF8(a.RuleBody(), "?")
	case a.Kind == Blocked:
		return "calls like this one are blocked"
	case a.Kind == TooCostly:
		return fmt.Sprintf("the call costs more than the rate limit %q ever allows", v.RefusedBy)
	}
	return fmt.Sprintf("the rate limit %q is exceeded", v.RefusedBy)
}

// Problem returns the answer to a request that no rule refused, but that cannot go on.
// retryAfter is 0 if no wait will help.
func Problem(status int, detail string, retryAfter time.Duration) Answer {
	kind := Invalid
	switch {
	case status == http.StatusTooManyRequests:
		kind = Limited
	case status >= http.StatusInternalServerError:
		kind = Unavailable
	}
	return Answer{Kind: kind, Status: status, Detail: detail, RetryAfter: retryAfter}
}

// BadRequest returns a [policy.ErrBadRequest] with a status of its own.
func BadRequest(status int, format string, args ...any) error {
	return &requestError{status, fmt.Sprintf(format, args...)}
}

type requestError struct {
	status int
	detail string
}

func (e *requestError) Error() string { return e.detail }
func (e *requestError) Unwrap() error { return policy.ErrBadRequest }

// Failure returns the answer to a request that failed with err. It logs err if an operator has to act on it.
func (d *Door) Failure(ctx context.Context, err error) Answer {
	a := d.failure(ctx, err)
	a.Err = err
	return a
}

func (d *Door) failure(ctx context.Context, err error) Answer {
	switch {
	case errors.Is(err, shed.ErrOverloaded):
		return Problem(http.StatusServiceUnavailable, "the service is overloaded", shed.RetryAfter)
	case errors.Is(err, policy.ErrBadRequest):
		status := http.StatusBadRequest
		if bad, ok := errors.AsType[*requestError](err); ok {
			status = bad.status
		}
		return Problem(status, strings.TrimPrefix(err.Error(), policy.ErrBadRequest.Error()+": "), 0)
	case errors.Is(err, ErrUnservable):
		d.LogFailure(ctx, "a request could not be judged, and was refused", err)
		const detail = "a rate limit rule cannot work behind this gateway; the limiter's log names it"
		return Answer{Kind: Unservable, Status: http.StatusInternalServerError, Detail: detail}
	}
	a := Problem(http.StatusServiceUnavailable, "the rate limit could not be checked", time.Second)
	switch {
	case errors.Is(err, errEndedWaiting):
		a.Kind, a.Detail = Canceled, errEndedWaiting.Error()
	case ctx.Err() != nil:
		a.Kind = Canceled
	default:
		d.LogFailure(ctx, "a request could not be judged, and was refused as UNAVAILABLE", err)
	}
	return a
}
