// Package api is the decision API: a program in any language asks over HTTP
// whether a request may go ahead. docs/openapi.yaml describes it.
package api

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/exchange"
	"github.com/weir/weir/internal/header"
	"github.com/weir/weir/internal/httpdoor"
	"github.com/weir/weir/internal/server"
	"github.com/weir/weir/internal/server/forwardauth"
	"github.com/weir/weir/policy"
)

type api struct {
	door        *exchange.Door
	storeHealth func() error
	token       *header.Token   // nil if none is asked for
	posts       map[string]call // by path
	forwardAuth http.Handler
	reading     httpdoor.Config // of the requests that checks describe
	latestNeeds atomic.Pointer[needs]
}

// New returns the API's handler. If token is not empty, every path but /healthz
// asks for it. storeHealth returns why the store is down, or nil.
// maxBody is the largest body of a described request that a rule reads, or 0 for the default.
func New(policies policy.Provider, token string, maxBody int64, storeHealth func() error, log *slog.Logger) http.Handler {
	a := &api{storeHealth: storeHealth}
	if token != "" {
		a.token = new(header.NewToken(token))
	}
	a.door = exchange.NewDoor(policies, exchange.Config{
		Name:      "/v1/check",
		Abilities: exchange.Abilities{SeesBody: true, SeesEnd: true, SeesResponse: true, CanHold: true, ByTicket: true},
		Inputs:    exchange.InputsSupplied,
		Logger:    log,
	})
	a.reading = httpdoor.Config{Door: a.door, MaxBodySize: maxBody}
	a.forwardAuth = forwardauth.New(policies, token, log)
	a.posts = map[string]call{"/v1/check": a.check, "/v1/batch": a.batch, "/v1/settle": a.settle, "/v1/renew": a.renew}
	return a
}

func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	post := a.posts[r.URL.Path]
	switch {
	case post != nil && r.Method == http.MethodPost:
		a.guard(w, r, post)
	case post != nil:
		wrongMethod(w, "POST")
	case strings.HasPrefix(r.URL.Path, forwardauth.Path):
		a.forwardAuth.ServeHTTP(w, r)
	case r.URL.Path != "/healthz" && r.URL.Path != "/v1/needs":
		server.WriteProblem(w, http.StatusNotFound,
			"the API has POST /v1/check, /v1/batch, /v1/settle and /v1/renew, GET /v1/needs and /healthz, and /v1/auth for gateways")
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		wrongMethod(w, "GET, HEAD")
	case r.URL.Path == "/v1/needs":
		a.guard(w, r, a.showNeeds)
	default:
		server.WriteHealth(w, a.storeHealth())
	}
}

// guard asks for the token, and keeps a web page from posting to an API on its visitor's loopback.
// A browser's POST always has an Origin. To compare that with Host would let in a page that has
// pointed its own name at the API.
func (a *api) guard(w http.ResponseWriter, r *http.Request, next call) {
	switch {
	case a.token != nil && !a.token.Authorizes(r.Header["Authorization"]):
		w.Header().Set("WWW-Authenticate", "Bearer")
		server.WriteProblem(w, http.StatusUnauthorized,
			`the token is missing or wrong; send "Authorization: Bearer <token>"`)
	case r.Header["Origin"] != nil:
		server.WriteProblem(w, http.StatusForbidden,
			"the API takes no request from a web page; leave out the Origin header")
	default:
		if err := next(w, r); err != nil {
			server.WriteAnswer(w, a.failure(r.Context(), err))
		}
	}
}

// failure returns the answer to a call that could not be read, or for which the policy returned err.
func (a *api) failure(ctx context.Context, err error) exchange.Answer {
	switch {
	case errors.Is(err, weir.ErrBadTicket):
		return exchange.Problem(http.StatusGone, "the ticket is already settled, has expired or was not issued on this store", 0)
	case errors.Is(err, weir.ErrSlotLost):
		return exchange.Problem(http.StatusConflict, "a concurrency slot expired before this renewal; the ticket can still be settled", 0)
	case errors.Is(err, weir.ErrInvalid) && !errors.Is(err, policy.ErrBadRequest): // such as too long a ticket
		return exchange.Problem(http.StatusBadRequest, strings.TrimPrefix(err.Error(), "weir: "), 0)
	}
	answer := a.door.Failure(ctx, err)
	if answer.Kind == exchange.Unavailable { // the API's callers are trusted, and may know more
		answer.Detail = "the store, or a service that the policy asks, did not answer"
	}
	return answer
}

func writeJSON(w http.ResponseWriter, status int, text []byte) {
	contentType := "application/json"
	if status != http.StatusOK && status != http.StatusTooManyRequests {
		contentType = "application/problem+json"
	}
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(status)
	_, _ = w.Write(append(text, '\n'))
}

func wrongMethod(w http.ResponseWriter, allowed string) {
	w.Header().Set("Allow", allowed)
	server.WriteProblem(w, http.StatusMethodNotAllowed, "this path takes "+allowed)
}
