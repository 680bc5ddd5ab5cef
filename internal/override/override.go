// Package override keeps the limits that operators set for single callers:
// as records in a store, and in a table that policies read.
package override

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"time"
	"unsafe"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir"
	"github.com/weir/weir/store"
)

// JSON has the options with which entries are stored and read.
var JSON = json.JoinOptions(
	jsontext.AllowInvalidUTF8(true), jsontext.EscapeForHTML(true),
	jsontext.AllowDuplicateNames(true), json.MatchCaseInsensitiveNames(true),
)

// ErrTooMany refuses an override beyond [store.MaxListed].
var ErrTooMany = fmt.Errorf("there are %d overrides, which is the most; remove some, or use plans or limit_from",
	store.MaxListed)

// An ID stands for a caller's key: the first 128 bits of its SHA-256.
type ID [16]byte

// IDOf returns the ID of a key in the store.
func IDOf(key string) ID {
	sum := sha256.Sum256(unsafe.Slice(unsafe.StringData(key), len(key)))
	return ID(sum[:16])
}

func (id ID) String() string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// MarshalText returns the ID in base64url.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads what MarshalText writes.
func (id *ID) UnmarshalText(text []byte) error {
	b, err := base64.RawURLEncoding.DecodeString(string(text))
	if err != nil || len(b) != len(id) {
		return errors.New("an id is 22 characters of base64url")
	}
	*id = ID(b)
	return nil
}

// An Entry is one override. As a change, an Entry with no Limit removes it.
type Entry struct {
	Rule      string     `json:"rule"`
	MaskedKey string     `json:"key"`
	ID        ID         `json:"id"`
	Limit     weir.Limit `json:"limit,omitzero"`
	Created   time.Time  `json:"created,omitzero"`
	Expires   time.Time  `json:"expires,omitzero"` // zero if it has no end
	Note      string     `json:"note,omitzero"`    // the operator's own words
	// Folded says that the key's look-alike spellings were folded, as the first release did not do.
	Folded bool `json:"folded,omitzero"`

	// Attributes are the names by which a block under [EveryRule] knows its caller, sorted.
	Attributes []string `json:"attributes,omitempty"`
	// Copies repeat such a block under the rules that count its caller. Nodes that share a
	// store may be of a release that reads only blocks under a rule; the others ignore the copies.
	// Each is stored as an override "blocked" with CopyOf set. The block ends if all of them are removed.
	Copies []Ref `json:"copies,omitempty"`
	CopyOf ID    `json:"copy_of,omitzero"`
}

// removal returns the change that removes e.
func (e Entry) removal() Entry { return Entry{Rule: e.Rule, ID: e.ID} }

// Compare orders entries by rule, and then by masked key.
func Compare(a, b Entry) int {
	return cmp.Or(cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.MaskedKey, b.MaskedKey), bytes.Compare(a.ID[:], b.ID[:]))
}

// Expired reports whether e has ended by now.
func (e *Entry) Expired(now time.Time) bool { return !e.Expires.IsZero() && !now.Before(e.Expires) }
