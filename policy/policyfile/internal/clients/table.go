// Package clients finds who holds an API key, in a file or by asking a service.
// It keeps keys only as digests and puts them in no error or log. Field names are in lower case.
package clients

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/weir/weir/internal/scalar"
	"github.com/weir/weir/policy/policyfile/internal/record"
)

// A digest is the first half of a key's SHA-256, which is as hard to match as a 128-bit key is to guess.
type digest [16]byte

func digestOf(key string) digest {
	var short [128]byte // keeps the copy of a usual key off the heap
	sum := sha256.Sum256(append(short[:0], key...))
	return digest(sum[:])
}

// id names a client that was given no id.
func (d digest) id() string { return hex.EncodeToString(d[:8]) }

// A Table is the clients of a file. It holds few pointers, so its size costs the collector nothing.
type Table struct {
	entries map[digest]span
	records record.Record

	indexed sync.Once
	byID    map[digest]span // made at its first use
}

// A span is where a client's record is in the table, and its line in the file.
type span struct{ start, end, line uint32 }

// Find returns the client that holds key, or the empty record.
func (t *Table) Find(key string) record.Record {
	p := t.entries[digestOf(key)]
	return t.records[p.start:p.end]
}

// WithID returns the first client in the file that has an id, or the empty record.
func (t *Table) WithID(id string) record.Record {
	t.indexed.Do(func() {
		t.byID = make(map[digest]span, len(t.entries))
		for _, p := range t.entries {
			id := digestOf(t.records[p.start:p.end].AppendValues(nil, "id")[0])
			if first, twice := t.byID[id]; !twice || p.start < first.start {
				t.byID[id] = p
			}
		}
	})
	p := t.byID[digestOf(id)]
	return t.records[p.start:p.end]
}

// Check returns the fault that check finds in the earliest client, or nil.
func (t *Table) Check(check func(record.Record) error) (first *Error) {
	for _, p := range t.entries {
		if first == nil || int(p.line) < first.Line {
			if err := check(t.records[p.start:p.end]); err != nil {
				first = &Error{int(p.line), err}
			}
		}
	}
	return first
}

// Fields yields the name and the value of each field of each client.
func (t *Table) Fields(yield func(name, value string) bool) { t.records.Fields(yield) }

// An Error is a fault in a clients file.
type Error struct {
	Line int // from 1; 0 if the fault is on no one line
	Err  error
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }

type field struct {
	name, value string
	unquoted    bool // so it may be a boolean or a number
}

// appendTo adds f to a record: as written and, if it has one, in its second reading.
func (f field) appendTo(dst []byte) []byte {
	dst = record.Append(dst, f.name, f.value)
	if !f.unquoted || f.name == "id" {
		return dst
	}
	if reading := scalar.Reading(f.value); reading != "" {
		dst = record.Append(dst, f.name, reading)
	}
	return dst
}

type builder struct {
	entries  map[digest]span
	records  []byte
	listed   bool // a list has been seen, if only an empty one
	aliased  int  // bytes that aliases have stood for
	maxBytes int  // the most bytes of records
}

// newBuilder bounds the records by the size of the text, since aliases and nested names can multiply it.
func newBuilder(text string) *builder {
	return &builder{
		entries:  make(map[digest]span, min(strings.Count(text, "- "), len(text)/32)),
		records:  make([]byte, 0, len(text)),
		maxBytes: 4 * min(max(len(text), 8<<20), MaxSize/2),
	}
}

// add takes one client, whose fields are trimmed and named in lower case.
func (b *builder) add(line int, fields []field) *Error {
	var key digest
	keys, named, start := 0, false, len(b.records)
	for _, f := range fields {
		switch {
		case f.value == "":
		case f.name == "key":
			key, keys = digestOf(f.value), keys+1
		case f.name == "key_sha256":
			sum, err := hex.DecodeString(f.value)
			if err != nil || len(sum) != sha256.Size {
				return &Error{line, errors.New("key_sha256 takes the 64 hex digits of the key's SHA-256")}
			}
			key, keys = digest(sum), keys+1
		case len(b.records)+len(f.name)+len(f.value) > b.maxBytes:
			return &Error{line, fmt.Errorf("with their aliases and nested names written out, "+
				"the clients are over %d MiB, the most for a file of this size", b.maxBytes>>20)}
		default:
			named = named || f.name == "id"
			b.records = f.appendTo(b.records)
		}
	}
	if keys != 1 {
		return &Error{line, errors.New("a client needs one key or one key_sha256, as in - {key: abc, id: acme}; " +
			"for a second key, add an entry with the same id")}
	}
	if first, twice := b.entries[key]; twice {
		return &Error{line, fmt.Errorf("the client on line %d has the same key", first.line)}
	}
	if !named {
		b.records = record.Append(b.records, "id", key.id())
	}
	b.entries[key] = span{uint32(start), uint32(len(b.records)), uint32(line)}
	return nil
}

func fieldName(name string) string { return strings.ToLower(strings.TrimSpace(name)) }
