package replay

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir/policy"
)

// maxRememberedNames bounds the cache of field names, which a log could make endless.
const maxRememberedNames = 1024

var (
	errJSON      = errors.New("it is not one valid JSON object")
	errNoTime    = errors.New(`it needs exactly one "time" field, or nginx's, Caddy's or Traefik's name for it`)
	errJSONTime  = errors.New(`its time is not seconds since 1970, nor a date with a zone like "2015-05-17T10:05:03Z"`)
	errNotAccess = errors.New("it is one of Caddy's own messages, not an access log entry")

	// A repeated name is a repeated attribute, which is for the policy to judge.
	jsonOptions = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

	timeLayouts = []string{
		time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07", "2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05Z0700",
		"2006-01-02 15:04:05Z07", "2006-01-02 15:04:05 Z07:00", "2006-01-02 15:04:05 Z0700", "2006-01-02 15:04:05 UTC", combinedTimeLayout,
	}
)

// A jsonParser reads a JSON object whose fields are attributes, or those of nginx, Caddy or Traefik.
type jsonParser struct {
	attributes []*policy.Attribute
	byName     map[string]*policy.Attribute
	top        *jsonScope
	line       bytes.Buffer
	decoder    jsontext.Decoder
	unquoted   []byte

	// Of the line being read:
	packed []byte
	given  []bool // by Attribute.Index: a field has supplied it
	texts  [roleCount][]byte
	ranks  [roleCount]int
	nested bool
}

func newJSONParser(attributes []*policy.Attribute) jsonParser {
	byName := make(map[string]*policy.Attribute, len(attributes))
	for _, a := range attributes {
		byName[a.Name] = a
	}
	return jsonParser{attributes: attributes, byName: byName, top: newScope(""), given: make([]bool, len(attributes))}
}

func (p *jsonParser) parse(line, packed []byte) (micros int64, _ []byte, err error) {
	p.line, p.packed, p.ranks, p.nested = *bytes.NewBuffer(line), packed, [roleCount]int{}, false
	clear(p.given)
	for r := range p.texts {
		p.texts[r] = p.texts[r][:0]
	}
	p.decoder.Reset(&p.line, jsonOptions...)
	if err := p.readObject(p.top); err != nil {
		return 0, packed, err
	}
	if _, err := p.decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return 0, packed, errJSON
	}
	if p.ranks[roleTime] == 0 {
		return 0, packed, errNoTime
	}
	if micros, err = parseJSONTime(p.texts[roleTime]); err != nil {
		return 0, packed, err
	}
	// Caddy's error log repeats requests that its access log has too.
	if logger := p.texts[roleLogger]; p.nested && bytes.HasPrefix(logger, []byte("http.")) && !bytes.HasPrefix(logger, []byte("http.log.access")) {
		return 0, packed, errNotAccess
	}
	e := p.entry()
	for _, a := range p.attributes {
		if !p.given[a.Index] {
			p.packed = e.appendAttribute(p.packed, a)
		}
	}
	return micros, p.packed, nil
}

func (p *jsonParser) entry() entry {
	t := &p.texts
	e := entry{
		address: t[roleAddress], user: t[roleUser], status: t[roleStatus], authorization: t[roleAuthorization], cookie: t[roleCookie],
		preflight: len(t[roleOrigin]) > 0 && len(t[roleAskedMethod]) > 0,
	}
	method, host, target := splitRequest(t[roleRequestLine])
	e.method, e.host, e.target = firstOf(t[roleMethod], method), firstOf(t[roleHost], host), firstOf(t[roleTarget], target)
	if len(e.target) == 0 {
		if e.target = t[rolePath]; len(t[roleQuery]) > 0 && bytes.IndexByte(e.target, '?') < 0 {
			e.target = slices.Concat(e.target, []byte("?"), t[roleQuery])
		}
	}
	return e
}

func firstOf(a, b []byte) []byte {
	if len(a) > 0 {
		return a
	}
	return b
}

func (p *jsonParser) readObject(scope *jsonScope) error {
	d := &p.decoder
	return p.readMembers('}', func() error {
		name, err := d.ReadValue()
		if err != nil {
			return errJSON
		}
		field := p.field(scope, name)
		switch kind := d.PeekKind(); {
		case kind == '{' && field.object != nil:
			p.nested = true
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

func (p *jsonParser) field(scope *jsonScope, quoted jsontext.Value) jsonField {
	field, ok := scope.fields[string(quoted)]
	if !ok {
		field = fieldNamed(scope.prefix+string(p.unquote(quoted)), p.byName)
		if len(scope.fields) < maxRememberedNames && len(quoted) < 256 {
			scope.fields[string(quoted)] = field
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

func (p *jsonParser) readScalar(field *jsonField) error {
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
		value = p.unquote(value)
	case '0':
		if field.role != roleTime {
			value = jsontext.Value(policy.CanonicalNumber(string(value)))
		}
	}
	if a != nil && len(value) > 0 && (!field.logged || !isBlank(value)) {
		p.packed, p.given[a.Index] = appendValue(p.packed, a, value), true
	}
	switch r, best := field.role, p.ranks[field.role]; {
	case r == noRole || isBlank(value):
	case best == 0 || field.rank < best:
		p.texts[r], p.ranks[r] = append(p.texts[r][:0], value...), field.rank
	case field.rank == best && r == roleTime:
		return errNoTime
	case field.rank == best && r == roleCookie:
		p.texts[r] = append(append(p.texts[r], "; "...), value...)
	}
	return nil
}

func parseJSONTime(text []byte) (int64, error) {
	if bytes.IndexByte(text, ':') < 0 {
		// A smaller number is more likely a date, and a larger one in another unit.
		seconds, err := strconv.ParseFloat(string(text), 64)
		if plausible := seconds >= 1e8 && seconds < 1e10; err != nil || !plausible {
			return 0, errJSONTime
		}
		whole, fraction := math.Modf(seconds)
		return int64(whole)*1e6 + int64(math.Round(fraction*1e6)), nil
	}
	upper := string(bytes.ToUpper(bytes.TrimSpace(text))) // RFC 3339 allows lower case
	for _, layout := range timeLayouts {
		if t, err := time.Parse(layout, upper); err == nil {
			return t.UnixMicro(), nil
		}
	}
	return 0, errJSONTime
}
