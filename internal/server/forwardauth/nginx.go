package forwardauth

import (
	"net/http"
	"strconv"
	"strings"
	"unicode"
)

// maxFoldedBody keeps an answer's headers within the buffer in deploy/nginx.
const maxFoldedBody = 8 << 10

// An nginxWriter turns every answer but 200 into a 403 with the true status and
// body in headers: auth_request makes a 500 of other statuses, and reads no body.
type nginxWriter struct {
	http.ResponseWriter
	status int
	body   []byte
}

func (w *nginxWriter) WriteHeader(status int) { w.status = status }

func (w *nginxWriter) Write(p []byte) (int, error) {
	w.body = append(w.body, p...)
	return len(p), nil
}

// Unwrap lets http.ResponseController reach the deadlines.
func (w *nginxWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// finish sends the answer. It has no body, so nginx keeps the connection.
func (w *nginxWriter) finish() {
	if w.status == http.StatusOK {
		return
	}
	h := w.Header()
	h.Del("Content-Length")
	h.Set("Weir-Status", strconv.Itoa(w.status))
	if len(w.body) <= maxFoldedBody {
		h.Set("Weir-Body", strings.Map(controlToSpace, string(w.body)))
	}
	w.ResponseWriter.WriteHeader(http.StatusForbidden)
}

func controlToSpace(r rune) rune {
	if unicode.IsControl(r) {
		return ' '
	}
	return r
}
