package body

import (
	"bytes"
	"errors"
	"mime"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir/internal/fold"
)

// What can be wrong with a field. Each completes a sentence that starts with its name.
var (
	errInQuery   = errors.New("is in the query string; send it in the body")
	errOtherName = errors.New("is given under a name that only some servers take for it")
	errTwice     = errors.New("is given more than once, counting other letter cases and the query string")
	errNotScalar = errors.New("must be one string, number or boolean of at most 64 KiB")
	errNotText   = errors.New("must be plain UTF-8 text")
)

// A Request is a request's body, parsed. The client spells it, and the server
// behind may parse it with any library, so whatever two parsers could read
// differently is an error. No error quotes the request.
type Request struct {
	json   []byte
	form   []pair
	query  []pair
	latin1 bool // values outside ASCII could be read in two ways
}

// ParseRequest parses data, a JSON object or a form, by the request's header.
func ParseRequest(h http.Header, query string, data []byte) (*Request, error) {
	inQuery, err := parsePairs(query)
	if err != nil {
		return nil, err
	}
	r := &Request{query: inQuery}
	if len(data) == 0 {
		return r, nil
	}
	for _, coding := range h["Content-Encoding"] {
		if coding != "" && !strings.EqualFold(coding, "identity") {
			return nil, errors.New("the body is compressed; send it without Content-Encoding")
		}
	}
	contentType := h.Get("Content-Type")
	mediaType, params, err := mime.ParseMediaType(contentType)
	// A star marks an RFC 2231 parameter, which only some servers let override a plain one.
	if err != nil || len(h["Content-Type"]) > 1 || strings.Contains(contentType, "*") {
		return nil, errors.New("the body needs one valid Content-Type")
	}
	r.latin1 = strings.EqualFold(params["charset"], "iso-8859-1")
	if !r.latin1 && !isUTF8(params["charset"]) {
		return nil, errors.New("the body's charset must be UTF-8")
	}

	text := bytes.TrimLeft(bytes.TrimPrefix(data, []byte(bom)), " \t\r\n")
	isObject := bytes.HasPrefix(text, []byte("{"))
	switch {
	case mediaType == "application/json" || strings.HasSuffix(mediaType, "+json"):
		if !isObject || !utf8.Valid(text) || !isJSON(text) {
			return nil, errors.New("the body is not one valid JSON object")
		}
		r.json = text
	case isObject || bytes.HasPrefix(text, []byte("[")): // many servers parse JSON whatever its Content-Type
		return nil, errors.New("the body looks like JSON, but its Content-Type is not application/json")
	case mediaType == "application/x-www-form-urlencoded":
		if bytes.IndexByte(data, 0) >= 0 { // such as JSON in UTF-16
			return nil, errors.New("the body is not a valid form")
		}
		r.form, err = parsePairs(string(text))
	case mediaType == "multipart/form-data":
		r.form, err = parseParts(text, params["boundary"])
	default:
		return nil, errors.New("the body's Content-Type must be application/json, " +
			"application/x-www-form-urlencoded or multipart/form-data")
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

// isJSON lets repeated names and lone surrogates pass. They matter only in a field that is read, which checks for them.
func isJSON(text jsontext.Value) bool {
	return text.IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

func isUTF8(charset string) bool {
	switch strings.ToLower(charset) {
	case "", "utf-8", "utf8", "us-ascii":
		return true
	}
	return false
}

// Field returns the one value of a field, whose name matches in any letter case.
// It is "" if the field is missing, null or blank.
func (r *Request) Field(name string) (string, error) {
	name = fold.Case(name)
	var f finding
	if r.json != nil {
		f = findInJSON(r.json, name)
	} else {
		f = findInPairs(r.form, name)
	}
	inQuery := findInPairs(r.query, name).count > 0
	switch {
	case f.count > 1 || f.count == 1 && inQuery:
		return "", errTwice
	case inQuery:
		return "", errInQuery
	case f.err != nil:
		return "", f.err
	case strings.TrimSpace(f.value) == "":
		return "", nil
	case strings.ContainsRune(f.value, utf8.RuneError), // bad UTF-8, or what a lone surrogate decodes to
		strings.ContainsRune(f.value, 0),
		r.latin1 && utf8.RuneCountInString(f.value) != len(f.value):
		return "", errNotText
	}
	return f.value, nil
}

// A finding is how often a field is given, and its last value or fault.
type finding struct {
	count int
	value string
	err   error
}

func findInJSON(data []byte, name string) (f finding) {
	seen := map[int]bool{} // paths, by their length
	s := scanner{fields: []string{name}, foldCase: true, visit: func(path, raw []byte) {
		if seen[len(path)] { // parsers keep the first, keep the last or merge
			f.count = 2
		}
		seen[len(path)] = true
		if len(path) < len(name) {
			return
		}
		f.count++
		if value, ok := valueText(raw); ok {
			f.value = value
		} else if string(raw) != "null" {
			f.err = errNotScalar
		}
	}}
	s.feed(data)
	return f
}
