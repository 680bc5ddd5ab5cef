package replay

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir/policy"
)

// maxRememberedNames bounds the cache of field names, which a log could make endless.
const maxRememberedNames = 1024

var (
	errJSON     = errors.New("it is not one valid JSON object")
	errNoTime   = errors.New(`it needs exactly one "time" field`)
	errJSONTime = errors.New(`its "time" is not RFC 3339 with a zone, like "2015-05-17T10:05:03Z"`)

	// A repeated name is a repeated attribute, which is for the policy to judge.
	jsonOptions = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}
)

// A jsonParser reads lines like {"time": "<RFC 3339>", "<attribute>": ...}.
type jsonParser struct {
	attributes map[string]*policy.Attribute
	fields     map[string]jsonField // by the name as the log spells it, quotes included
	line       bytes.Buffer
	decoder    jsontext.Decoder
	unquoted   []byte
}

// jsonField is what a field's name stands for. The zero value is a field to ignore.
type jsonField struct {
	isTime    bool
	attribute *policy.Attribute
}

func newJSONParser(attributes []*policy.Attribute) jsonParser {
	byName := make(map[string]*policy.Attribute, len(attributes))
	for _, a := range attributes {
		byName[a.Name] = a
	}
	return jsonParser{attributes: byName, fields: map[string]jsonField{}}
}

func (p *jsonParser) parse(line, packed []byte) (micros int64, _ []byte, err error) {
	p.line = *bytes.NewBuffer(line)
	d := &p.decoder
	d.Reset(&p.line, jsonOptions...)
	if _, err := d.ReadToken(); err != nil {
		return 0, packed, errJSON
	}
	times := 0
	for d.PeekKind() != '}' {
		name, err := d.ReadValue()
		if err != nil {
			return 0, packed, errJSON
		}
		switch field := p.field(name); {
		case field.isTime:
			times++
			micros, err = p.readTime()
		case field.attribute != nil:
			packed, err = p.readAttribute(packed, field.attribute)
		case d.SkipValue() != nil:
			err = errJSON
		}
		if err != nil {
			return 0, packed, err
		}
	}
	if _, err := d.ReadToken(); err != nil {
		return 0, packed, errJSON
	}
	if _, err := d.ReadToken(); !errors.Is(err, io.EOF) {
		return 0, packed, errJSON
	}
	if times != 1 {
		return 0, packed, errNoTime
	}
	return micros, packed, nil
}

func (p *jsonParser) field(quoted jsontext.Value) jsonField {
	field, ok := p.fields[string(quoted)]
	if !ok {
		name := string(p.unquote(quoted))
		field = jsonField{strings.EqualFold(name, "time"), p.attributes[policy.CanonicalName(name)]}
		if len(p.fields) < maxRememberedNames && len(quoted) < 256 {
			p.fields[string(quoted)] = field
		}
	}
	return field
}

// unquote returns the text of a valid JSON string, until the next call.
func (p *jsonParser) unquote(quoted jsontext.Value) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	p.unquoted, _ = jsontext.AppendUnquote(p.unquoted[:0], quoted) // only invalid UTF-8 is left to fail, and is replaced
	return p.unquoted
}

func (p *jsonParser) readTime() (int64, error) {
	value, err := p.decoder.ReadValue()
	if err != nil {
		return 0, errJSON
	}
	if value.Kind() != '"' {
		return 0, errJSONTime
	}
	text := p.unquote(value)
	var t time.Time
	if t.UnmarshalText(text) != nil {
		// RFC 3339 also allows lower case, and a space before the hour.
		if t.UnmarshalText(bytes.Replace(bytes.ToUpper(text), []byte(" "), []byte("T"), 1)) != nil {
			return 0, errJSONTime
		}
	}
	return t.UnixMicro(), nil
}

// readAttribute reads a scalar, or a list of them for a repeated attribute.
func (p *jsonParser) readAttribute(packed []byte, a *policy.Attribute) (_ []byte, err error) {
	d := &p.decoder
	if d.PeekKind() != '[' {
		return p.readScalar(packed, a)
	}
	if _, err := d.ReadToken(); err != nil {
		return packed, errJSON
	}
	for d.PeekKind() != ']' {
		if packed, err = p.readScalar(packed, a); err != nil {
			return packed, err
		}
	}
	if _, err := d.ReadToken(); err != nil {
		return packed, errJSON
	}
	return packed, nil
}

func (p *jsonParser) readScalar(packed []byte, a *policy.Attribute) ([]byte, error) {
	value, err := p.decoder.ReadValue()
	if err != nil {
		return packed, errJSON
	}
	switch value.Kind() {
	case '{', '[':
		return packed, fmt.Errorf("its %q is not a string, a number, a boolean or a list of those", a.Name)
	case 'n':
		return packed, nil
	case '"':
		value = p.unquote(value)
	case '0':
		value = jsontext.Value(policy.CanonicalNumber(string(value)))
	}
	if len(value) == 0 {
		return packed, nil
	}
	return appendValue(packed, a, value), nil
}
