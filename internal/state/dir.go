// Package state keeps what a server on the memory store must not lose at a restart.
package state

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/adrg/xdg"
	"github.com/gofrs/flock"
)

// A Dir is a directory that one process at a time may use. It is made and locked when it is first needed.
type Dir struct {
	Path string
	link string // if set, it is pointed at Path when the directory is locked

	mu   sync.Mutex
	lock *flock.Flock // nil until it is held

	beforeUnlock func() // if set, it leaves the files tidy
}

// DefaultPath returns the directory, under the user's state directory, for the rules that identity stands for.
func DefaultPath(identity string) string {
	sum := sha256.Sum256([]byte(identity))
	return filepath.Join(xdg.StateHome, "weir", fmt.Sprintf("%x", sum[:8]))
}

// DefaultDir returns the directory at [DefaultPath]. server, unless it is "", stands for one server whose
// rules may be given differently from one start to the next: it goes on in the directory that it last used.
func DefaultDir(rules, server string) *Dir {
	if server == "" {
		return &Dir{Path: DefaultPath(rules)}
	}
	link := DefaultPath(server)
	if last, err := os.Readlink(link); err == nil {
		return &Dir{Path: filepath.Join(filepath.Dir(link), last)}
	}
	return &Dir{Path: DefaultPath(rules), link: link}
}

// Lock makes the directory and takes it for this process, unless it has it already.
func (d *Dir) Lock() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.lock != nil {
		return nil
	}
	if err := os.MkdirAll(d.Path, 0o700); err != nil {
		return err
	}
	lock := flock.New(d.File("lock"))
	if held, err := lock.TryLock(); err != nil {
		return err
	} else if !held {
		return fmt.Errorf("another process is using %s", d.Path)
	}
	d.lock = lock
	if d.link != "" {
		_ = os.Symlink(filepath.Base(d.Path), d.link) // without it, the directory is still found by its rules
	}
	return nil
}

// Unlock lets another process have the directory.
func (d *Dir) Unlock() {
	if d.beforeUnlock != nil {
		d.beforeUnlock()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.lock != nil {
		_ = d.lock.Unlock() // the end of the process does it too
		d.lock = nil
	}
}

// File returns the path of a file in the directory.
func (d *Dir) File(name string) string { return filepath.Join(d.Path, name) }

// Replace gives a file the content that write makes, or on any failure leaves it as it was.
func (d *Dir) Replace(name string, write func(io.Writer) error) error {
	if err := d.Lock(); err != nil {
		return err
	}
	draft, err := os.OpenFile(d.File(name+".new"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	err = write(draft)
	if err == nil {
		err = draft.Sync()
	}
	if err := errors.Join(err, draft.Close()); err != nil {
		_ = os.Remove(draft.Name()) // it only takes up room
		return err
	}
	if err := os.Rename(draft.Name(), d.File(name)); err != nil {
		return err
	}
	return d.sync()
}

// remove removes a file for good, if there is one.
func (d *Dir) remove(name string) error {
	if err := os.Remove(d.File(name)); errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return d.sync()
}

// sync puts the directory's list of files on the disk.
func (d *Dir) sync() error {
	if runtime.GOOS == "windows" {
		return nil
	}
	dir, err := os.Open(d.Path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// setAside renames a damaged file, and returns an error that says so.
func (d *Dir) setAside(name string, cause error) error {
	aside := d.File(name + ".damaged-" + time.Now().UTC().Format("20060102T150405.000"))
	if err := os.Rename(d.File(name), aside); err != nil {
		return fmt.Errorf("%s: %w; and it could not be set aside: %w", d.File(name), cause, err)
	}
	return fmt.Errorf("%s: %w; it is kept as %s. Put a backup in its place, or start again to go on without it",
		d.File(name), cause, aside)
}

const maxFileMiB = 128 // the most overrides take about 20, or 40 with notes

func readBounded(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && info.Size() > maxFileMiB<<20 {
		return nil, fmt.Errorf("%s is over %d MiB", path, maxFileMiB)
	}
	return os.ReadFile(path)
}

func errLaterRelease(path string, format, readable int) error {
	return fmt.Errorf("%s was written by a later release: its format is %d, and this one reads %d", path, format, readable)
}
