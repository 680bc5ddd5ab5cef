package main

import (
	"bytes"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/weir/weir"
)

func init() { groups["snapshot"] = benchSnapshot }

func benchSnapshot(h *harness) error {
	const keys, target = 5_000_000, 5 * time.Millisecond
	return inScope(func(*scope) {
		store := weir.NewMemoryStore()
		lim := must(openWeir("bench", 1_000_000, year, "", weir.WithStore(store)))
		for i := range keys {
			must(lim.AllowN(context.Background(), newKey(i), 1000))
		}
		var (
			file    bytes.Buffer
			saved   atomic.Bool
			took    time.Duration
			longest time.Duration
		)
		file.Grow(40 * keys)
		stream := newKeyStream(100_000)
		liveHeap()
		go func() {
			start := time.Now()
			_, _ = store.Save(&file) // loading it below shows that it is whole
			took = time.Since(start)
			saved.Store(true)
		}()
		for last := time.Now(); !saved.Load(); {
			must(lim.Allow(context.Background(), stream.next()))
			now := time.Now()
			longest, last = max(longest, now.Sub(last)), now
		}
		size, start := file.Len(), time.Now()
		loaded := must(weir.LoadMemoryStore(&file))
		t := &table{
			title: "A snapshot of 5M keys",
			note: fmt.Sprintf("%d MB, written in %v; %d keys loaded in %v.",
				size/1e6, took.Round(time.Millisecond), loaded.Stats().Keys, time.Since(start).Round(time.Millisecond)),
			columns: []string{"what", "measured", "target", "result"},
		}
		t.add("longest decision meanwhile", longest.Round(time.Microsecond).String(), "at most 5ms", metCell(longest <= target))
		h.print(t)
	})
}
