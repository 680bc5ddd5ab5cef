package httpdoor

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync/atomic"

	"github.com/weir/weir/internal/exchange"
	"github.com/weir/weir/internal/httpdoor/body"
	"github.com/weir/weir/internal/llmapi"
	"github.com/weir/weir/internal/policyaccess"
	"github.com/weir/weir/policy"
)

const (
	// SmallBody is the size up to which a body is held without counting against any bound.
	SmallBody          = 64 << 10
	defaultMaxBodySize = 4 << 20
	// maxArrivingBytes bounds the bodies over SmallBody that are being read for rules, which no limit has admitted yet.
	maxArrivingBytes = 256 << 20
)

var (
	arrivingBytes    atomic.Int64
	errTooManyBodies = errors.New("the large bodies that are arriving for rules to read come to over 256 MiB")
)

// appendBodyField takes a field for absent only if no server would find it. A body
// that cannot be seen or parsed is an error, or the request would get past its rule.
func (s *Source) appendBodyField(dst []string, a *policy.Attribute) ([]string, error) {
	if s.IgnoreBody || isPreflight(s.Request) {
		return dst, nil
	}
	if s.ForwardAuth {
		return dst, s.Door.Unservable("a rule that reads "+a.Name, "it never sees a request's body")
	}
	if s.body == nil && s.bodyErr == nil {
		s.bodyErr = s.parseBody(a)
	}
	if s.bodyErr != nil {
		return dst, s.bodyErr
	}
	value, err := s.body.Field(a.Field)
	if err != nil {
		return dst, exchange.BadRequest(http.StatusBadRequest, "%s %v", a.Name, err)
	}
	return append(dst, value), nil
}

// A BufferedBody replaces a body that a rule has read. It does so after a failure too,
// since the request goes on if that was a shadow rule.
type BufferedBody struct {
	io.Reader
	io.Closer
	Data []byte
	Err  error        // why it could not be read whole
	Call *llmapi.Call // if it has been read as one
}

// BodyLimit returns the size of the largest body that a rule reads.
func (c *Config) BodyLimit(decider *exchange.Decider) int64 {
	if decider.LLM != nil {
		return cmp.Or(c.MaxBodySize, llmapi.DefaultMaxBody)
	}
	return cmp.Or(c.MaxBodySize, defaultMaxBodySize)
}

// buffer reads the request's body, once.
func (s *Source) buffer() *BufferedBody {
	limit := s.BodyLimit(s.Decider)
	switch {
	case s.Buffered != nil:
	case s.BodyPending && s.Request.ContentLength <= limit:
		s.Buffered = &BufferedBody{Err: policyaccess.ErrBodyPending}
	default:
		sent := cmp.Or(s.Request.Body, io.ReadCloser(http.NoBody))
		data, rest, err := ReadBody(sent, s.Request.ContentLength, limit)
		s.Buffered = &BufferedBody{Reader: io.MultiReader(bytes.NewReader(data), rest), Closer: sent, Data: data, Err: err}
	}
	return s.Buffered
}

// parseBody sets s.body.
func (s *Source) parseBody(a *policy.Attribute) error {
	buffered := s.buffer()
	if buffered.Err != nil {
		return buffered.Err
	}
	var err error
	s.body, err = body.ParseRequest(s.Request.Header, s.Request.URL.RawQuery, buffered.Data)
	if err != nil {
		return exchange.BadRequest(http.StatusBadRequest, "%s cannot be read: %v", a.Name, err)
	}
	return nil
}

// LLMCall implements [llmapi.Caller].
func (s *Source) LLMCall() (*llmapi.Call, error) {
	switch {
	case s.IgnoreBody:
		return &llmapi.Call{API: llmapi.Free}, nil
	case s.ForwardAuth:
		return nil, s.Door.Unservable("a rule that reads llm.*", "it never sees a request's body")
	}
	err := llmapi.Check(s.Request)
	if err == nil {
		buffered := s.buffer()
		if buffered.Err != nil {
			return nil, buffered.Err
		}
		buffered.Call, err = llmapi.Read(s.Request, buffered.Data)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: the call cannot be charged under the rules on tokens or money, since %w", policy.ErrBadRequest, err)
	}
	return s.Buffered.Call, nil
}

// ReadBody returns what it has read of sent and what follows that, also with an error.
func ReadBody(sent io.Reader, length, limit int64) (data []byte, rest io.Reader, err error) {
	if length > limit {
		return nil, sent, tooLarge(limit)
	}
	in := &boundedBody{Reader: sent, limit: limit}
	data, err = readAll(in, length)
	arrivingBytes.Add(-in.counted)
	over, isOver := errors.AsType[*http.MaxBytesError](err)
	switch {
	case err == nil:
		return data, http.NoBody, nil
	case in.size > limit:
		return data, sent, tooLarge(limit)
	case errors.Is(err, errTooManyBodies):
		return data, sent, err
	case isOver:
		return data, FailedReader{err}, tooLarge(over.Limit)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return data, FailedReader{err}, exchange.BadRequest(http.StatusRequestTimeout, "the body stopped arriving")
	}
	return data, FailedReader{err}, exchange.BadRequest(http.StatusBadRequest, "the body is cut short or malformed")
}

// readAll reads a body whose declared length, if it has one, is believed once an eighth of it has arrived.
// The rest then needs no copying.
func readAll(in io.Reader, length int64) ([]byte, error) {
	if length <= 0 {
		return io.ReadAll(in)
	}
	var start []byte
	if length > SmallBody {
		var err error
		if start, err = io.ReadAll(io.LimitReader(in, length/8)); err != nil {
			return start, err
		}
	}
	whole := bytes.NewBuffer(append(make([]byte, 0, length+bytes.MinRead), start...))
	_, err := whole.ReadFrom(in)
	return whole.Bytes(), err
}

// A boundedBody reads a body up to its own limit, and to that of all the bodies that are arriving.
type boundedBody struct {
	io.Reader
	limit, size int64
	counted     int64 // its part of arrivingBytes
}

func (in *boundedBody) Read(p []byte) (int, error) {
	n, err := in.Reader.Read(p)
	in.size += int64(n)
	if in.size > in.limit {
		return n, tooLarge(in.limit)
	}
	if in.size > SmallBody && err == nil {
		grown := in.size - in.counted
		in.counted = in.size
		if arrivingBytes.Add(grown) > max(maxArrivingBytes, in.limit) {
			return n, errTooManyBodies
		}
	}
	return n, err
}

func tooLarge(limit int64) error {
	return exchange.BadRequest(http.StatusRequestEntityTooLarge, "the body is over %d bytes", limit)
}

// A FailedReader is the rest of a body that could not be read.
type FailedReader struct{ Err error }

func (r FailedReader) Read([]byte) (int, error) { return 0, r.Err }
