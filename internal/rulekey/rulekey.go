// Package rulekey has the spelling of a rule's keys in the store, and turns them into text for people.
package rulekey

import (
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/override"
)

// A key of one part goes to the store as it is, so that a limiter of the rule's
// name shares its count. Every other key starts with Mark, which no text has,
// and then says what it is. A single value that does start with Mark is stored
// as a list of one, so that no request can spell another's key.
const (
	Mark       = "\xff\xfe\xfd"
	ListPrefix = Mark + "l" // then length:value for each part
	IPPrefix   = Mark + "i" // then the ip of a request that lacks the key
)

// Parts returns the values that make up a key, for people to
// read. If the request lacked the rule's key, byIP is true and the one part is its ip.
func Parts(key string) (parts []string, byIP bool) {
	if ip, ok := strings.CutPrefix(key, IPPrefix); ok {
		return []string{ip}, true
	}
	rest, isList := strings.CutPrefix(key, ListPrefix)
	if !isList && key != "" {
		return []string{key}, false
	}
	for rest != "" {
		length, after, _ := strings.Cut(rest, ":")
		n, err := strconv.Atoi(length)
		if err != nil || n < 0 || n > len(after) {
			return []string{key}, false
		}
		parts, rest = append(parts, after[:n]), after[n:]
	}
	return parts, false
}

// ID returns a short digest that stands for a key and does not give it away.
func ID(key string) string { return override.IDOf(key).String() }

// Mask keeps at most a quarter of a secret, and adds enough of its digest to tell it from others.
func Mask(secret string) string {
	return string([]rune(secret)[:min(4, utf8.RuneCountInString(secret)/4)]) + "…(" + ID(secret)[:6] + ")"
}

// Printable shortens text, and quotes it if it has anything that a terminal or a log could act on.
func Printable(text string) string {
	const most = 100
	if len(text) > most {
		text = strings.ToValidUTF8(text[:most], "") + "…"
	}
	needsEscape := func(r rune) bool { return r == '"' || r == '\\' || !strconv.IsPrint(r) }
	if !utf8.ValidString(text) || strings.ContainsFunc(text, needsEscape) {
		return strconv.Quote(text)
	}
	return text
}

// NameOf returns a limiter's name, which may be any text, made fit for a rule and a header.
func NameOf(lim *weir.Limiter) string {
	name := lim.Name()
	if strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\\' }) {
		name = url.PathEscape(name)
	}
	return name[:min(len(name), weir.MaxNameLength)]
}
