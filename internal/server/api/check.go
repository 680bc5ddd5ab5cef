package api

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/weir/weir/internal/exchange"
	"github.com/weir/weir/internal/httpdoor"
	"github.com/weir/weir/internal/policyaccess"
	"github.com/weir/weir/policy"
)

// A checker answers the checks of one call, by one policy.
type checker struct {
	*api
	decider *exchange.Decider
	needs   *needs
}

func (a *api) newChecker() checker {
	decider := a.door.Current()
	return checker{a, decider, a.needsOf(decider)}
}

// A reply is the answer to one check, with the status that /v1/check gives it.
type reply struct {
	status     int
	retryAfter time.Duration
	text       []byte // a verdict if the status is 200 or 429, and otherwise a problem
}

// check judges one check, and appends the text of its reply to buffer.
func (c checker) check(ctx context.Context, body *checkBody, buffer []byte) reply {
	outdated := body.Needs != "" && body.Needs != c.needs.Version
	var r reply
	if outdated && !c.needs.areMetBy(body.Needs) {
		r = problem(buffer, exchange.Problem(http.StatusConflict, "the policy needs more of the request; follow needs, and send it again", 0))
	} else {
		r = c.judge(ctx, body, buffer)
	}
	if outdated {
		r.text = c.needs.appendTo(r.text)
	}
	return r
}

func (c checker) judge(ctx context.Context, body *checkBody, buffer []byte) reply {
	var (
		src       policy.Source = source{c.decider, body.Attributes}
		described *http.Request
		err       error
	)
	if body.Request != nil {
		described, err = body.Request.rebuild()
		if body.Attributes == nil {
			body.Attributes = noAttributes
		}
		src = &httpdoor.Source{
			Config: &c.reading, Decider: c.decider, Request: described,
			Supplied: body.Attributes, BodyPending: body.Request.isBodyPending(),
		}
	}
	var x exchange.Exchange
	if err == nil {
		x, err = c.decider.Decide(ctx, src, body.request())
	}
	if err != nil {
		return c.failed(ctx, err, described, buffer)
	}
	defer x.End()
	if _, err := x.Verdict.Ticket(ctx); err != nil { // the verdict keeps it, for its JSON
		x.Cancel(ctx) // nobody could ever settle it
		return c.failed(ctx, err, described, buffer)
	}
	answer := x.Answer()
	r := reply{http.StatusOK, answer.RetryAfter, x.Verdict.AppendJSON(buffer)}
	if answer.Kind != exchange.Admitted {
		r.status = http.StatusTooManyRequests // the text says why; a rule's own status is for the caller's client
	}
	if described != nil {
		r.text = c.appendFinished(r.text, described, answer)
	}
	return r
}

var noAttributes = attributes{}

// failed returns the reply to a check that was not judged. described is its request, or nil.
func (c checker) failed(ctx context.Context, err error, described *http.Request, buffer []byte) reply {
	if errors.Is(err, policyaccess.ErrBodyPending) {
		r := problem(buffer, exchange.Problem(http.StatusConflict, "a rule reads the request's body; send the check again with it", 0))
		r.text = append(r.text[:len(r.text)-1], `,"needs_body":true}`...)
		return r
	}
	r := problem(buffer, c.failure(ctx, err))
	if described != nil {
		r.text = c.appendFinished(r.text, described, c.door.Failure(ctx, err))
	}
	return r
}

func problem(buffer []byte, answer exchange.Answer) reply {
	text := answer.Render(http.Header{}, buffer)
	return reply{status: answer.Status, retryAfter: answer.RetryAfter, text: bytes.TrimSuffix(text, []byte("\n"))}
}

// appendFinished adds to a reply's text what the proxy would send to the client of a request.
func (c checker) appendFinished(text []byte, r *http.Request, answer exchange.Answer) []byte {
	h := http.Header{}
	if answer.Kind == exchange.Admitted {
		answer.SetHeaders(h)
		return appendResponse(text, 0, h, nil)
	}
	content := c.reading.Render(h, r, &answer, nil)
	return appendResponse(text, answer.Status, h, content)
}

// A source is the [policy.Source] of the attributes that a caller supplied.
type source struct {
	decider  *exchange.Decider
	supplied map[string]string
}

func (s source) AppendValues(dst []string, a *policy.Attribute) ([]string, error) {
	return append(dst, s.decider.Supplied(s.supplied, a)), nil
}
