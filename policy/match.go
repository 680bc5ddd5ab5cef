package policy

import (
	"slices"
	"strings"

	"github.com/weir/weir/internal/ipaddr"
)

// A condition is one field of a Match.
type condition struct {
	operand
	written         string // for people to read
	present, absent bool
	exact           []string // sorted
	patterns        []pattern
	asSent          []pattern      // path: the patterns as written, for the path as sent
	ranges          ipaddr.Set     // ip
	lists           []*AddressList // ip
}

// An operand is an attribute as one rule sees it.
type operand struct {
	*Attribute
	// For a path.<name> that the rule captures: the path, and the patterns that have {name}.
	path      *Attribute
	capturing []pattern
}

func (o *operand) values(q *request) []string {
	if o.path == nil {
		return q.values(o.Attribute)
	}
	q.values(o.path)
	from := len(q.texts)
	q.texts = q.path.capture(q.texts, o.capturing, o.Field)
	if len(q.texts) == from {
		return q.values(o.Attribute)
	}
	return q.texts[from:]
}

func (o *operand) value(q *request) string { return q.single(o.Attribute, o.values(q)) }

// An outcome says for how many readings of a request a condition holds. A request with a repeated
// attribute or an odd path has several readings, and the one that is worst for the client counts.
type outcome uint8

const (
	holdsForNone outcome = iota
	holdsForSome
	holdsForAll
)

func (c *condition) test(q *request) outcome {
	values := c.values(q)
	if c.Kind == KindPath {
		values = q.path.all
	} else if len(values) > 1 && q.isList(c.Attribute) {
		return c.testList(q, values)
	}
	accepted := 0
	for _, v := range values {
		if c.accepts(q, v) {
			accepted++
		}
	}
	switch {
	case accepted == len(values):
		return holdsForAll
	case accepted > 0, c.Kind == KindPath && strings.Contains(q.path.sent, "//") && matchesAny(c.asSent, q.path.sent):
		return holdsForSome
	}
	return holdsForNone
}

// testList is the test of a list, which holds if any of its values does.
func (c *condition) testList(q *request, values []string) outcome {
	for i, v := range values {
		if c.accepts(q, v) && (!q.isSecondReading(c.Attribute, values, i) || slices.Contains(c.exact, v)) {
			return holdsForAll
		}
	}
	return holdsForNone
}

func (c *condition) accepts(q *request, v string) bool {
	switch {
	case v == "":
		return c.absent
	case c.present:
		return true
	case c.Kind == KindIP:
		return c.hasAddress(q.addr) || q.outerAddr.IsValid() && c.hasAddress(q.outerAddr)
	}
	if len(c.exact) > 8 {
		if _, found := slices.BinarySearch(c.exact, v); found {
			return true
		}
	} else if slices.Contains(c.exact, v) {
		return true
	}
	return matchesAny(c.patterns, v)
}

// A matcher is a compiled Match, with the conditions that are cheapest to read first.
type matcher []condition

func (m matcher) test(q *request) outcome {
	result := holdsForAll
	for i := 0; i < len(m) && result != holdsForNone; i++ {
		result = min(result, m[i].test(q))
	}
	return result
}

// selects is the test for match: each condition must hold for at least one reading.
// With skipAbsent, a condition whose attribute is absent is passed over.
func (m matcher) selects(q *request, skipAbsent bool) bool {
	for i := range m {
		if c := &m[i]; c.test(q) == holdsForNone && (!skipAbsent || slices.Max(c.values(q)) != "") {
			return false
		}
	}
	return true
}

// exempts is the test for unless: it must hold for every reading, and for the
// path exactly as the upstream will get it.
func (m matcher) exempts(q *request) bool {
	for i := range m {
		c := &m[i]
		if c.test(q) != holdsForAll {
			return false
		}
		if c.Kind == KindPath && !c.present && q.path.all[0] != "" && !matchesAny(c.asSent, q.path.sent) {
			return false
		}
	}
	return len(m) > 0
}
