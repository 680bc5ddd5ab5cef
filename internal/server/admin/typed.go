package admin

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/weir/weir/internal/ipaddr"
)

var (
	leadingName = regexp.MustCompile(`^([^\s=,"']+)\s*=`)
	// nextPair finds where a value without quotes ends. The padding of base64 starts no pair.
	nextPair      = regexp.MustCompile(`([\s,]+)\pL[\pL\d_.-]*\s*=[^=]`)
	leadingQuoted = regexp.MustCompile(`^\s*("(?:[^"\\]|\\.)*"|'[^']*'|“[^”]*”|‘[^’]*’)(?:[\s,]+|$)`)
)

// ParseCaller adds to attributes those that a person has typed: name=value, with commas or spaces between
// pairs, and quotes around a value if they like. A value by itself is an ip if it is an address, and is
// otherwise given the name sole, unless that is "". An error never repeats a value, which may be a secret.
func ParseCaller(attributes map[string]string, line, sole string) error {
	rest := strings.TrimSpace(line)
	if !leadingName.MatchString(rest) && rest != "" {
		if address := strings.TrimPrefix(rest, "ip "); isAddress(address) { // as a listing shows it
			rest, sole = address, "ip"
		}
		rest = sole + "=" + rest
	}
	for rest != "" {
		m := leadingName.FindStringSubmatch(rest)
		if m == nil {
			return errors.New("the caller is not name=value; write user=42 or ip=203.0.113.9, with commas between several")
		}
		if _, twice := attributes[m[1]]; twice {
			return fmt.Errorf("the attribute %.32q is given twice", m[1])
		}
		attributes[m[1]], rest = cutValue(rest[len(m[0]):])
	}
	return nil
}

func isAddress(text string) bool {
	_, ok := ipaddr.Parse(strings.TrimSuffix(text, "/64"))
	return ok
}

func cutValue(text string) (value, rest string) {
	if m := leadingQuoted.FindStringSubmatch(text); m != nil {
		_, quote := utf8.DecodeRuneInString(m[1])
		if m[1][0] == '"' {
			value, _ = strconv.Unquote(m[1]) // with an escape that Go lacks, it is taken as it is
		}
		return cmp.Or(value, m[1][quote:len(m[1])-quote]), text[len(m[0]):]
	}
	if at := nextPair.FindStringSubmatchIndex(text); at != nil {
		text, rest = text[:at[2]], text[at[3]:]
	}
	return strings.TrimSpace(strings.TrimSuffix(text, ",")), rest
}
