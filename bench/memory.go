package main

import (
	"context"
	"fmt"
	"runtime"
	"time"
	"unsafe"

	"github.com/weir/weir"
)

func init() {
	groups["heap"] = benchHeap
	groups["flood"] = benchFlood
}

func benchHeap(h *harness) error {
	const keys, target = 1_000_000, 43
	t := &table{
		title:   "Heap at 1M keys",
		note:    fmt.Sprintf("Live bytes a key, with the key's %d bytes of text where a library keeps it.", keyLength),
		columns: []string{"library", "bytes a key", "ratio to Weir", "target", "result"},
	}
	var ours float64
	for i, lib := range append([]library{weirBucket}, peers...) {
		before := liveHeap()
		allow, err := lib.fill(keys, 100)
		if err != nil {
			return err
		}
		perKey := float64(liveHeap()-before) / keys
		runtime.KeepAlive(allow)
		if i == 0 {
			ours = perKey
			t.add("Weir, "+lib.name, fmt.Sprintf("%.1f", perKey), "", fmt.Sprint("at most ", target), metCell(perKey <= target))
		} else {
			t.add(lib.name, fmt.Sprintf("%.1f", perKey), ratioCell(perKey/ours), "", "")
		}
	}
	h.print(t)
	return nil
}

func benchFlood(h *harness) error {
	const (
		keys       = 50_000_000
		maxMemory  = 64 << 20
		maxPause   = 5 * time.Millisecond
		budget     = 10
		checkEvery = 100_000 // rarely, so that the offender is not kept merely for being recent
	)
	ctx := context.Background()
	before := liveHeap()
	store := weir.NewMemoryStore(weir.WithMaxMemory(maxMemory))
	lim, err := openWeir("bench", budget, year, "", weir.WithStore(store))
	if err != nil {
		return err
	}
	if _, err := lim.AllowN(ctx, "offender", budget); err != nil {
		return err
	}

	var (
		buf               [keyLength]byte
		peak              int64
		escapes, slow     int
		longest, previous time.Duration
	)
	start := time.Now()
	for i := 1; i <= keys; i++ {
		// The store keeps no key, and garbage from here would add pauses that are not its own.
		writeKey(&buf, i)
		if _, err := lim.Allow(ctx, unsafe.String(&buf[0], keyLength)); err != nil {
			return err
		}
		now := time.Since(start)
		longest = max(longest, now-previous)
		if now-previous > maxPause {
			slow++
		}
		previous = now
		if i%checkEvery == 0 {
			d, err := lim.Allow(ctx, "offender")
			if err != nil {
				return err
			}
			if d.Allowed {
				escapes++
			}
			peak = max(peak, store.Stats().Bytes)
			previous = time.Since(start)
		}
	}
	heap := liveHeap() - before
	stats := store.Stats()

	t := &table{
		title: "50M distinct keys through a 64 MiB cap",
		note: fmt.Sprintf("%d ns a key; %d keys kept, %d evicted, %d overflowed. A call's time includes any that the system gave to other programs.",
			previous/keys, stats.Keys, stats.Evictions, stats.Overflows),
		columns: []string{"what", "measured", "ratio to target", "target", "result"},
	}
	size := func(what string, bytes int64) {
		t.add(what, fmt.Sprintf("%.2f MiB", float64(bytes)/(1<<20)), ratioCell(float64(bytes)/maxMemory), "at most 64 MiB", metCell(bytes <= maxMemory))
	}
	size("peak size, by the store's count", peak)
	size("live heap at the end", heap)
	t.add("an exhausted key is admitted", fmt.Sprintf("%d of %d times", escapes, keys/checkEvery), "", "never", metCell(escapes == 0))
	t.add("longest call", fmt.Sprintf("%v (%d over target)", longest.Round(time.Microsecond), slow),
		ratioCell(float64(longest)/float64(maxPause)), fmt.Sprint("at most ", maxPause), metCell(slow == 0))
	h.print(t)
	return nil
}
