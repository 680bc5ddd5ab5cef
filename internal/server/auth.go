package server

import (
	"net/http"

	"github.com/weir/weir/internal/header"
)

// RequireToken lets through only requests with "Authorization: Bearer token".
// An empty token lets everything through.
func RequireToken(token string, next http.Handler) http.Handler {
	if token == "" {
		return next
	}
	want := header.NewToken(token)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !want.Authorizes(r.Header["Authorization"]) {
			w.Header().Set("WWW-Authenticate", "Bearer")
			WriteProblem(w, http.StatusUnauthorized, `the token is missing or wrong; send "Authorization: Bearer <token>"`)
			return
		}
		next.ServeHTTP(w, r)
	})
}
