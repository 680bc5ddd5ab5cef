package replay

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir/internal/scalar"
)

// maxRememberedNames bounds the cache of field names, which a log could make endless.
const maxRememberedNames = 1024

var (
	errJSON      = errors.New("it is not one valid JSON object")
	errNotAccess = errors.New("it is one of the server's own messages, not an access log entry")

	// A repeated name is a repeated attribute, which is for the policy to judge.
	jsonOptions = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}
)

// A jsonScope is an object of a line: the line itself, or one that is nested in it.
type jsonScope struct {
	prefix string           // such as "request>"
	fields map[string]field // by the name as the log spells it, quotes included
}

func newScope(prefix string) *jsonScope { return &jsonScope{prefix, map[string]field{}} }

// A jsonParser reads a JSON object whose fields are attributes, or those of a known server.
type jsonParser struct {
	*fieldSet
	top     *jsonScope
	line    bytes.Buffer
	decoder jsontext.Decoder
	nested  bool // the line has an object that was read
	isOwn   bool // it is from Weir's decision log, where "key" and "cost" describe the decision
}

// parse returns errDockerLine if the line only wraps another, which is then the text of roleLog.
func (p *jsonParser) parse(line []byte) (micros int64, err error) {
	p.reset()
	p.line, p.nested, p.isOwn = *bytes.NewBuffer(line), false, false
	p.decoder.Reset(&p.line, jsonOptions...)
	if err := p.readObject(p.top); err != nil {
		return 0, err
	}
	if _, err := p.decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return 0, errJSON
	}
	switch {
	case p.isDockerLine():
		return 0, errDockerLine
	case p.isCaddyMessage(), p.ranks[roleMessage] != 0 && !p.hasRequest():
		return 0, errNotAccess
	case p.isConnection() && p.ranks[roleAddress] > 1: // the first rank is "ip", which Envoy does not write
		return 0, errNotHTTP
	}
	return p.finish()
}

// hasRequest reports whether the line says anything of a request.
func (p *jsonParser) hasRequest() bool {
	r := &p.ranks
	return r[roleAddress]|r[roleMethod]|r[roleTarget]|r[roleRequestLine] != 0 || slices.Contains(p.given, true)
}

func (p *jsonParser) isDockerLine() bool {
	if stream := string(p.text(roleStream)); stream == "stdout" || stream == "stderr" {
		return p.ranks[roleLog] != 0 && p.ranks[roleAddress] == 0 || !p.hasRequest()
	}
	return p.ranks[roleLog] != 0 && !p.hasRequest()
}

// isCaddyMessage reports whether the line is from a Caddy logger other than the access log.
// Some of those name addresses and paths, or repeat requests.
func (p *jsonParser) isCaddyMessage() bool {
	module, rest, dotted := cutByte(p.text(roleLogger), '.')
	switch string(module) {
	case "http":
		return dotted && !bytes.HasPrefix(rest, []byte("log.access")) && (p.nested || p.ranks[roleAddress] == 0)
	case "admin":
		return string(rest) == "api"
	case "tls", "pki":
		return true
	}
	return false
}

func (p *jsonParser) readObject(scope *jsonScope) error {
	d := &p.decoder
	return p.readMembers('}', func() error {
		name, err := d.ReadValue()
		if err != nil {
			return errJSON
		}
		field := p.field(scope, name)
		if p.isOwn && scope == p.top {
			field.attribute = nil
		}
		kind := d.PeekKind()
		switch {
		case kind == '{' && field.object != nil:
			p.nested = true
			if field.object.prefix == ruleInputs+">" {
				p.isOwn = true
				p.dropAttributes()
			}
			return p.readObject(field.object)
		case field.attribute == nil && field.role == noRole:
			if d.SkipValue() != nil {
				return errJSON
			}
			return nil
		case kind == '[':
			return p.readMembers(']', func() error { return p.readScalar(&field) })
		}
		return p.readScalar(&field)
	})
}

// readMembers reads the object or list that comes next, by calling read until its end.
func (p *jsonParser) readMembers(end jsontext.Kind, read func() error) error {
	if _, err := p.decoder.ReadToken(); err != nil {
		return errJSON
	}
	for p.decoder.PeekKind() != end {
		if err := read(); err != nil {
			return err
		}
	}
	if _, err := p.decoder.ReadToken(); err != nil {
		return errJSON
	}
	return nil
}

func (p *jsonParser) field(scope *jsonScope, quoted jsontext.Value) field {
	field, ok := scope.fields[string(quoted)]
	if !ok {
		field = p.fieldNamed(scope.prefix + string(unquote(quoted)))
		if len(scope.fields) < maxRememberedNames && len(quoted) < 256 {
			scope.fields[string(quoted)] = field
		}
	}
	return field
}

// unquote returns the text of a valid JSON string.
func unquote(quoted jsontext.Value) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	text, _ := jsontext.AppendUnquote(nil, quoted) // it replaces invalid UTF-8
	return text
}

func (p *jsonParser) readScalar(field *field) error {
	value, err := p.decoder.ReadValue()
	if err != nil {
		return errJSON
	}
	a := field.attribute
	switch value.Kind() {
	case '{', '[':
		if a == nil {
			return nil
		}
		return fmt.Errorf("its %q is not a string, a number, a boolean or a list of those", a.Name)
	case 'n':
		return nil
	case '"':
		value = unquote(value)
	case '0':
		if field.role != roleTime && field.role != roleEpoch {
			number, _ := scalar.Number(string(value))
			value = jsontext.Value(number)
		}
	}
	return p.set(field, value)
}
