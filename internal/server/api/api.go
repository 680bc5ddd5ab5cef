// Package api is the decision API: a program in any language asks over HTTP
// whether a request may go ahead.
package api

import (
	"io"
	"log/slog"
	"net/http"

	"github.com/weir/weir/internal/server"
	"github.com/weir/weir/policy"
)

// New returns the API's handler. If token is not empty, every path but /healthz
// asks for it. storeHealth returns why the store is down, or nil.
func New(pol *policy.Policy, token string, storeHealth func() error, log *slog.Logger) http.Handler {
	// Without this, any web page could post to an API on its visitor's loopback.
	sameOrigin := http.NewCrossOriginProtection()
	check := server.RequireToken(token, sameOrigin.Handler(&checker{pol, server.Throttled(log)}))

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/v1/check":
			if r.Method != http.MethodPost {
				wrongMethod(w, "POST")
				return
			}
			check.ServeHTTP(w, r)
		case "/healthz":
			if r.Method != http.MethodGet && r.Method != http.MethodHead {
				wrongMethod(w, "GET, HEAD")
				return
			}
			w.Header()["Content-Type"] = contentTypeJSON
			// Still 200: the server goes on deciding, and a restart would not bring Redis back.
			if storeHealth() != nil {
				_, _ = io.WriteString(w, `{"status":"degraded","store":"unavailable"}`+"\n")
				return
			}
			_, _ = io.WriteString(w, `{"status":"ok"}`+"\n")
		default:
			server.WriteProblem(w, http.StatusNotFound, "the API has POST /v1/check and GET /healthz")
		}
	})
}

// contentTypeJSON is shared by all responses, and never written to.
var contentTypeJSON = []string{"application/json"}

func wrongMethod(w http.ResponseWriter, allowed string) {
	w.Header().Set("Allow", allowed)
	server.WriteProblem(w, http.StatusMethodNotAllowed, "this path takes "+allowed)
}
