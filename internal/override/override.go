// Package override holds the limits that operators set for single callers, in a table
// that policies read and that a backend, Redis or a file, keeps.
package override

import (
	"crypto/sha256"
	"encoding/base64"
)

// An ID stands for a caller's key: the first 128 bits of its SHA-256.
type ID [16]byte

// IDOf returns the ID of a key in the store.
func IDOf(key string) ID {
	sum := sha256.Sum256([]byte(key))
	return ID(sum[:16])
}

func (id ID) String() string { return base64.RawURLEncoding.EncodeToString(id[:]) }
