package override

import (
	"context"
	"errors"
	"slices"
)

// ErrChangedSince refuses to undo a change that is no longer the last on its overrides.
var ErrChangedSince = errors.New("the override has been changed again since; set or remove it instead")

// A Change has what it takes to undo the setting or removal of some entries.
type Change struct {
	// Before and After have the same Refs. An Entry with no Limit stands for none.
	Before []Entry `json:"before"`
	After  []Entry `json:"after"`
	Copies []Entry `json:"copies,omitempty"` // of a block in Before
}

// Setting returns the Change that [Table.Set] is about to make.
func (t *Table) Setting(entries []Entry) Change {
	c := Change{After: entries}
	for _, e := range entries {
		old := t.findOrNone(e)
		c.Before = append(c.Before, old)
		for _, copied := range t.copiesOf(&old) {
			c.Copies = append(c.Copies, *copied)
		}
	}
	return c
}

// Removing returns the Change that [Table.Remove] is about to make.
func (t *Table) Removing(entries []Entry) Change {
	removals := make([]Entry, len(entries))
	for i, e := range entries {
		removals[i] = e.removal()
	}
	return t.Setting(removals)
}

func (t *Table) findOrNone(e Entry) Entry {
	if found := t.Find(e.Ref()); found != nil {
		return *found
	}
	return e.removal()
}

// stands reports whether the table has e or, if that is none or has ended, nothing in its place.
func (t *Table) stands(e Entry) bool {
	found := t.Find(e.Ref())
	if found == nil {
		return e.Limit.IsZero() || e.Expired(t.Now())
	}
	return found.Limit == e.Limit && found.Created.Equal(e.Created) && found.Expires.Equal(e.Expires)
}

// Undo takes back c, all or none, and returns the change that this makes: none if c is undone already.
func (t *Table) Undo(ctx context.Context, c Change) (Change, error) {
	gone := func(e Entry) bool { return !t.stands(e) }
	if !slices.ContainsFunc(c.Before, gone) {
		return Change{}, nil
	}
	if slices.ContainsFunc(c.After, gone) {
		return Change{}, ErrChangedSince
	}
	var restored, changes []Entry
	for _, e := range c.Before {
		if e.Limit.IsZero() || e.Expired(t.Now()) {
			restored = append(restored, e.removal())
			changes = append(changes, t.removals(t.findOrNone(e))...)
		} else {
			e.Copies = nil
			restored = append(restored, e)
			changes = append(changes, t.settings(e, c.Copies)...)
		}
	}
	return t.Setting(restored), t.write(ctx, changes)
}
