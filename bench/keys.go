package main

import (
	"math/rand/v2"
	"strings"
)

const keyLength = len("user-0000000000")

// writeKey spells key number i into buf.
func writeKey(buf *[keyLength]byte, i int) {
	const prefix = "user-"
	copy(buf[:], prefix)
	for at := keyLength - 1; at >= len(prefix); at-- {
		buf[at] = '0' + byte(i%10)
		i /= 10
	}
}

// newKey returns key number i in memory of its own, as a request would bring it.
func newKey(i int) string {
	var buf [keyLength]byte
	writeKey(&buf, i)
	return string(buf[:])
}

// A keyStream is an endless run of keys in random order. They lie end to end, so that
// fetching the next one misses no cache, and the misses that are timed are the limiter's.
type keyStream struct {
	text string
	at   int
	_    [128]byte // keeps two workers' streams off one cache line
}

// newKeyStream draws evenly on the keys numbered 0 to n-1.
func newKeyStream(n int) keyStream {
	const shortest = 1 << 15 // too long a pattern for a branch predictor
	var text strings.Builder
	var buf [keyLength]byte
	for _, i := range rand.New(rand.NewPCG(1, 2)).Perm((shortest + n - 1) / n * n) {
		writeKey(&buf, i%n)
		text.Write(buf[:])
	}
	return keyStream{text: text.String()}
}

// split returns a stream for each of n workers, starting far apart.
func (s keyStream) split(n int) []keyStream {
	streams := make([]keyStream, n)
	for i := range streams {
		streams[i] = keyStream{text: s.text, at: len(s.text) / keyLength * i / n * keyLength}
	}
	return streams
}

func (s *keyStream) next() string {
	if s.at == len(s.text) {
		s.at = 0
	}
	s.at += keyLength
	return s.text[s.at-keyLength : s.at]
}
