package alerts

import (
	"sync"
	"time"
)

const noticedGeneration = 1 << 18

// noticed remembers the latest crossings until their windows end, so that a key that stays over costs the store nothing.
type noticed struct {
	mu           sync.RWMutex
	newer, older map[uint64]int64 // a window's end in Unix microseconds, by the hash of a crossing
}

func (n *noticed) has(crossing uint64) bool {
	n.mu.RLock()
	defer n.mu.RUnlock()
	end, ok := n.newer[crossing]
	if !ok {
		end, ok = n.older[crossing]
	}
	return ok && time.Now().UnixMicro() < end
}

func (n *noticed) add(crossing uint64, until time.Time) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.newer == nil || len(n.newer) >= noticedGeneration {
		n.newer, n.older = map[uint64]int64{}, n.newer
	}
	n.newer[crossing] = until.UnixMicro()
}
