package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/weir/weir/internal/fold"
	"github.com/weir/weir/internal/ipaddr"
)

// readingOrder has the cheapest attributes first, so that a body is not read,
// nor a token verified, for a request on another path.
var readingOrder = []Kind{
	KindPath, KindMethod, KindHost, KindIP, KindNetwork, KindPreflight, KindHeader, KindBearer, KindQuery,
	KindCookie, KindPathParam, KindPlain, KindCountry, KindClient, KindJWT, KindBody, KindResponse,
}

// maxWildcards is the most in one value of a match.
const maxWildcards = 32

// matcher compiles m. Its path.<name> fields may come from the path in outer.
func (c *compiler) matcher(field string, m Match, outer matcher) (matcher, error) {
	rank := make(map[string]int, len(m))
	written := make(map[string]string, len(m))
	names := slices.Sorted(maps.Keys(m))
	for _, name := range names {
		a, err := parseAttribute(field+"."+name, name)
		if err != nil {
			return nil, err
		}
		if other, twice := written[a.Name]; twice {
			return nil, configErrorf(field+"."+name, "it is the same attribute as %s; put the values in one list",
				other)
		}
		rank[name], written[a.Name] = slices.Index(readingOrder, a.Kind), name
	}
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(rank[a], rank[b]) })

	var compiled matcher
	for _, name := range names {
		o, err := c.operand(field+"."+name, name, compiled, outer)
		if err != nil {
			return nil, err
		}
		cond := condition{operand: o, written: summary(m[name])}
		if err := c.useLists(field+"."+name, &cond, m[name]); err != nil {
			return nil, err
		}
		if err := cond.compile(field+"."+name, m[name]); err != nil {
			return nil, err
		}
		compiled = append(compiled, cond)
	}
	return compiled, nil
}

func (c *condition) compile(field string, values []string) error {
	if len(values) == 0 {
		return configErrorf(field, "the list is empty, so nothing can match")
	}
	var ranges []netip.Prefix
	for i, v := range values {
		var err error
		switch {
		case v == "" || strings.EqualFold(v, Absent), c.Kind == KindPreflight && strings.EqualFold(v, "false"):
			c.absent = true
		case v == "*" || strings.EqualFold(v, Present):
			c.present = true
		case strings.Count(v, "*")+strings.Count(v, "{") > maxWildcards:
			err = fmt.Errorf("it has over %d of * and {", maxWildcards)
		case c.Kind == KindIP:
			if _, isList := listName(v); !isList {
				ranges, err = ipaddr.AppendRange(ranges, v)
			}
		case c.Kind == KindPath:
			err = c.addPath(v)
			if err != nil {
				err = fmt.Errorf("%q is not a path to match: %w", v, err)
			}
		case c.Name == "response.status":
			err = c.addStatus(v)
		case c.Name == degradedName && strings.EqualFold(v, "true"):
			c.present = true
		case c.Name == degradedName && strings.EqualFold(v, "false"):
			c.absent = true
		default:
			err = c.addText(v)
		}
		if err != nil {
			return &ConfigError{Field: fmt.Sprintf("%s[%d]", field, i), Err: err}
		}
	}
	c.ranges = ipaddr.NewSet(ranges)
	slices.Sort(c.exact)
	c.exact = slices.Compact(c.exact)
	return nil
}

var statusPattern = regexp.MustCompile(`^[1-5](\d\d|\dx|xx|\d?\*)$`)

func (c *condition) addStatus(written string) error {
	v := strings.ToLower(strings.TrimSpace(written))
	if !statusPattern.MatchString(v) {
		return fmt.Errorf("%q is not a status such as 404 or 5xx", written)
	}
	if start, _, isClass := strings.Cut(v, "x"); isClass {
		v = start + "*"
	}
	return c.addValue(KindResponse, v)
}

// addText adds a value as each kind of attribute that c can read would spell it.
func (c *condition) addText(written string) error {
	for _, k := range readingOrder {
		if c.comesFrom(k) {
			if err := c.addValue(k, written); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *condition) addValue(k Kind, written string) error {
	v, isNetwork := canonicalValue(k, written), false
	if k == KindNetwork {
		v, isNetwork = canonicalNetwork(written)
	}
	switch {
	case k == KindNetwork && (!isNetwork || strings.EqualFold(v, "private") || strings.EqualFold(v, "loopback")):
		return fmt.Errorf("%q is not an IPv4 /24 or an IPv6 /48; match any other range on ip", written)
	case c.Kind == KindMethod && !isToken(v):
		return fmt.Errorf("%q is not a method; write several as a list, as in [POST, PUT]", written)
	case c.Kind == KindHost && strings.ContainsAny(written, "/, "):
		return fmt.Errorf("%q is not a host; write one such as api.example.com, and several as a list", written)
	case c.Kind == KindCountry && (len(v) != 2 || v == "UK"):
		return fmt.Errorf("%q is not a country's two-letter ISO code, such as GB or US", written)
	case c.Kind == KindPreflight && v == "":
		return fmt.Errorf("%q is not true or false", written)
	case k == KindBody && v == "":
		return fmt.Errorf("nothing is left of %+q once it is folded; for a field with no value, write absent", written)
	case strings.Count(v, "*") != strings.Count(written, "*"):
		return fmt.Errorf("%q has a look-alike of *; write * for any text", written)
	case strings.Contains(v, "*"):
		c.patterns = append(c.patterns, parsePattern(v))
	case k == KindMethod && v == "GET":
		c.exact = append(c.exact, "GET", "HEAD")
	default:
		c.exact = append(c.exact, v)
	}
	return nil
}

func (c *condition) addPath(written string) error {
	switch {
	case written[0] != '/' && written[0] != '*':
		return errors.New("it must start with /")
	case strings.ContainsAny(written, "?#"):
		return errors.New("a path ends before ? or #; match a parameter as query.<name>")
	case strings.Contains(written, "/:"):
		return errors.New("for any one segment write /{name}, and for a colon itself %3A")
	case strings.Contains(written, ", "):
		return errors.New("write several as a list, as in [/a, /b]")
	}
	patterns, err := parsePathPatterns(path.Clean(written), func(s string) string { return fold.Case(unescape(s)) })
	if err != nil {
		return err
	}
	for _, p := range patterns {
		if len(p) == 1 && p[0].kind == literalPart {
			c.exact = append(c.exact, p[0].text)
		} else {
			c.patterns = append(c.patterns, p)
		}
	}
	// A client sends /café as /caf%C3%A9, and an application may supply either.
	for _, spell := range []func(string) string{
		func(s string) string { return s },
		func(s string) string { return (&url.URL{Path: unescape(s)}).EscapedPath() },
	} {
		patterns, err = parsePathPatterns(written, spell)
		if err != nil {
			return err
		}
		c.asSent = append(c.asSent, patterns...)
	}
	return nil
}
