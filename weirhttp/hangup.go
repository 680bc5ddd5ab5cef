package weirhttp

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/internal/httpdoor"
)

// Every body is read ahead up to smallBody. A larger one is read up to maxReadAhead,
// as long as all such bodies together stay under maxHeldBytes.
const (
	smallBody    = httpdoor.SmallBody
	maxReadAhead = 4 << 20
	maxHeldBytes = 256 << 20
)

var heldBytes atomic.Int64

// watchForHangUp reads a delayed request's body ahead, because an HTTP/1 server notices
// that a client has left only once the body has been read. Call release when the request ends.
func watchForHangUp(r *http.Request) (release func()) {
	if r.ProtoMajor != 1 || r.ContentLength == 0 || r.Body == nil {
		return func() {}
	}
	body := newReadAhead(r)
	go body.fill()
	return body.release
}

// newReadAhead replaces r's body with one that can be read once fill has been started.
func newReadAhead(r *http.Request) *readAhead {
	body := &readAhead{ReadCloser: r.Body, done: make(chan struct{})}
	body.sentTrailer, body.trailer = r.Trailer, r.Trailer.Clone()
	r.Body, r.Trailer = body, body.trailer
	return body
}

// readAhead is a body whose start is read before the handler asks.
type readAhead struct {
	io.ReadCloser
	done chan struct{} // closed once fill has returned
	// The server fills sentTrailer when the body ends. The handler may be running by then, so it has a copy.
	sentTrailer, trailer http.Header

	mu      sync.Mutex
	ahead   bytes.Buffer
	err     error
	stopped bool  // the handler has begun to read, or has returned
	held    int64 // its part of heldBytes
}

// fill reads until the body ends, there is no more room, or the handler takes over.
func (b *readAhead) fill() {
	defer close(b.done)
	piece := make([]byte, 4<<10)
	for more := true; more; {
		n, err := b.ReadCloser.Read(piece)
		more = b.keep(piece[:n], err)
	}
}

func (b *readAhead) keep(piece []byte, err error) (more bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ahead.Write(piece)
	b.err = err
	if err != nil || b.stopped {
		return false
	}
	if b.ahead.Len() <= smallBody {
		return true
	}
	grown := int64(b.ahead.Cap()) - b.held
	b.held += grown
	return heldBytes.Add(grown) < maxHeldBytes && b.ahead.Len() <= maxReadAhead
}

func (b *readAhead) release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	heldBytes.Add(-b.held)
	b.stopped, b.held = true, 0
}

// Read hands over what has arrived without waiting for the rest, which a client may send only once it is answered.
func (b *readAhead) Read(p []byte) (int, error) {
	if n := b.take(p); n > 0 || len(p) == 0 {
		return n, nil
	}
	<-b.done
	if n := b.take(p); n > 0 {
		return n, nil
	}
	n, err := 0, b.err
	if err == nil {
		n, err = b.ReadCloser.Read(p)
	}
	if errors.Is(err, io.EOF) {
		maps.Copy(b.trailer, b.sentTrailer)
	}
	return n, err
}

func (b *readAhead) take(p []byte) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stopped = true
	n, _ := b.ahead.Read(p)
	return n
}
