// Package fetchtest answers calls to services in memory, so that tests can run on a fake clock.
package fetchtest

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/weir/weir/policy/policyfile/internal/fetch"
)

// Serve has h answer every call until the test ends.
func Serve(t testing.TB, h http.HandlerFunc) {
	network := fetch.Client.Transport
	fetch.Client.Transport = transport(h)
	t.Cleanup(func() { fetch.Client.Transport = network })
}

type transport http.HandlerFunc

func (h transport) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	h(w, r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return w.Result(), nil
}
