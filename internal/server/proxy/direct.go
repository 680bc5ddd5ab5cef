package proxy

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"os"
	"time"
)

// maxResponseHead bounds a response's headers, with those of its interim responses.
const maxResponseHead = 10 << 20

var (
	errHeadTooLarge   = fmt.Errorf("the response's headers are over %d bytes", maxResponseHead)
	errUnaskedUpgrade = errors.New("the upstream switched protocols unasked")
	errNotIdle        = errors.New("the upstream closed the connection, or sent bytes that answer no request")
)

// direct makes the simplest exchanges with one cleartext HTTP/1.1 upstream in the caller's
// goroutine, where [http.Transport] would hand each to two others. net/http still writes
// the request and parses the response, and makes all the other exchanges.
type direct struct {
	pool    *pool
	timeout time.Duration // for a response's headers; 0 is none
	others  http.RoundTripper
}

// isSimple reports whether r is all in its head, and is safe to send again.
func isSimple(r *http.Request) bool {
	return (r.Method == http.MethodGet || r.Method == http.MethodHead) &&
		r.Body == nil && r.Header["Upgrade"] == nil && r.Header["Expect"] == nil
}

func (d direct) RoundTrip(r *http.Request) (*http.Response, error) {
	if !canProbe || !isSimple(r) {
		return d.others.RoundTrip(r)
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	for c := d.pool.take(); c != nil; c = d.pool.take() {
		res, err := d.exchange(c, r)
		if errors.Is(err, errNotIdle) {
			continue // nothing was sent
		}
		if err == nil || c.answered() || r.Context().Err() != nil || errors.Is(err, os.ErrDeadlineExceeded) {
			return res, err
		}
		break // the upstream may have closed it just as the request left: try once on a new one
	}
	c, err := d.pool.dial(r.Context())
	if err != nil {
		return nil, err
	}
	return d.exchange(c, r)
}

// exchange hands c to the response's body, or on failure closes it.
func (d direct) exchange(c *conn, r *http.Request) (*http.Response, error) {
	ctx := r.Context()
	b := &body{conn: c, pool: d.pool, ctx: ctx, stopWatching: context.AfterFunc(ctx, c.close)}
	if d.timeout > 0 {
		_ = c.socket.SetDeadline(time.Now().Add(d.timeout))
		defer func() { _ = c.socket.SetDeadline(time.Time{}) }()
	}
	res, err := c.roundTrip(r)
	if err != nil {
		return nil, b.end(err)
	}
	b.content, b.reusable = res.Body, !res.Close
	res.Body = b
	return res, nil
}

// A conn is a connection to an upstream. It carries one exchange at a time.
type conn struct {
	socket    *net.TCPConn
	limited   io.LimitedReader // socket, beneath in
	in        *bufio.Reader
	out       *bufio.Writer
	idleSince time.Time // zero during its first exchange
}

func newConn(socket *net.TCPConn) *conn {
	c := &conn{socket: socket, limited: io.LimitedReader{R: socket}, out: bufio.NewWriter(socket)}
	c.in = bufio.NewReader(&c.limited)
	return c
}

func (c *conn) close() { _ = c.socket.Close() }

// answered reports whether any byte came in a roundTrip that failed.
func (c *conn) answered() bool { return c.limited.N < maxResponseHead }

// roundTrip sends r, passes on any interim responses, and returns the head of the final one.
func (c *conn) roundTrip(r *http.Request) (*http.Response, error) {
	c.limited.N = maxResponseHead
	send := (*conn).sendIfIdle
	if c.idleSince.IsZero() {
		send = (*conn).send
	}
	if err := send(c, r); err != nil {
		return nil, err
	}
	for {
		res, err := http.ReadResponse(c.in, r)
		switch {
		case err != nil && c.limited.N == 0:
			return nil, errHeadTooLarge
		case err != nil:
			return nil, err
		case res.StatusCode >= http.StatusOK:
			c.limited.N = math.MaxInt64
			return res, nil
		case res.StatusCode == http.StatusSwitchingProtocols:
			return nil, errUnaskedUpgrade
		case res.StatusCode < http.StatusContinue:
			return nil, fmt.Errorf("%03d is no HTTP status", res.StatusCode)
		}
		if trace := httptrace.ContextClientTrace(r.Context()); trace != nil && trace.Got1xxResponse != nil {
			if err := trace.Got1xxResponse(res.StatusCode, textproto.MIMEHeader(res.Header)); err != nil {
				return nil, err
			}
		}
	}
}

func (c *conn) send(r *http.Request) error {
	if err := r.Write(c.out); err != nil {
		return err
	}
	return c.out.Flush()
}

// A body is a response's content. Its connection is kept only if it is read to the end.
type body struct {
	content      io.Reader
	conn         *conn
	pool         *pool
	ctx          context.Context
	stopWatching func() bool // false if the request's end has closed conn
	reusable     bool
	err          error // what ended it
}

func (b *body) Read(p []byte) (int, error) {
	if b.err != nil {
		return 0, b.err
	}
	n, err := b.content.Read(p)
	if err != nil {
		err = b.end(err)
	}
	return n, err
}

// Close does not close the content, which would read all the rest of it.
func (b *body) Close() error {
	if b.err == nil {
		_ = b.end(http.ErrBodyReadAfterClose)
	}
	return nil
}

// end gives up the connection, and returns the reason to report.
func (b *body) end(err error) error {
	switch isWhole := errors.Is(err, io.EOF); {
	case !b.stopWatching():
		if !isWhole {
			err = b.ctx.Err()
		}
	case isWhole && b.reusable && b.conn.in.Buffered() == 0:
		b.pool.put(b.conn)
	default:
		b.conn.close()
	}
	b.err = err
	return err
}
