package clients

import (
	"cmp"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/testing/proctest"
)

// A request is a GET, or a POST if it has a body.
type request struct {
	path    string
	headers []string // each as "Name: value"
	body    string
}

func get(path string, headers ...string) request { return request{path: path, headers: headers} }

type response struct {
	status int
	header http.Header
	body   string
	took   time.Duration
}

// open returns once the response has begun. Each request has a connection of its own.
func (r request) open(t *testing.T, base string) (*http.Response, error) {
	method := http.MethodGet
	if r.body != "" {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(t.Context(), method, base+r.path, strings.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	for _, line := range r.headers {
		name, value, _ := strings.Cut(line, ": ")
		req.Header.Add(name, value)
	}
	client := http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: -1}, Timeout: proctest.Patience}
	return client.Do(req)
}

// expect sends the request, and fails the test unless it gets the status. Any goroutine may call it.
func (r request) expect(t *testing.T, base string, status int) response {
	t.Helper()
	got := r.send(t, base)
	if got.status != status {
		t.Errorf("%s %q: got %d %.300q, want %d", r.path, r.headers, got.status, got.body, status)
	}
	return got
}

func (r request) send(t *testing.T, base string) response {
	t.Helper()
	start := time.Now()
	resp, err := r.open(t, base)
	var body []byte
	var readErr error
	if err == nil {
		defer resp.Body.Close()
		body, readErr = io.ReadAll(resp.Body)
	}
	if err := cmp.Or(err, readErr); err != nil {
		t.Errorf("%s: %v", r.path, err)
		return response{}
	}
	return response{resp.StatusCode, resp.Header, string(body), time.Since(start)}
}
