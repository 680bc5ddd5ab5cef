package weir

import (
	"context"
	"runtime"
	"sync"
	"weak"
)

// An engine is what all limiters on one store share within this process.
type engine struct {
	store    Store
	memory   *MemoryStore // the store itself, if it is one
	lines    lines
	renewers [8]renewer // several, so that busy limits do not share one lock
}

// engines finds the engine of a store that is not a MemoryStore, for as long as a limiter uses it.
var engines = struct {
	sync.Mutex
	byStore map[Store]weak.Pointer[engine]
}{byStore: map[Store]weak.Pointer[engine]{}}

func engineOf(store Store) *engine {
	if m, ok := store.(*MemoryStore); ok {
		return &m.engine
	}
	engines.Lock()
	defer engines.Unlock()
	e := engines.byStore[store].Value()
	if e == nil {
		e = &engine{store: store}
		engines.byStore[store] = weak.Make(e)
		runtime.AddCleanup(e, forgetEngine, store)
	}
	return e
}

func forgetEngine(store Store) {
	engines.Lock()
	defer engines.Unlock()
	if engines.byStore[store].Value() == nil {
		delete(engines.byStore, store)
	}
}

// apply runs ops that limiters of this engine have made.
func (e *engine) apply(ctx context.Context, ops []Op) error {
	if e.memory != nil {
		return applyInMemory(ops)
	}
	return e.store.Apply(ctx, ops)
}
