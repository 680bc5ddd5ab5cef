package exchange

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir/internal/header"
	"github.com/weir/weir/internal/roundup"
)

// HeaderDegraded names the degrade rules that an admitted request did not fit.
const HeaderDegraded = "Weir-Degraded"

const problemType = "application/problem+json"

// headerValues holds all of an answer's header values in one allocation.
// Each array is full, so appending to one cannot overwrite the next.
type headerValues struct {
	limits                                         header.Fields
	retryAfter, cacheControl, contentType, noSniff [1]string
}

// Render puts the headers of the answer's HTTP form in h, and appends its body to buffer. An admitted
// request gets no body. Other headers in h, such as those for CORS, are kept.
func (a *Answer) Render(h http.Header, buffer []byte) (body []byte) {
	delete(h, "Content-Length")
	values := new(headerValues)
	a.setHeaders(h, values)
	if a.Kind == Admitted {
		return buffer
	}
	body, values.contentType[0] = a.appendBody(buffer)
	if own := a.RuleHeaders(); own != nil {
		defer setAll(h, own) // again, since they may have a Content-Type
	}
	values.noSniff[0] = "nosniff"
	h["Content-Type"], h["X-Content-Type-Options"] = values.contentType[:], values.noSniff[:]
	return body
}

// SetHeaders is [Answer.Render] for a door that writes a body of its own.
func (a *Answer) SetHeaders(h http.Header) { a.setHeaders(h, new(headerValues)) }

func (a *Answer) setHeaders(h http.Header, values *headerValues) {
	v := a.verdict
	if v != nil {
		values.limits.Format(v, a.omitted)
		values.limits.AddTo(h, a.Status, !v.Allowed)
	}
	if a.Kind == Admitted {
		if len(v.Degraded) > 0 {
			h.Set(HeaderDegraded, strings.Join(v.Degraded, ", "))
		}
		return
	}
	if a.RetryAfter > 0 {
		values.retryAfter[0] = strconv.FormatInt(roundup.RetrySeconds(a.RetryAfter), 10)
		h["Retry-After"] = values.retryAfter[:]
	}
	values.cacheControl[0] = "no-store"
	h["Cache-Control"] = values.cacheControl[:]
	setAll(h, a.RuleHeaders())
}

func setAll(h http.Header, values map[string]string) {
	for name, value := range values {
		h.Set(name, value)
	}
}

// appendBody appends the body of a refusal or failure to b: the rule's own, or else an RFC 9457 problem.
func (a *Answer) appendBody(b []byte) (body []byte, contentType string) {
	switch {
	case a.RuleBody() != "":
		start := len(b)
		b = append(b, a.RuleBody()...)
		return b, ContentTypeOf(b[start:])
	case a.verdict == nil:
		return appendProblem(b, a.Status, a.Message()), problemType
	case a.Kind == Blocked:
		return appendProblem(b, a.Status, "Requests like this one are blocked."), problemType
	}
	return a.appendQuotaProblem(b), problemType
}

// ContentTypeOf returns the type of a body that a rule supplies.
func ContentTypeOf(body []byte) string {
	if jsontext.Value(body).IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) {
		return "application/json"
	}
	return http.DetectContentType(body)
}

func appendProblem(b []byte, status int, detail string) []byte {
	problem := struct {
		Title  string `json:"title"`
		Status int    `json:"status"`
		Detail string `json:"detail"`
	}{http.StatusText(status), status, detail}
	text, _ := json.Marshal(problem, jsontext.EscapeForHTML(true)) // valid strings and a number always marshal
	return append(append(b, text...), '\n')
}

// appendQuotaProblem writes the JSON by hand because a flood is mostly refusals. A rule's name needs no escapes.
func (a *Answer) appendQuotaProblem(b []byte) []byte {
	b = append(b, `{"type":"https://iana.org/assignments/http-problem-types#quota-exceeded",`+
		`"title":"Too Many Requests","status":`...)
	b = strconv.AppendInt(b, int64(a.Status), 10)
	if a.Kind == TooCostly {
		b = append(b, `,"detail":"The request costs more than the limit ever allows."`...)
	} else {
		b = append(b, `,"detail":"Try again in `...)
		b = strconv.AppendInt(b, roundup.RetrySeconds(a.RetryAfter), 10)
		b = append(b, ` s."`...)
	}
	b = append(b, `,"violated-policies":[`...)
	opening := `"`
	for i := range a.verdict.Limits {
		if s := &a.verdict.Limits[i]; s.Refused {
			b = append(append(b, opening...), s.Rule...)
			b = append(b, '"')
			opening = `,"`
		}
	}
	return append(b, "]}\n"...)
}
