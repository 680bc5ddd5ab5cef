package policy

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/store"
)

const (
	changesCollection = "changes"
	undoableFor       = time.Hour
)

// ErrChangedSince refuses to undo a change whose overrides have been changed again.
var ErrChangedSince = override.ErrChangedSince

// An Edit is what to do to a caller's overrides: set one as [Policy.SetOverride] does or, with
// Remove, remove them as [Policy.RemoveOverrides] does.
type Edit struct {
	Remove   bool
	Limit    weir.Limit
	Lifetime time.Duration
	Note     string // for other operators: one line of up to 200 bytes
}

// A Change is what an edit did.
type Change struct {
	// ID names it to [Policy.Undo] for an hour. It is empty if the store could not keep it.
	ID                     string
	Set, Replaced, Removed []Override
}

// Edit changes a caller's overrides in a way that can be undone.
func (p *Policy) Edit(ctx context.Context, c Caller, e Edit) (Change, error) {
	edit := p.setOverride
	if e.Remove {
		edit = p.removeOverrides
	}
	made, err := edit(ctx, c, e)
	if err != nil {
		return Change{}, err
	}
	change := p.describeChange(made)
	op := store.RecordOp{Verb: store.PutRecord, Collection: changesCollection, Key: rand.Text(), TTL: undoableFor}
	op.Value, err = json.Marshal(made, override.JSON)
	if err == nil {
		err = p.records().ApplyRecords(ctx, []store.RecordOp{op})
	}
	if err != nil {
		slog.Warn("weir: an override was changed, but the change cannot be undone", "error", err)
	} else {
		change.ID = op.Key
	}
	return change, nil
}

// Undo takes back an edit that any policy on the store has made, and returns what that did. A second call does
// nothing. An error wraps [ErrNotFound], [ErrChangedSince] or [ErrTooManyOverrides], or is the store's.
func (p *Policy) Undo(ctx context.Context, id string) (Change, error) {
	if err := p.refreshOverrides(ctx); err != nil {
		return Change{}, err
	}
	ops := []store.RecordOp{{Verb: store.GetRecord, Collection: changesCollection, Key: id}}
	if err := p.records().ApplyRecords(ctx, ops); err != nil {
		return Change{}, fmt.Errorf("the store is unavailable: %w", err)
	}
	if !ops[0].Found {
		return Change{}, fmt.Errorf("this change is %w; one can be undone for an hour", ErrNotFound)
	}
	var made override.Change
	if err := json.Unmarshal(ops[0].Value, &made, override.JSON); err != nil {
		return Change{}, fmt.Errorf("the stored change cannot be read: %w", err)
	}
	undone, err := p.overrides.Undo(context.WithoutCancel(ctx), made)
	if err != nil {
		return Change{}, notSaved(err)
	}
	return p.describeChange(undone), nil
}

func (p *Policy) describeChange(made override.Change) (c Change) {
	for i := range made.After {
		before, after := &made.Before[i], &made.After[i]
		switch {
		case !after.Limit.IsZero():
			set := p.describeOverride(after)
			set.Replaced = before.Limit
			c.Set = append(c.Set, set)
			if !before.Limit.IsZero() {
				c.Replaced = append(c.Replaced, p.describeOverride(before))
			}
		case !before.Limit.IsZero():
			c.Removed = append(c.Removed, p.describeOverride(before))
		}
	}
	return c
}
