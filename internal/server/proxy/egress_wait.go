package proxy

import (
	"context"
	"net/http"
	"time"

	"github.com/weir/weir"
)

// boundWait gives a request a deadline for its turn. unbound, beneath the transport that
// waits, takes it off again, since the partner's answer may last for any time.
type boundWait struct {
	next    http.RoundTripper
	maxWait time.Duration
}

type callerKey struct{}

func (b boundWait) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(context.WithValue(r.Context(), callerKey{}, r.Context()), b.maxWait)
	defer cancel()
	return b.next.RoundTrip(r.WithContext(ctx))
}

type unbound struct{ next http.RoundTripper }

func (u unbound) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := u.next.RoundTrip(r.WithContext(r.Context().Value(callerKey{}).(context.Context)))
	if err != nil {
		return nil, sendError{err}
	}
	return resp, nil
}

// unlessBlocked stops a request that was already waiting for its turn when the partner was blocked.
type unlessBlocked struct {
	next     http.RoundTripper
	override func() weir.Limit
}

func (u unlessBlocked) RoundTrip(r *http.Request) (*http.Response, error) {
	if u.override() != weir.Blocked() {
		return u.next.RoundTrip(r)
	}
	if r.Body != nil {
		_ = r.Body.Close()
	}
	return nil, weir.ErrBlocked
}

// A sendError tells a failure at the partner from one of the wait. Both may be timeouts.
type sendError struct{ error }
