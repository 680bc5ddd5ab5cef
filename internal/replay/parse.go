package replay

import (
	"bytes"
	"errors"
	"time"

	"github.com/weir/weir/policy"
)

// Errors about a line never quote it: it may hold secrets or terminal escapes.
var (
	errCarriageReturn = errors.New("it holds a carriage return; end lines with LF or CRLF")
	errTimeRange      = errors.New("its time is not between the years 1970 and 2200")
)

var latestTime = time.Date(2200, time.January, 1, 0, 0, 0, 0, time.UTC).UnixMicro()

// A parser reads lines of any supported format and keeps the attributes that a policy uses.
type parser struct {
	combined combinedParser
	json     jsonParser
	packed   []byte
	arena    arena
}

func newParser(attributes []*policy.Attribute) *parser {
	return &parser{combined: combinedParser{attributes: attributes}, json: newJSONParser(attributes)}
}

// parse reads a line that is trimmed and not empty. The record shares no memory with it.
func (p *parser) parse(line []byte) (r record, err error) {
	switch {
	case bytes.IndexByte(line, '\r') >= 0:
		err = errCarriageReturn
	case line[0] == '{':
		r.micros, p.packed, err = p.json.parse(line, p.packed[:0])
	default:
		r.micros, p.packed, err = p.combined.parse(line, p.packed[:0])
	}
	if err != nil {
		return record{}, err
	}
	if r.micros < 0 || r.micros >= latestTime {
		return record{}, errTimeRange
	}
	r.values = p.arena.keep(p.packed)
	return r, nil
}
