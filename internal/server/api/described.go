package api

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir/internal/exchange"
	"github.com/weir/weir/internal/httpdoor"
	"github.com/weir/weir/internal/httpdoor/body"
	"github.com/weir/weir/policy"
)

// A message is what an HTTP request and a response have in common, as a caller describes them.
type message struct {
	Headers    map[string]headerLines `json:"headers"`
	Body       *string                `json:"body"`
	BodyBase64 []byte                 `json:"body_base64"`
}

// headerLines are a header's values: in JSON one string, or an array of them.
type headerLines []string

// UnmarshalJSONFrom implements [json.UnmarshalerFrom].
func (l *headerLines) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if decoder.PeekKind() != '"' {
		return json.UnmarshalDecode(decoder, (*[]string)(l))
	}
	token, err := decoder.ReadToken()
	*l = headerLines{token.String()}
	return err
}

func (m *message) header() http.Header {
	h := make(http.Header, len(m.Headers))
	for name, lines := range m.Headers {
		for _, line := range lines {
			h.Add(name, asSent(line))
		}
	}
	return h
}

func (m *message) validate() error {
	if m.Body != nil && m.BodyBase64 != nil {
		return errors.New("there are both body and body_base64; send one")
	}
	return nil
}

// content returns the body, or nil if none is given.
func (m *message) content() []byte {
	if m.Body != nil {
		return []byte(*m.Body)
	}
	return m.BodyBase64
}

// asSent undoes the decoding of UTF-8 as Latin-1, which is how Node, fetch and WSGI give a header's bytes.
func asSent(text string) string {
	if utf8.RuneCountInString(text) == len(text) {
		return text
	}
	var raw []byte
	for _, r := range text {
		if r > 0xff {
			return text
		}
		raw = append(raw, byte(r))
	}
	if !utf8.Valid(raw) {
		return text
	}
	return string(raw)
}

// A describedRequest is the HTTP request that the caller of a check is serving.
type describedRequest struct {
	message `json:",inline"`
	Method  string `json:"method"`
	URL     string `json:"url"`
	Peer    string `json:"peer"`
	// BodySize is that of a body which is not included, or -1 if it is not known.
	BodySize int64 `json:"body_size"`
}

func (d *describedRequest) validate() error {
	if d.Method == "" || d.URL == "" {
		return errors.New("request needs a method and a url")
	}
	return d.message.validate()
}

// rebuild returns the request as a server would have read it, even with an error.
func (d *describedRequest) rebuild() (*http.Request, error) {
	r := &http.Request{Method: d.Method, Header: d.header(), RemoteAddr: d.Peer, Body: http.NoBody, ContentLength: d.BodySize}
	if content := d.content(); content != nil {
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(content)), int64(len(content))
	}
	u, err := url.ParseRequestURI(asSent(d.URL))
	if err != nil || strings.Contains(d.URL, "#") { // servers differ on whether a # ends the path
		r.URL = new(url.URL)
		return r, exchange.BadRequest(http.StatusBadRequest, "the request's URI is malformed")
	}
	r.URL, r.Host = u, u.Host
	if r.Host == "" {
		r.Host = r.Header.Get("Host")
	}
	return r, nil
}

func (d *describedRequest) isBodyPending() bool {
	return d.BodySize != 0 && d.Body == nil && d.BodyBase64 == nil
}

// A describedResponse is how the request of a ticket was answered.
type describedResponse struct {
	message `json:",inline"`
	Status  int `json:"status"`
}

func (d *describedResponse) validate() error {
	if d.Status < 100 || d.Status > 999 {
		return errors.New("response needs a status from 100 to 999")
	}
	return d.message.validate()
}

// read returns the response as rules see it. fields are those that they may want of its body.
func (d *describedResponse) read(fields []string) (*httpdoor.Response, error) {
	response := &httpdoor.Response{Status: d.Status, SentHeader: d.header()}
	content := d.content()
	if content == nil || fields == nil {
		return response, nil
	}
	reader, err := body.NewResponse(response.SentHeader, fields)
	if err != nil {
		return response, fmt.Errorf("the body of a response: %w", err)
	}
	reader.Feed(content)
	response.Values = reader.Close()
	return response, nil
}

// An ending is the [policy.Source] of a settlement. A supplied attribute wins over the response.
type ending struct {
	supplied attributes
	response *httpdoor.Response // or nil
}

func (e ending) AppendValues(dst []string, a *policy.Attribute) ([]string, error) {
	if value := e.supplied[a.Name]; value != "" || e.response == nil {
		return append(dst, value), nil
	}
	return e.response.AppendValues(dst, a)
}

// appendResponse adds the member "response" to the JSON object that b ends with.
// status is 0 for an admitted request, which gets only headers.
func appendResponse(b []byte, status int, h http.Header, content []byte) []byte {
	b = append(b[:len(b)-1], `,"response":{"headers":{`...)
	for name, values := range h {
		if b[len(b)-1] != '{' {
			b = append(b, ',')
		}
		b, _ = jsontext.AppendQuote(b, name) // it replaces what is not UTF-8
		b, _ = jsontext.AppendQuote(append(b, ':'), strings.Join(values, ", "))
	}
	b = append(b, '}')
	if status != 0 {
		b = fmt.Appendf(b, `,"status":%d,`, status)
		if utf8.Valid(content) {
			b, _ = jsontext.AppendQuote(append(b, `"body":`...), content)
		} else { // Connect frames the error of a stream
			b = appendJSON(append(b, `"body_base64":`...), content)
		}
	}
	return append(b, "}}"...)
}

func appendJSON[T any](b []byte, v T) []byte {
	text, _ := json.Marshal(v, jsontext.AllowInvalidUTF8(true), jsontext.EscapeForHTML(true)) // it is plain data
	return append(b, text...)
}
