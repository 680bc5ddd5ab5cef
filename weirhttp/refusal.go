package weirhttp

import (
	"encoding/json"
	"net/http"
	"strconv"

	"github.com/weir/weir/policy"
)

// refuse answers a request that v refuses.
func (x *exchange) refuse(v *policy.Verdict) {
	w := &x.writer
	w.implicitStatus = http.StatusTooManyRequests
	if v.Blocked() {
		w.implicitStatus = http.StatusForbidden
	}
	if x.gate.onRefused == nil && v.Blocked() {
		writeProblem(w, http.StatusForbidden, "Requests like this one are blocked.")
		return
	}
	// Each value's slice is full, so that appending to one cannot reach the next.
	values := []string{strconv.FormatInt(retrySeconds(v.RetryAfter), 10), "no-store", problemType, "nosniff"}
	h := w.Header()
	w.stamp(w.implicitStatus)
	if v.Never == nil {
		h["Retry-After"] = values[0:1:1]
	}
	h["Cache-Control"] = values[1:2:2]
	if x.gate.onRefused != nil {
		x.gate.onRefused(w, &x.request, x.ctx.verdict)
		w.commit()
		return
	}
	h["Content-Type"], h["X-Content-Type-Options"] = values[2:3:3], values[3:4:4]
	delete(h, "Content-Length")
	_, _ = w.Write(appendQuotaProblem(make([]byte, 0, 256), v))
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
