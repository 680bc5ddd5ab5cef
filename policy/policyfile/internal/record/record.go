// Package record packs what is known of a caller, such as a token's claims, into one string.
package record

import (
	"encoding/binary"
	"errors"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir/internal/scalar"
)

// MaxName is the length in bytes of the longest name of a field, with the names around it.
const MaxName = 256

// A Record is a list of names and values. A name may repeat. The zero Record has none.
type Record string

// Append adds a field to a record that is being built.
func Append(dst []byte, name, value string) []byte {
	dst = append(binary.LittleEndian.AppendUint32(dst, uint32(len(name))), name...)
	return append(binary.LittleEndian.AppendUint32(dst, uint32(len(value))), value...)
}

// AppendValues appends the values of the named field to dst.
func (r Record) AppendValues(dst []string, name string) []string {
	for r != "" {
		var field, value string
		field, r = r.next()
		value, r = r.next()
		if field == name {
			dst = append(dst, value)
		}
	}
	return dst
}

// Fields yields each name and value.
func (r Record) Fields(yield func(name, value string) bool) {
	for r != "" {
		var name, value string
		name, r = r.next()
		value, r = r.next()
		if !yield(name, value) {
			return
		}
	}
}

func (r Record) next() (string, Record) {
	end := 4 + binary.LittleEndian.Uint32([]byte(r[:4]))
	return string(r[4:end]), r[end:]
}

// FromJSON returns the scalars in a JSON object, each passed through tidy. A nested field has a dotted
// name, each item of a list has the list's name, and null and empty values are left out.
func FromJSON(text string, tidy func(name, value string) (string, string)) (Record, error) {
	var fields []byte
	add := func(name, value string) {
		name, value = tidy(name, value)
		if value != "" {
			fields = Append(fields, name, value)
		}
	}
	dec := jsontext.NewDecoder(strings.NewReader(text))
	if dec.PeekKind() != '{' || walk(dec, "", add) != nil {
		// The decoder's own message may quote the text, which may be secret.
		return "", errors.New("not a JSON object")
	}
	return Record(fields), nil
}

func walk(dec *jsontext.Decoder, name string, visit func(name, value string)) error {
	if len(name) > MaxName {
		return dec.SkipValue()
	}
	token, err := dec.ReadToken()
	if err != nil {
		return err
	}
	switch kind := token.Kind(); kind {
	case 'n':
	case '{', '[':
		for next := dec.PeekKind(); next != '}' && next != ']'; next = dec.PeekKind() {
			inner := name
			if kind == '{' {
				token, err = dec.ReadToken()
				if err != nil {
					return err
				}
				inner = Join(name, token.String())
			}
			err = walk(dec, inner, visit)
			if err != nil {
				return err
			}
		}
		_, err = dec.ReadToken()
	case '0':
		number, _ := scalar.Number(token.String())
		visit(name, number)
	default:
		visit(name, token.String())
	}
	return err
}

// Join returns the name of the field inner within outer, which is empty at the top.
func Join(outer, inner string) string {
	if outer == "" {
		return inner
	}
	return outer + "." + inner
}
