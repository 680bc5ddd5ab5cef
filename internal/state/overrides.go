package state

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/internal/override"
)

const (
	overridesFile    = "overrides.json"
	overridesVersion = 1
	maxOverridesMiB  = 128 // the most overrides take about 20
)

type savedOverrides struct {
	Version   int              `json:"version"`
	Overrides []override.Entry `json:"overrides"`
}

// overrides is the backend of a table in a directory.
type overrides struct {
	dir   *Dir // nil if nothing is saved
	mu    sync.Mutex
	owned bool // the file was read with the directory locked, so nobody has changed it since
}

// LoadOverrides returns the overrides that dir holds, in a table that saves each change there, for
// policy.WithOverrides. If dir is nil they last as long as the process. Redis needs neither call.
func LoadOverrides(dir *Dir) (*override.Table, error) {
	o := &overrides{dir: dir}
	t := override.NewTable(o)
	if dir == nil {
		return t, nil
	}
	if _, err := os.Stat(dir.File(overridesFile)); err != nil {
		return t, nil //nolint:nilerr // a directory that cannot be used fails the first change
	}
	o.owned = dir.Lock() == nil
	return t, o.read(t)
}

func (o *overrides) read(t *override.Table) error {
	path := o.dir.File(overridesFile)
	if info, err := os.Stat(path); err == nil && info.Size() > maxOverridesMiB<<20 {
		return fmt.Errorf("%s is over %d MiB", path, maxOverridesMiB)
	}
	data, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var saved savedOverrides
	err = json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &saved)
	switch {
	case saved.Version > overridesVersion:
		return fmt.Errorf("%s was written by a later release: its format is %d, and this one reads %d", path, saved.Version, overridesVersion)
	case err != nil:
	case saved.Version != overridesVersion || saved.Overrides == nil:
		err = errors.New("it lacks its version or its list")
	case slices.ContainsFunc(saved.Overrides, isIncomplete):
		err = errors.New("an override lacks its rule, id or limit")
	default:
		t.Replace(saved.Overrides)
		t.Sweep()
		return nil
	}
	return o.dir.setAside(overridesFile, fmt.Errorf("the file is damaged: %w", err))
}

func isIncomplete(e override.Entry) bool {
	return e.Rule == "" || e.ID == override.ID{} || e.Limit.IsZero()
}

func (o *overrides) Write(_ context.Context, t *override.Table, changes []override.Entry) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.dir != nil && !o.owned {
		if err := o.dir.Lock(); err != nil {
			return err
		}
		if err := o.read(t); err != nil {
			return err
		}
		o.owned = true
	}
	all := t.All()
	for _, change := range changes {
		all = slices.DeleteFunc(all, func(e override.Entry) bool { return e.ID == change.ID && e.Rule == change.Rule })
		if !change.Limit.IsZero() {
			all = append(all, change)
		}
	}
	if len(all) > override.Most {
		return override.ErrTooMany
	}
	if o.dir != nil {
		save := func(w io.Writer) error { return json.NewEncoder(w).Encode(savedOverrides{overridesVersion, all}) }
		if err := o.dir.Replace(overridesFile, save); err != nil {
			return err
		}
	}
	t.Replace(all)
	return nil
}

func (*overrides) Refresh(context.Context, *override.Table) error { return nil }

func (*overrides) Now() time.Time { return time.Now() }
