// Package gc tunes the garbage collector for a server's process.
package gc

import "os"

// ballast is never written, so it takes no memory itself. It has the collector wait for
// this much more garbage: a server's live heap is a few megabytes, and each cycle
// also shrinks the stacks that the workers then grow again.
var ballast []byte

const ballastBytes = 32 << 20

// SpaceOut trades some memory for fewer collections, unless the operator has tuned the
// collector. A server calls it once, as it starts.
func SpaceOut() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" && ballast == nil {
		ballast = make([]byte, ballastBytes)
	}
}
