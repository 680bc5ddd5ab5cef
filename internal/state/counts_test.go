package state_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/state"
)

// spend charges n to a limit and returns how much has been used in all.
func spend(t *testing.T, c *state.Counts, limit string, n int64) int64 {
	t.Helper()
	lim, _ := weir.New("quota", weir.MustLimit(limit), weir.WithStore(c.Store))
	d, err := lim.Charge(t.Context(), "k", n)
	if err != nil {
		t.Fatal(err)
	}
	return d.Limit - d.Remaining
}

func load(t *testing.T, path string) (*state.Counts, *state.Dir) {
	t.Helper()
	dir := &state.Dir{Path: path}
	t.Cleanup(dir.Unlock)
	c, err := state.Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	return c, dir
}

func TestSnapshotIsNeverTenSecondsBehind(t *testing.T) {
	for seconds := range 25 {
		synctest.Test(t, func(t *testing.T) {
			path := t.TempDir()
			c, dir := load(t, path)
			ctx, crash := context.WithCancel(t.Context())
			go c.Keep(ctx, slog.Default())
			for range seconds {
				spend(t, c, "100/month", 1)
				time.Sleep(time.Second)
				synctest.Wait()
			}
			crash()
			dir.Unlock()
			c, _ = load(t, path)
			if lost := int64(seconds) - spend(t, c, "100/month", 0); lost < 0 || lost >= 10 {
				t.Errorf("after %d s, %d s were lost", seconds, lost)
			}
		})
	}
}

func TestShortLimitsLeaveTheDiskAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state")
	c, _ := load(t, path)
	spend(t, c, "100/min", 5)
	if err := c.Save(false); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the directory was made: %v", err)
	}
}

func TestFullDiskLosesNoEarlierSnapshot(t *testing.T) {
	if _, err := os.Stat("/dev/full"); err != nil {
		t.Skip("this system has no /dev/full")
	}
	path := t.TempDir()
	c, dir := load(t, path)
	spend(t, c, "100/month", 5)
	if err := errors.Join(c.Save(false), os.Symlink("/dev/full", dir.File("counts.new"))); err != nil {
		t.Fatal(err)
	}
	spend(t, c, "100/month", 5)
	if err := c.Save(false); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("on a full disk: %v", err)
	}
	dir.Unlock()
	if c, _ = load(t, path); spend(t, c, "100/month", 0) != 5 {
		t.Error("the earlier snapshot is gone")
	}
}

func TestSecondProcessNeverReplacesASnapshotThatItDidNotRead(t *testing.T) {
	path := t.TempDir()
	first, dir := load(t, path)
	early, _ := load(t, path)
	spend(t, first, "100/month", 5)
	if err := first.Save(false); err != nil {
		t.Fatal(err)
	}
	late, _ := load(t, path)
	dir.Unlock()
	for started, second := range map[string]*state.Counts{"before": early, "after": late} {
		if err := second.Save(true); err == nil || !strings.Contains(err.Error(), "another process") {
			t.Errorf("started %s the snapshot was made: got %v", started, err)
		}
	}
}
