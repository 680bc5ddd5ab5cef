package body

import (
	"bytes"
	"net/http"
	"strings"

	"github.com/weir/weir/internal/inflate"
)

// A Response is fed a response's body as it goes out, and keeps the last value
// of each of its fields. It reads JSON, JSON lines and server-sent events of any
// size in bounded memory.
type Response struct {
	json   scanner
	values map[string]string
	body   *inflate.Writer
}

// NewResponse reads the body that h describes. The caller must call Close.
func NewResponse(h http.Header, fields []string) (*Response, error) {
	r := &Response{values: map[string]string{}}
	r.json = scanner{fields: fields, visit: func(path, raw []byte) {
		if value, ok := valueText(raw); ok {
			r.values[string(path)] = value
		}
	}}
	feed := r.json.feed
	if strings.HasPrefix(strings.ToLower(h.Get("Content-Type")), "text/event-stream") {
		feed = (&events{data: &r.json}).feed
	}
	var err error
	r.body, err = inflate.New(h, feed)
	if err != nil {
		return nil, err
	}
	return r, nil
}

// Feed takes the next piece of the body. It does not keep p.
func (r *Response) Feed(p []byte) { r.body.Feed(p) }

// Close ends the body and returns the fields that it had, by name.
func (r *Response) Close() map[string]string {
	r.body.Close()
	return r.values
}

// events passes the data of server-sent events to a scanner, a document each.
type events struct {
	data    *scanner
	start   []byte // of the current line, until it is known to be data
	inData  bool
	afterCR bool
}

func (e *events) feed(p []byte) {
	for len(p) > 0 {
		if e.afterCR && p[0] == '\n' {
			p = p[1:]
		}
		e.afterCR = false
		end := bytes.IndexAny(p, "\r\n")
		if end < 0 {
			e.feedLine(p)
			return
		}
		e.feedLine(p[:end])
		if e.inData {
			e.data.feed(p[end : end+1])
		} else if len(e.start) == 0 {
			e.data.reset()
		}
		e.start, e.inData, e.afterCR = e.start[:0], false, p[end] == '\r'
		p = p[end+1:]
	}
}

func (e *events) feedLine(p []byte) {
	const data = "data:"
	for len(p) > 0 && !e.inData && len(e.start) < len(bom+data) {
		e.start, p = append(e.start, p[0]), p[1:]
		e.inData = string(e.start) == data || string(e.start) == bom+data
	}
	if e.inData {
		e.data.feed(p)
	}
}
