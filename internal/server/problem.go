package server

import (
	"net/http"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// WriteProblem answers with an RFC 9457 problem whose detail names the cause.
func WriteProblem(w http.ResponseWriter, status int, detail string) {
	// With invalid UTF-8 allowed, strings and an int always marshal.
	body, _ := json.Marshal(struct {
		Title  string `json:"title"`
		Status int    `json:"status"`
		Detail string `json:"detail"`
	}{http.StatusText(status), status, detail}, jsontext.AllowInvalidUTF8(true))
	body = append(body, '\n')

	h := w.Header()
	h.Set("Content-Type", "application/problem+json")
	h.Set("Content-Length", strconv.Itoa(len(body)))
	h.Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_, _ = w.Write(body)
}
