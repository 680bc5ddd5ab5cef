package replay

import (
	"bytes"
	"errors"
	"time"

	"github.com/weir/weir/policy"
)

// Errors about a line never quote it: it may hold secrets or terminal escapes.
var (
	errFormat         = errors.New("it is not a request in any known log format")
	errCarriageReturn = errors.New("it holds a carriage return; end lines with LF or CRLF")
	errTimeRange      = errors.New("its time is not between the years 1970 and 2200")

	// errNoRecord marks a valid line that holds no request: a blank, a header, or part of a longer line.
	errNoRecord = errors.New("it holds no record")
)

var latestTime = time.Date(2200, time.January, 1, 0, 0, 0, 0, time.UTC).UnixMicro()

// maxWrappers bounds the work on a line that is nothing but prefixes.
const maxWrappers = 4

// A parser reads the lines of one log, in any supported format, and keeps the attributes that a policy uses.
type parser struct {
	*fieldSet
	combined combinedParser
	json     jsonParser
	columns  columnParser
	w3c      w3cParser
	parts    lineParts
}

// newParser returns a parser that keeps attributes, and trusts the proxies that pol does.
func newParser(attributes []*policy.Attribute, pol *policy.Policy) *parser {
	fields := &fieldSet{
		attributes: attributes,
		clients:    &clientFinder{policy: pol, trustsAny: len(pol.Config().TrustedProxies) > 0},
		given:      make([]bool, len(attributes)),
		byName:     map[string]*policy.Attribute{},
	}
	for _, a := range attributes {
		fields.byName[a.Name] = a
	}
	return &parser{
		fieldSet: fields,
		combined: combinedParser{fieldSet: fields},
		json:     jsonParser{fieldSet: fields, top: newScope("")},
		columns:  newColumnParser(fields),
		w3c:      w3cParser{fieldSet: fields},
		parts:    lineParts{},
	}
}

// parse reads a line. The record shares no memory with it.
func (p *parser) parse(line []byte) (r record, err error) {
	r.micros, err = p.parseWrapped(line, maxWrappers)
	if err != nil {
		return record{}, err
	}
	if r.micros < 0 || r.micros >= latestTime {
		return record{}, errTimeRange
	}
	r.values = values(p.packed)
	return r, nil
}

// parseWrapped fills p.packed from a line that may be inside as many as the given number of wrappers.
func (p *parser) parseWrapped(untrimmed []byte, wrappers int) (micros int64, err error) {
	line := bytes.TrimSpace(untrimmed)
	switch {
	case len(line) == 0:
		return 0, errNoRecord
	case bytes.IndexByte(line, '\r') >= 0:
		return 0, errCarriageReturn
	case line[0] == '{':
		micros, err = p.json.parse(line)
	case line[0] == '<': // syslog's priority, which no space sets apart from the address
		err = errFormat
	default:
		micros, err = p.combined.parse(line)
		if errors.Is(err, errFormat) {
			micros, err = p.columns.parse(line)
		}
		if errors.Is(err, errFormat) {
			micros, err = p.w3c.parse(line)
		}
	}
	switch {
	case err == nil || wrappers == 0:
		return micros, err
	case errors.Is(err, errDockerLine):
		line, err = p.parts.unwrapDocker(p.text(roleStream), p.text(roleLog))
	case errors.Is(err, errFormat):
		line, err = p.parts.unwrapText(untrimmed)
	default:
		return micros, err
	}
	if err != nil {
		return 0, err
	}
	return p.parseWrapped(line, wrappers-1)
}
