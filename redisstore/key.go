package redisstore

import (
	"crypto/sha256"
	"encoding/base64"
	"unsafe"
)

// formatVersion is part of every key. It rises when stored values change their meaning.
const formatVersion = "1"

// A digest stands for a caller's key in Redis: the first 128 bits of its SHA-256, in base64url.
type digest [22]byte

func digestOf(key string) (d digest) {
	sum := sha256.Sum256(unsafe.Slice(unsafe.StringData(key), len(key)))
	base64.RawURLEncoding.Encode(d[:], sum[:16])
	return d
}

// The kinds of key. Times are microseconds since the Unix epoch, unless said otherwise.
//
// A state is a string of sections, each a tag byte and then little-endian float64s:
//
//	B  a bucket: last write, end, remainder, and the limit's count, period and capacity.
//	   It is at rest at end - remainder/count.
//	W  a window: last write, end, last charge, count, previous count, window start, period, and
//	   grid (0 fixed, -1 sliding, else a hash of the zone and first day).
//	L  a log or concurrency limit: last write, end, total, first expiry.
//	M  marks: last write, end, end of the pause, refunded time, epoch.
//
// It has one W for each period and grid that it is counted under, with the one written last at the end.
// A node of the first release reads that one, and drops the others when it writes a window.
//
// A ledger is the sorted set that lua/ledger.lua describes. It and a state expire within 4 s of the moment
// when their budget is whole again.
//
// A record is its expiry, a space and its value. Those named "tickets" are tagged with the digest of a
// ticket's serial number, and hold the random key with which its issuer encrypts tickets.
//
// The overrides are three listed keys, tagged with the digest of "overrides", that expire with the last one:
//
//	values  a hash: under DIGEST:RULE, JSON with rule, id (the digest), key (a label, with secrets masked),
//	        limit, created and any expires.
//	ends    a sorted set of the same fields, scored by expiry in milliseconds.
//	log     a sorted set of the last changes, scored by serial number: a random word, a space and the
//	        JSON, which for a removal has no limit.
//
// A marker has a random name, and holds a call's serial number, or "-" once the call is cancelled.
// It expires an hour after its last use; see doubt.go.
const (
	stateKey  = 's'
	ledgerKey = 'l'
	recordKey = 'r'
	listedKey = 'o'
	markerKey = 'c'
)

// appendKey appends PREFIX1:{DIGEST}:KIND:NAME. The digest is the hash tag, and
// the name comes last, so that no text in it can change a key's slot or meaning.
func appendKey(b []byte, prefix string, d *digest, kind byte, name string) []byte {
	b = append(append(b, prefix...), formatVersion+":{"...)
	b = append(append(b, d[:]...), '}', ':', kind, ':')
	return append(b, name...)
}

const slotCount = 16384

// slot returns the Cluster slot of the keys tagged with d: its CRC-16/XMODEM.
func (d *digest) slot() uint16 {
	var crc uint16
	for _, b := range d {
		x := crc>>8 ^ uint16(b)
		x ^= x >> 4
		crc = crc<<8 ^ x<<12 ^ x<<5 ^ x
	}
	return crc % slotCount
}
