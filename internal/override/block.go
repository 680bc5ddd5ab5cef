package override

import (
	"context"
	"slices"
)

// EveryRule is the Rule of a block that refuses a caller whatever rules their request meets.
// No rule can have this name, since it has quotes.
const EveryRule = `"every rule"`

// A Ref names an [Entry].
type Ref struct {
	Rule string `json:"rule"`
	ID   ID     `json:"id"`
}

// Key returns the key of the entry's record.
func (r Ref) Key() string { return r.ID.String() + ":" + r.Rule }

// Ref returns e's name.
func (e *Entry) Ref() Ref { return Ref{e.Rule, e.ID} }

// BlockedAttributes returns each list of attributes by which some block names its caller. It is read-only.
func (t *Table) BlockedAttributes() [][]string {
	if t.blockCount.Load() == 0 {
		return nil
	}
	return *t.blockedAttributes.Load()
}

// withAttributesOf returns the lists, and the Attributes of each entry that are not yet among them.
func withAttributesOf(entries []Entry, lists [][]string) *[][]string {
	for _, e := range entries {
		same := func(list []string) bool { return slices.Equal(list, e.Attributes) }
		if len(e.Attributes) > 0 && !slices.ContainsFunc(lists, same) {
			lists = append(slices.Clip(lists), e.Attributes)
		}
	}
	return &lists
}

// Block returns the block in force with this id, which is read-only, or nil.
func (t *Table) Block(id ID) *Entry { return t.Find(Ref{EveryRule, id}) }

func (t *Table) copiesOf(block *Entry) (copies []*Entry) {
	for _, ref := range block.Copies {
		if e := t.unexpired(ref); e != nil && e.CopyOf == block.ID {
			copies = append(copies, e)
		}
	}
	return copies
}

// Find returns the override or block that ref names, which is read-only, or nil. It never returns a copy.
func (t *Table) Find(ref Ref) *Entry {
	e := t.unexpired(ref)
	switch {
	case e == nil, e.CopyOf != ID{}:
		return nil
	case len(e.Copies) > 0 && len(t.copiesOf(e)) == 0:
		return nil // a node that knows only the copies lifts the block by removing them
	}
	return e
}

// Set stores the entries, all or none. A block under [EveryRule] comes by itself,
// with the entries that are to be its copies; see [Entry.Copies].
func (t *Table) Set(ctx context.Context, entries, copies []Entry) error {
	var changes []Entry
	for _, e := range entries {
		changes = append(changes, t.settings(e, copies)...)
	}
	return t.write(ctx, changes)
}

// settings returns the changes that store e.
func (t *Table) settings(e Entry, copies []Entry) []Entry {
	if e.Rule == EveryRule {
		return t.withCopies(e, copies)
	}
	// If e takes the place of a copy, the block has to stop listing it, or it would count as lifted.
	if old := t.unexpired(e.Ref()); old != nil && t.Block(old.CopyOf) != nil {
		block := *t.Block(old.CopyOf)
		block.Copies = slices.DeleteFunc(slices.Clone(block.Copies), func(ref Ref) bool { return ref == e.Ref() })
		return []Entry{e, block}
	}
	return []Entry{e}
}

// withCopies returns the changes that store a block and its copies. A copy never replaces an override.
func (t *Table) withCopies(block Entry, copies []Entry) (changes []Entry) {
	if old := t.Block(block.ID); old != nil {
		changes = t.copyRemovals(old)
	}
	for _, c := range copies {
		if old := t.unexpired(c.Ref()); old == nil || old.CopyOf == block.ID {
			c.Limit, c.Created, c.Expires, c.CopyOf, c.Folded = block.Limit, block.Created, block.Expires, block.ID, false
			changes = append(changes, c)
			block.Copies = append(block.Copies, c.Ref())
		}
	}
	return append(changes, block)
}

// Remove removes the entries and their copies, all or none.
func (t *Table) Remove(ctx context.Context, entries []Entry) error {
	var changes []Entry
	for _, e := range entries {
		changes = append(changes, t.removals(e)...)
	}
	return t.write(ctx, changes)
}

// removals returns the changes that remove e.
func (t *Table) removals(e Entry) []Entry { return append(t.copyRemovals(&e), e.removal()) }

func (t *Table) copyRemovals(block *Entry) (changes []Entry) {
	for _, c := range t.copiesOf(block) {
		changes = append(changes, c.removal())
	}
	return changes
}
