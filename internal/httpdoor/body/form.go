package body

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/url"
	"regexp"
	"strings"

	"github.com/weir/weir/internal/fold"
)

const maxPairs = 10_000

var (
	errTooMany   = errors.New("the form or the query string has over 10,000 entries")
	errSemicolon = errors.New("has a semicolon in or before it, which servers read differently; write it as %3B")
	errEscape    = errors.New("has a % that starts no escape; write it as %25")
	errMultipart = errors.New("the body is not a valid multipart form")
)

// A pair is one entry of a form.
type pair struct {
	name, value string
	err         error // why value cannot be relied on
}

// parsePairs does not use url.ParseQuery, which drops the entries that it dislikes
// and that another server would read.
func parsePairs(form string) ([]pair, error) {
	var pairs []pair
	for entry := range strings.SplitSeq(form, "&") {
		for part := range strings.FieldsFuncSeq(entry, func(r rune) bool { return r == ';' }) {
			if len(pairs) == maxPairs {
				return nil, errTooMany
			}
			name, value, _ := strings.Cut(part, "=")
			p := pair{name: unescapeName(name)}
			p.value, p.err = url.QueryUnescape(value)
			if p.err != nil {
				p.err = errEscape
			} else if len(part) != len(entry) {
				p.err = errSemicolon
			}
			pairs = append(pairs, p)
		}
	}
	return pairs, nil
}

// unescapeName keeps a stray %, as lenient servers do.
func unescapeName(name string) string {
	text, end := []byte(strings.ReplaceAll(name, "+", " ")), 0
	for at := 0; at < len(text); at, end = at+1, end+1 {
		text[end] = text[at]
		if text[at] == '%' && at+2 < len(text) {
			if _, err := hex.Decode(text[end:], text[at+1:at+3]); err == nil {
				at += 2
			}
		}
	}
	return string(text[:end])
}

// extendedName finds name*=, which some servers prefer to name= and others ignore.
var extendedName = regexp.MustCompile(`(?i);\s*name\*`)

func parseParts(data []byte, boundary string) ([]pair, error) {
	delimiter := []byte("--" + boundary)
	if !bytes.HasPrefix(data, delimiter) {
		return nil, errMultipart
	}
	var pairs []pair
	for parts := multipart.NewReader(bytes.NewReader(data), boundary); ; {
		part, err := parts.NextRawPart()
		// A delimiter that started no part here may start one for another parser.
		if errors.Is(err, io.EOF) && bytes.Count(data, delimiter) == len(pairs)+1 {
			return pairs, nil
		}
		if err != nil {
			return nil, errMultipart
		}
		if len(pairs) == maxPairs {
			return nil, errTooMany
		}
		dispositions := part.Header["Content-Disposition"]
		if len(dispositions) != 1 || part.FormName() == "" || extendedName.MatchString(dispositions[0]) {
			return nil, errMultipart
		}
		p := pair{name: part.FormName()}
		switch {
		case part.FileName() != "":
			p.err = errNotScalar
		case !isPlainText(part):
			p.err = errNotText
		default:
			value, err := io.ReadAll(part)
			if err != nil {
				return nil, errMultipart
			}
			p.value = string(value)
		}
		pairs = append(pairs, p)
	}
}

func isPlainText(part *multipart.Part) bool {
	for _, coding := range part.Header["Content-Transfer-Encoding"] {
		coding = strings.ToLower(coding)
		if coding != "7bit" && coding != "8bit" && coding != "binary" {
			return false
		}
	}
	for _, contentType := range part.Header["Content-Type"] {
		if _, params, err := mime.ParseMediaType(contentType); err != nil || !isUTF8(params["charset"]) {
			return false
		}
	}
	return true
}

var (
	dotted      = strings.NewReplacer("[", ".", "]", "")
	underscored = strings.NewReplacer("[", "_", ".", "_", " ", "_")
)

// findInPairs counts every entry that a common server files under name: user[email]
// is user.email, user[] makes user a list, and to PHP "user name" is user_name.
func findInPairs(pairs []pair, name string) (f finding) {
	for _, p := range pairs {
		given, _, _ := strings.Cut(fold.Case(p.name), "\x00")
		given = strings.TrimSpace(given)
		path := strings.TrimPrefix(dotted.Replace(given), ".")
		switch {
		case given == name || path == name:
			f.value, f.err = p.value, p.err
		case strings.HasPrefix(path, name) && path[len(name)] == '.':
			f.err = errNotScalar
		case underscored.Replace(given) == name, isListOf(path, name):
			f.err = errOtherName
		default:
			continue
		}
		f.count++
	}
	return f
}

// isListOf reports whether a server may make the entry at path an item of a list
// that name indexes: to=a and to[]=a can both be to.0.
func isListOf(path, name string) bool {
	list, _, _ := strings.Cut(path, "..")
	rest, ok := strings.CutPrefix(name, strings.TrimSuffix(list, ".")+".")
	index, _, _ := strings.Cut(rest, ".")
	return ok && index != "" && strings.Trim(index, "0123456789") == ""
}
