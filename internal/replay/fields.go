package replay

import (
	"bytes"
	"errors"
	"math"
	"net/url"
	"slices"

	"github.com/weir/weir/policy"
)

var errTwoAddresses = errors.New("it gives the client's address twice, with different values")

// A fieldSet gathers the named fields of one line, in whatever format, and turns them into attributes.
type fieldSet struct {
	attributes []*policy.Attribute
	byName     map[string]*policy.Attribute
	clients    *clientFinder

	// Of the line being read:
	packed []byte            // its attributes, as [values]
	given  []bool            // by Attribute.Index: a field has supplied it
	ranks  [roleCount]uint8  // of the field that has each role, or 0
	texts  [roleCount][]byte // stale where the rank is 0
}

// reset starts a line.
func (s *fieldSet) reset() {
	s.ranks = [roleCount]uint8{}
	s.dropAttributes()
}

// dropAttributes forgets the attributes that fields have given by name.
func (s *fieldSet) dropAttributes() {
	s.packed = s.packed[:0]
	clear(s.given)
}

func (s *fieldSet) text(r role) []byte {
	if s.ranks[r] == 0 {
		return nil
	}
	return s.texts[r]
}

// set takes one value of a field, and copies it.
func (s *fieldSet) set(f *field, value []byte) error {
	if f.encoded && bytes.IndexByte(value, '%') >= 0 {
		value = decodeCloudFront(f.role, value)
	}
	a := f.attribute
	if a != nil && a.Kind != policy.KindIP && len(value) > 0 && (!f.mayBeBlank || !isBlank(value)) {
		s.packed, s.given[a.Index] = appendValue(s.packed, a, value), true
	}
	r, best := f.role, s.ranks[f.role]
	switch {
	case r == noRole || isBlank(value):
	case best == 0 || f.rank < best:
		s.texts[r], s.ranks[r] = append(s.texts[r][:0], value...), f.rank
		if r == roleRequestLine {
			s.fillFromRequestLine(value)
		}
	case f.rank > best:
	case r == roleTime:
		return errNoTime
	case r == roleAddress && !bytes.Equal(value, s.texts[r]):
		return errTwoAddresses
	case r == roleCookie:
		s.texts[r] = append(append(s.texts[r], "; "...), value...)
	case r == roleForwardedFor || r == roleClientHeader:
		s.texts[r] = append(append(s.texts[r], ','), value...)
	}
	return nil
}

// decodeCloudFront undoes the URL encoding that CloudFront adds to a value. A path or a query stays
// encoded once, as it was sent.
func decodeCloudFront(r role, value []byte) []byte {
	if r == rolePath || r == roleQuery {
		return bytes.ReplaceAll(value, []byte("%25"), []byte("%"))
	}
	decoded, err := url.PathUnescape(string(value))
	if err != nil {
		return value
	}
	return []byte(decoded)
}

func (s *fieldSet) time() (int64, error) {
	text := s.text(roleTime)
	switch {
	case s.ranks[roleEpoch] != 0:
		return parseEpoch(s.texts[roleEpoch])
	case text == nil:
		return 0, errNoTime
	case s.ranks[roleDate] != 0 && bytes.IndexByte(text, ':') == len("15"): // W3C's, which is in UTC
		return parseTime(slices.Concat(s.texts[roleDate], []byte("T"), text, []byte("Z")))
	}
	return parseTime(text)
}

// fill gives a role a value, unless it has one.
func (s *fieldSet) fill(r role, value []byte) {
	if s.ranks[r] == 0 && !isBlank(value) {
		s.texts[r], s.ranks[r] = append(s.texts[r][:0], value...), math.MaxUint8
	}
}

// fillFromRequestLine takes the parts of a request line, which any field of their own outranks.
func (s *fieldSet) fillFromRequestLine(line []byte) {
	method, host, target := splitRequest(line)
	s.fill(roleMethod, method)
	s.fill(roleHost, host)
	s.fill(roleTarget, target)
}

// isConnection reports whether the line is Envoy's for a TCP connection, which it logs beside requests.
func (s *fieldSet) isConnection() bool {
	return string(s.text(roleStatus)) == "0" && s.ranks[roleMethod] == 0
}

// finish packs the attributes that no field gave by name, and returns the line's time.
func (s *fieldSet) finish() (micros int64, err error) {
	micros, err = s.time()
	if err == nil {
		s.pack()
	}
	return micros, err
}

func firstOf(a, b []byte) []byte {
	if len(a) > 0 {
		return a
	}
	return b
}
