package state

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/weir/weir"
)

// countsFile is a snapshot. Its frames are described in internal/table/snapshot.go, and its records
// in snapshot_shard.go beside that.
const countsFile = "counts"

// saveEvery leaves a second for the writing, so that a snapshot is never over 10 s old.
const saveEvery = 9 * time.Second

// Counts is a memory store whose lasting counts are saved in a directory.
type Counts struct {
	Store *weir.MemoryStore

	dir    *Dir
	mu     sync.Mutex
	owned  bool // the snapshot is the one that was loaded, or this process's own
	onDisk bool // whether the snapshot may have counts
}

// Load returns the counts that dir holds, or none if it has no snapshot. If another
// process has the directory, that is an error only once there is something to save.
func Load(dir *Dir, opts ...weir.MemoryOption) (*Counts, error) {
	c := &Counts{Store: weir.NewMemoryStore(opts...), dir: dir}
	if _, err := os.Stat(dir.File(countsFile)); errors.Is(err, fs.ErrNotExist) {
		return c, nil
	}
	if err := dir.Lock(); err != nil {
		return c, nil //nolint:nilerr // Save reports it
	}
	file, err := os.Open(dir.File(countsFile))
	if err != nil {
		return nil, err
	}
	c.Store, err = weir.LoadMemoryStore(file, opts...)
	_ = file.Close() // it was only read
	switch {
	case errors.Is(err, weir.ErrSnapshotDamaged):
		return nil, dir.setAside(countsFile, err)
	case errors.Is(err, weir.ErrStoreFull):
		return nil, fmt.Errorf("%s: %w; raise --max-memory", file.Name(), err)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", file.Name(), err)
	}
	c.owned, c.onDisk = true, true
	return c, c.loadBans()
}

// Save writes a snapshot. Unless always is set, it leaves the disk alone while there is nothing to keep.
func (c *Counts) Save(always bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !always && !c.onDisk {
		if lasting, _ := c.Store.Save(io.Discard); !lasting {
			return nil
		}
	}
	if err := c.own(); err != nil {
		return err
	}
	var lasting bool
	err := c.dir.Replace(countsFile, func(w io.Writer) (err error) {
		lasting, err = c.Store.Save(w)
		return err
	})
	c.onDisk = lasting || err != nil && c.onDisk
	if err != nil {
		return err
	}
	return c.saveBans()
}

// own takes the directory, unless it has a snapshot whose counts are not in the store.
func (c *Counts) own() error {
	if c.owned {
		return nil
	}
	if err := c.dir.Lock(); err != nil {
		return err
	}
	if _, err := os.Stat(c.dir.File(countsFile)); !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("another process has saved counts in %s that this one has not read; a restart reads them",
			c.dir.Path)
	}
	c.owned = true
	return nil
}

// Keep saves every saveEvery until ctx ends.
func (c *Counts) Keep(ctx context.Context, log *slog.Logger) {
	ticker := time.NewTicker(saveEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if err := c.Save(false); err != nil {
				log.Error("counts could not be saved; the last snapshot stands", "error", err)
			}
		}
	}
}
