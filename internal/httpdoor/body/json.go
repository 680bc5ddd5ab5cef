// Package body finds fields in the bodies of requests and responses. A field is
// named by its dotted path, such as usage.total_tokens or choices.0.text.
package body

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir/internal/fold"
	"github.com/weir/weir/internal/scalar"
)

const (
	// maxValue bounds the JSON text of a name or a value that is kept.
	maxValue = 64 << 10
	bom      = "\xef\xbb\xbf"
)

// A scanner is fed JSON in pieces and reports the values that lead to its fields.
// A library's decoder holds each token whole, and one string can be a whole file;
// this one keeps only what is wanted. It does not validate.
//
// Values that follow one another, or stand in an outermost array, are each a document.
type scanner struct {
	fields   []string
	foldCase bool // fields are then folded already
	// visit gets each value whose path is a field or leads to one. raw is its JSON
	// text, only the bracket of an object or array, or empty if it is over maxValue.
	visit func(path, raw []byte)

	state    scanState
	open     []container // those that may hold a field
	skipping int         // how many others are open inside them
	path     []byte
	token    []byte
	keeping  bool
}

type scanState uint8

const (
	betweenTokens scanState = iota
	inString
	inEscape
	inLiteral
	notJSON
)

type container struct {
	prefix    int // the length of the path before a member's name
	array     bool
	documents bool // the outermost array
	index     int
	atName    bool
	wanted    bool // the member being read
}

// reset abandons the document being read.
func (s *scanner) reset() { s.state, s.open, s.skipping = betweenTokens, s.open[:0], 0 }

func (s *scanner) feed(p []byte) {
	for len(p) > 0 {
		n := 1
		switch s.state {
		case notJSON:
			return
		case betweenTokens:
			s.punctuate(p[0])
		case inEscape:
			s.keep(p[:1])
			s.state = inString
		case inString:
			for n = 0; n < len(p) && p[n] != '"' && p[n] != '\\'; {
				n++
			}
			if n == len(p) {
				s.keep(p)
				return
			}
			n++
			s.keep(p[:n])
			s.state = inEscape
			if p[n-1] == '"' {
				s.endToken()
			}
		case inLiteral:
			n = bytes.IndexAny(p, ",]} \t\r\n")
			if n < 0 {
				s.keep(p)
				return
			}
			s.keep(p[:n])
			s.endToken()
		}
		p = p[n:]
	}
}

// punctuate takes a byte that is not inside a token.
func (s *scanner) punctuate(c byte) {
	switch {
	case c == ' ' || c == '\n' || c == '\r' || c == '\t':
	case c == '{' || c == '[':
		s.enter(c)
	case len(s.open) == 0:
		const recordSeparator = 0x1e // of RFC 7464
		if c != recordSeparator && strings.IndexByte(bom, c) < 0 {
			s.state = notJSON
		}
	case c == ':':
	case c == ',':
		if s.skipping == 0 {
			s.nextMember()
		}
	case c == '}' || c == ']':
		if s.skipping > 0 {
			s.skipping--
		} else {
			s.open = s.open[:len(s.open)-1]
		}
	default:
		s.state = inLiteral
		if c == '"' {
			s.state = inString
		}
		s.keeping = s.skipping == 0 && (s.top().atName || s.top().wanted)
		s.token = append(s.token[:0], c)
	}
}

func (s *scanner) top() *container { return &s.open[len(s.open)-1] }

func (s *scanner) enter(bracket byte) {
	c := container{array: bracket == '[', index: -1}
	switch {
	case len(s.open) == 0:
		c.documents = c.array
	case s.skipping == 0 && s.top().documents && !c.array:
	case s.skipping == 0 && s.top().wanted:
		s.top().wanted = false
		s.visit(s.path, []byte{bracket})
		s.path = append(s.path, '.')
		c.prefix = len(s.path)
	default:
		s.skipping++
		return
	}
	s.open = append(s.open, c)
	s.nextMember()
}

func (s *scanner) nextMember() {
	c := s.top()
	c.atName, c.wanted = !c.array, false
	if c.array && !c.documents {
		c.index++
		s.path = strconv.AppendInt(s.path[:c.prefix], int64(c.index), 10)
		c.wanted = s.leadsToField()
	}
}

func (s *scanner) keep(p []byte) {
	if s.keeping {
		s.token = append(s.token, p[:min(len(p), maxValue+1-len(s.token))]...)
	}
}

func (s *scanner) endToken() {
	s.state = betweenTokens
	if !s.keeping {
		return
	}
	if len(s.token) > maxValue {
		s.token = s.token[:0]
	}
	c := s.top()
	if !c.atName {
		c.wanted = false
		s.visit(s.path, s.token)
		return
	}
	c.atName = false
	if name, ok := unquote(s.token); ok {
		if s.foldCase {
			name = []byte(fold.Case(string(name))) // as encoding/json does when it matches names
		}
		s.path = append(s.path[:c.prefix], name...)
		c.wanted = s.leadsToField()
	}
}

// leadsToField reports whether the path is a field or leads to one.
func (s *scanner) leadsToField() bool {
	n := len(s.path)
	for _, field := range s.fields {
		if len(field) >= n && field[:n] == string(s.path) && (len(field) == n || field[n] == '.') {
			return true
		}
	}
	return false
}

func unquote(raw []byte) ([]byte, bool) {
	if len(raw) < 2 || raw[0] != '"' {
		return nil, false
	}
	if bytes.IndexByte(raw, '\\') < 0 {
		return raw[1 : len(raw)-1], true
	}
	var text string
	err := json.Unmarshal(raw, &text, jsontext.AllowInvalidUTF8(true))
	return []byte(text), err == nil
}

// valueText returns the text of a string, number or boolean.
func valueText(raw []byte) (string, bool) {
	if text, ok := unquote(raw); ok {
		return string(text), true
	}
	text := string(raw)
	if text == "true" || text == "false" {
		return text, true
	}
	return scalar.Number(text)
}
