package weirhttp

import (
	"encoding/json"
	"net/http"
	"strconv"
	"sync"

	"github.com/weir/weir/policy"
)

var bodies = sync.Pool{New: func() any { return new([]byte) }}

// refuse answers a request that v refuses with a problem body.
func (g *gate) refuse(w http.ResponseWriter, v *policy.Verdict) {
	if v.Blocked() {
		writeProblem(w, http.StatusForbidden, "Requests like this one are blocked.")
		return
	}
	var values struct { // one allocation for all the headers
		fields  fields
		retry   [2]string
		content [2]string
	}
	h := w.Header()
	delete(h, "Content-Length")
	values.fields.format(g.quotas, v, v.Tightest())
	values.fields.addTo(h, http.StatusTooManyRequests, true)
	setRetry(h, v, &values.retry)
	values.content = [2]string{problemType, "nosniff"}
	h["Content-Type"], h["X-Content-Type-Options"] = values.content[:1:1], values.content[1:]
	w.WriteHeader(http.StatusTooManyRequests)

	body := bodies.Get().(*[]byte)
	*body = appendQuotaProblem((*body)[:0], v)
	_, _ = w.Write(*body)
	bodies.Put(body)
}

// callOnRefused has the user's function answer a request that v refuses.
func (x *exchange) callOnRefused(v *policy.Verdict) {
	w := &x.writer
	w.implicitStatus = http.StatusTooManyRequests
	if v.Blocked() {
		w.implicitStatus = http.StatusForbidden
	}
	w.stamp(w.implicitStatus)
	setRetry(w.Header(), v, new([2]string))
	x.gate.onRefused(w, &x.request, x.ctx.verdict)
	w.commit()
}

// setRetry says when to retry, and keeps caches from repeating the refusal. Each
// slice of values is full, so that appending to one cannot reach the next.
func setRetry(h http.Header, v *policy.Verdict, values *[2]string) {
	*values = [2]string{strconv.FormatInt(retrySeconds(v.RetryAfter), 10), "no-store"}
	if v.Never == nil {
		h["Retry-After"] = values[:1:1]
	}
	h["Cache-Control"] = values[1:]
}

const problemType = "application/problem+json"

// appendQuotaProblem writes the JSON by hand because a flood is mostly refusals.
// A rule's name needs no escapes.
func appendQuotaProblem(b []byte, v *policy.Verdict) []byte {
	b = append(b, `{"type":"https://iana.org/assignments/http-problem-types#quota-exceeded","title":"Too Many Requests","status":429,"detail":"`...)
	if v.Never != nil {
		b = append(b, "The request costs more than the limit ever allows."...)
	} else {
		b = append(strconv.AppendInt(append(b, "Try again in "...), retrySeconds(v.RetryAfter), 10), " s."...)
	}
	b = append(b, `","violated-policies":[`...)
	for i := range v.Limits {
		if s := &v.Limits[i]; s.Refused {
			if b[len(b)-1] != '[' {
				b = append(b, ',')
			}
			b = appendQuoted(b, s.Rule)
		}
	}
	return append(b, "]}\n"...)
}

func writeUnavailable(w http.ResponseWriter, detail string) {
	w.Header().Set("Retry-After", "1")
	writeProblem(w, http.StatusServiceUnavailable, detail)
}

// writeProblem keeps the headers already set, such as those for CORS.
func writeProblem(w http.ResponseWriter, status int, detail string) {
	h := w.Header()
	h.Del("Content-Length")
	h.Set("Content-Type", problemType)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(struct {
		Type   string `json:"type"`
		Title  string `json:"title"`
		Status int    `json:"status"`
		Detail string `json:"detail"`
	}{"about:blank", http.StatusText(status), status, detail})
}
