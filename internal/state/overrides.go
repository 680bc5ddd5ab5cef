package state

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/store"
)

const (
	overridesFile    = "overrides.json"
	overridesVersion = 1
	// journalFile has the changes that overridesFile may lack: a savedOverrides on each line.
	journalFile = "overrides.journal"

	rewriteUpTo     = 1000    // overrides; with so few, the file is written anew at each change
	maxJournalBytes = 4 << 20 // at which it is folded into the file
	maxRecent       = 1024
)

// savedOverrides is the content of overridesFile:
//
//	{"version": 1, "overrides": [{"rule": "api", "key": "42", "id": "c0dctApWjo2ooEXO0RATfg",
//	  "limit": "500/hour", "created": "2027-01-02T03:00:00Z", "expires": "2027-01-09T03:00:00Z"}]}
//
// id is the first 128 bits of the key's SHA-256, in base64url. key is only a label, with secrets masked.
// expires is absent if the override has no end. In the journal, an entry with no limit is a removal.
type savedOverrides struct {
	Version   int              `json:"version"`
	Overrides []override.Entry `json:"overrides"`
}

// Overrides is the file overrides.json, with its journal, as a [store.Records] for policy.WithOverrides.
// It keeps no other collection, and saves each change before it confirms it.
type Overrides struct {
	dir *Dir

	mu       sync.Mutex
	journal  journal
	entries  map[override.Ref]override.Entry
	revision int      // rises with each changed entry
	recent   [][]byte // the changes that led up to revision
	owned    bool     // the files were read with the directory locked, so nobody has changed them since
}

// LoadOverrides reads the overrides that dir holds.
func LoadOverrides(dir *Dir) (*Overrides, error) {
	o := &Overrides{dir: dir, journal: journal{dir: dir, name: journalFile}, entries: map[override.Ref]override.Entry{}}
	dir.beforeUnlock = o.close
	_, noFile := os.Stat(dir.File(overridesFile))
	_, noJournal := os.Stat(dir.File(journalFile))
	if noFile != nil && noJournal != nil {
		return o, nil //nolint:nilerr // a directory that cannot be used fails the first change
	}
	locked := dir.Lock() == nil
	err := o.read()
	o.owned = locked && err == nil
	return o, err
}

func (o *Overrides) read() error {
	var all []override.Entry
	data, err := readBounded(o.dir.File(overridesFile))
	if err == nil {
		all, err = o.decode(overridesFile, bytes.TrimPrefix(data, []byte("\ufeff")))
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	lines, err := o.journal.read()
	if err != nil {
		return err
	}
	for line := range bytes.Lines(lines) {
		changes, err := o.decode(journalFile, line)
		if err != nil {
			return err
		}
		all = append(all, changes...)
	}
	clear(o.entries)
	o.apply(all)
	o.revision, o.recent = o.revision+1, nil
	return nil
}

// decode reads the overrides, or a line of the journal. If that is damaged, it sets the file aside.
func (o *Overrides) decode(name string, data []byte) ([]override.Entry, error) {
	isIncomplete := func(e override.Entry) bool {
		return e.Rule == "" || e.ID == override.ID{} || e.Limit.IsZero() && name != journalFile
	}
	var saved savedOverrides
	err := json.Unmarshal(data, &saved, override.JSON)
	switch {
	case saved.Version > overridesVersion:
		return nil, errLaterRelease(o.dir.File(name), saved.Version, overridesVersion)
	case err != nil:
	case saved.Version != overridesVersion || saved.Overrides == nil:
		err = errors.New("it lacks its version or its list")
	case slices.ContainsFunc(saved.Overrides, isIncomplete):
		err = errors.New("an override lacks its rule, id or limit")
	default:
		return saved.Overrides, nil
	}
	return nil, o.dir.setAside(name, fmt.Errorf("the file is damaged: %w", err))
}

func (o *Overrides) apply(changes []override.Entry) {
	for _, e := range changes {
		if e.Limit.IsZero() {
			delete(o.entries, e.Ref())
		} else {
			o.entries[e.Ref()] = e
		}
	}
}

// ApplyRecords implements [store.Records].
func (o *Overrides) ApplyRecords(_ context.Context, ops []store.RecordOp) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.owned {
		if err := o.dir.Lock(); err != nil {
			return err
		}
		if err := o.read(); err != nil {
			return err
		}
		o.owned = true
	}
	changes := make([]override.Entry, len(ops))
	for i, op := range ops {
		if err := json.Unmarshal(op.Value, &changes[i], override.JSON); err != nil {
			return err
		}
	}
	line, err := json.Marshal(savedOverrides{overridesVersion, changes}, override.JSON)
	if err != nil {
		return err
	}
	if err := o.journal.append(line); err != nil {
		return err
	}
	o.apply(changes)
	for _, op := range ops {
		o.recent = append(o.recent, bytes.Clone(op.Value))
	}
	o.revision, o.recent = o.revision+len(ops), o.recent[max(len(o.recent)-maxRecent, 0):]
	if len(o.entries) <= rewriteUpTo || o.journal.size > maxJournalBytes {
		o.compact()
	}
	return nil
}

// compact folds the journal into the file. A crash midway loses nothing: a journal that is read twice changes no more.
func (o *Overrides) compact() {
	now := time.Now()
	maps.DeleteFunc(o.entries, func(_ override.Ref, e override.Entry) bool { return e.Expired(now) })
	saved := savedOverrides{overridesVersion, slices.SortedFunc(maps.Values(o.entries), override.Compare)}
	save := func(w io.Writer) error { return json.MarshalEncode(jsontext.NewEncoder(w, override.JSON), saved) }
	err := o.dir.Replace(overridesFile, save)
	if err == nil {
		err = o.journal.remove()
	}
	if err != nil {
		slog.Warn("overrides.json could not be brought up to date; the changes are safe in "+journalFile, "error", err)
	}
}

// close leaves every override in the one file, for a backup or a release that knows no journal.
func (o *Overrides) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.owned && o.journal.size > 0 {
		o.compact()
	}
	o.owned = false
}

// ListRecords implements [store.Records].
func (o *Overrides) ListRecords(_ context.Context, _, cursor string) (store.Listing, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	listing := store.Listing{Cursor: strconv.Itoa(o.revision), Now: time.Now()}
	if seen, err := strconv.Atoi(cursor); err == nil && seen <= o.revision && o.revision-seen <= len(o.recent) {
		listing.ChangesOnly, listing.Values = true, slices.Clone(o.recent[len(o.recent)-(o.revision-seen):])
		return listing, nil
	}
	for _, e := range o.entries {
		value, err := json.Marshal(e, override.JSON)
		if err != nil {
			return store.Listing{}, err
		}
		listing.Values = append(listing.Values, value)
	}
	return listing, nil
}
