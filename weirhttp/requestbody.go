package weirhttp

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/weirhttp/internal/body"
)

const defaultMaxBodySize = 4 << 20

// A requestError is the request's fault, with the status that says so.
type requestError struct {
	status int
	detail string
}

func (e *requestError) Error() string { return e.detail }
func (e *requestError) Unwrap() error { return policy.ErrBadRequest }

// appendBodyField never lets a field be absent, as the request would then get
// past its rule. Only a preflight, which can have no body, is let off.
func (s *source) appendBodyField(dst []string, a *policy.Attribute) ([]string, error) {
	if s.bodiless || isPreflight(s.request) {
		return dst, nil
	}
	if s.gate.headOnly {
		return dst, fmt.Errorf("%w, and a rule needs %s", errHeadOnly, a.Name)
	}
	if s.body == nil {
		data, err := readBody(s.request, cmp.Or(s.gate.maxBodySize, defaultMaxBodySize))
		if err != nil {
			return dst, err
		}
		if len(data) > 0 {
			s.replay = &replay{bytes.NewReader(data), s.request.Body}
		}
		if s.body, err = body.ParseRequest(s.request.Header, s.request.URL.RawQuery, data); err != nil {
			return dst, &requestError{http.StatusBadRequest, fmt.Sprintf("%s cannot be read: %v", a.Name, err)}
		}
	}
	value, err := s.body.Field(a.Field)
	if err != nil {
		return dst, &requestError{http.StatusBadRequest, fmt.Sprintf("%s %v", a.Name, err)}
	}
	return append(dst, value), nil
}

// replay stands in for a body that was read to its end.
type replay struct {
	io.Reader
	io.Closer
}

func readBody(r *http.Request, limit int64) ([]byte, error) {
	if r.ContentLength > limit {
		return nil, tooLarge(limit)
	}
	if r.Body == nil {
		return nil, nil
	}
	data, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, limit))
	if over, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, tooLarge(over.Limit)
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, &requestError{http.StatusRequestTimeout, "the body stopped arriving"}
	case err != nil:
		return nil, &requestError{http.StatusBadRequest, "the body is cut short or malformed"}
	}
	return data, nil
}

func tooLarge(limit int64) error {
	return &requestError{http.StatusRequestEntityTooLarge, fmt.Sprintf("the body is over %d bytes", limit)}
}
