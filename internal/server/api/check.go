package api

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/weir/weir/internal/server"
	"github.com/weir/weir/policy"
)

const maxBodyBytes = 64 << 10

var errBodyTooLarge = fmt.Errorf("the body is over the limit of %d bytes", maxBodyBytes)

// checker serves POST /v1/check.
type checker struct {
	policy *policy.Policy
	log    *slog.Logger
}

// exchange is the memory that one check needs, kept for the next.
type exchange struct {
	limited io.LimitedReader
	body    bytes.Buffer
	request checkRequest
	answer  []byte
}

var exchanges = sync.Pool{New: func() any { return new(exchange) }}

func (c *checker) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x := exchanges.Get().(*exchange)
	defer exchanges.Put(x)

	if err := x.read(r); err != nil {
		server.WriteProblem(w, statusOfUnreadable(err), err.Error())
		return
	}
	verdict, err := c.policy.Decide(r.Context(), &x.request.attributes, x.request.Request)
	if errors.Is(err, policy.ErrBadRequest) {
		server.WriteProblem(w, http.StatusBadRequest, err.Error())
		return
	} else if err != nil {
		c.log.Error("store failed", "error", err)
		w.Header().Set("Retry-After", "1")
		server.WriteProblem(w, http.StatusServiceUnavailable, "the store could not decide")
		return
	}
	defer verdict.Release()

	w.Header()["Content-Type"] = contentTypeJSON
	if !verdict.Allowed {
		if verdict.Never == nil {
			seconds := max(1, (verdict.RetryAfter+time.Second-1)/time.Second)
			w.Header()["Retry-After"] = []string{strconv.FormatInt(int64(seconds), 10)}
		}
		w.WriteHeader(http.StatusTooManyRequests)
	}
	x.answer = append(verdict.AppendJSON(x.answer[:0]), '\n')
	_, _ = w.Write(x.answer)
}

// read fills x.request from r's body.
func (x *exchange) read(r *http.Request) error {
	if r.ContentLength > maxBodyBytes {
		return errBodyTooLarge
	}
	x.body.Reset()
	x.limited = io.LimitedReader{R: r.Body, N: maxBodyBytes + 1}
	size, err := x.body.ReadFrom(&x.limited)
	x.limited.R = nil
	switch {
	case err != nil:
		return fmt.Errorf("the body did not arrive whole: %w", err)
	case size > maxBodyBytes:
		return errBodyTooLarge
	}
	return x.request.decode(&x.body)
}

func statusOfUnreadable(err error) int {
	switch {
	case errors.Is(err, errBodyTooLarge):
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, os.ErrDeadlineExceeded):
		return http.StatusRequestTimeout
	}
	return http.StatusBadRequest
}
