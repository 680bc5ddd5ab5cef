package rls

import (
	"os"
	"sync"
)

// ballast is never written, so it takes no memory itself. It has the collector wait for
// this much more garbage: a server's live heap is a few megabytes, and each cycle
// also shrinks the stacks that the workers then grow again.
var ballast []byte

const ballastBytes = 32 << 20

// SpaceOutCollections trades some memory for fewer garbage collections, unless the
// operator has tuned the collector. [NewServer] calls it.
var SpaceOutCollections = sync.OnceFunc(func() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" && ballast == nil {
		ballast = make([]byte, ballastBytes)
	}
})
