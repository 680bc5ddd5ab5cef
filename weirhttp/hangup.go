package weirhttp

import (
	"bytes"
	"io"
	"net/http"
)

const maxReadAhead = 64 << 10

// watchForHangUp reads a delayed request's body ahead, because an HTTP/1 server
// notices that a client has left only once the body has been read.
func watchForHangUp(r *http.Request) {
	if r.ProtoMajor == 1 && hasSmallBody(r) {
		go newReadAhead(r).fill()
	}
}

func hasSmallBody(r *http.Request) bool {
	return r.ContentLength > 0 && r.ContentLength <= maxReadAhead && r.Header.Get("Expect") == ""
}

// newReadAhead replaces r's body with one that can be read once fill has returned.
func newReadAhead(r *http.Request) *readAhead {
	body := &readAhead{ReadCloser: r.Body, done: make(chan struct{})}
	r.Body = body
	return body
}

func (b *readAhead) fill() {
	defer close(b.done)
	_, b.err = b.ahead.ReadFrom(io.LimitReader(b.ReadCloser, maxReadAhead+1))
}

// readAhead is a body whose start is read before the handler asks.
type readAhead struct {
	io.ReadCloser
	done  chan struct{} // closed once ahead and err are set
	ahead bytes.Buffer
	err   error
}

func (b *readAhead) Read(p []byte) (int, error) {
	<-b.done
	switch {
	case b.ahead.Len() > 0:
		return b.ahead.Read(p)
	case b.err != nil:
		return 0, b.err
	}
	return b.ReadCloser.Read(p)
}
