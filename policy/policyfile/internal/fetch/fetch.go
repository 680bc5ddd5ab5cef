// Package fetch calls the services that a policy names.
package fetch

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"
)

// ErrNotFound is the answer 404.
var ErrNotFound = errors.New("the answer is 404")

// Client makes every call.
var Client = &http.Client{
	Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 64, IdleConnTimeout: 30 * time.Second,
	},
	// A redirect would take a key to, or keys from, a place that the policy does not name.
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// Do returns the body of a 200, of at most limit bytes.
func Do(req *http.Request, limit int) ([]byte, error) {
	req.Header.Set("Accept", "application/json")
	resp, err := Client.Do(req)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return nil, failed.Err // without the URL, whose query may be secret
	} else if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, int64(limit)+1))
	switch {
	case resp.StatusCode == http.StatusNotFound:
		return nil, ErrNotFound
	case resp.StatusCode != http.StatusOK:
		return nil, fmt.Errorf("the answer is %d", resp.StatusCode)
	case len(body) > limit:
		return nil, fmt.Errorf("the answer is over %d KiB", limit>>10)
	}
	return body, err
}

const warnEvery = 10 * time.Second

// A Remote reports the failures of one service.
type Remote struct {
	log    *slog.Logger
	warned atomic.Int64 // Unix nanoseconds
}

// NewRemote is for the service at address, which the policy names under field.
func NewRemote(field, address string, log *slog.Logger) *Remote {
	if u, err := url.Parse(address); err == nil {
		log = log.With("url", u.Scheme+"://"+u.Host+u.Path)
	}
	return &Remote{log: log.With("for", field)}
}

// Warn logs err, unless it is nil or another was logged a moment ago.
func (r *Remote) Warn(err error) {
	now, last := time.Now().UnixNano(), r.warned.Load()
	if err != nil && now-last >= int64(warnEvery) && r.warned.CompareAndSwap(last, now) {
		r.log.Warn("look-up failed", "error", err)
	}
}
