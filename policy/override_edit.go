package policy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/store"
)

var (
	// ErrNotFound is an override, or a [Caller]'s ID, that does not exist.
	ErrNotFound = errors.New("not found")
	// ErrTooManyOverrides refuses an override beyond the 100,000th.
	ErrTooManyOverrides = override.ErrTooMany
)

const maxNoteLength = 200 // bytes

// An Override is a limit that has been set for one caller, or a block.
type Override struct {
	Rule    string     `json:"rule"` // empty for a block under every rule
	Key     string     `json:"key"`  // the caller's, masked
	ID      string     `json:"id"`   // names the override in a [Caller]
	Limit   weir.Limit `json:"limit"`
	Created time.Time  `json:"created,omitzero"`
	Expires time.Time  `json:"expires,omitzero"` // zero if it has no end
	// Attributes are the names by which a block under every rule knows its caller.
	Attributes []string `json:"attributes,omitempty"`
	// Note says why it refuses nobody, if so, and then has the note that it was set with.
	Note string `json:"note,omitzero"`
	// Replaced is set by [Policy.SetOverride]: the limit of the override that was there before, if any.
	Replaced weir.Limit `json:"-"`
}

func (p *Policy) describeOverride(e *override.Entry) Override {
	o := Override{
		Rule: e.Rule, Key: e.MaskedKey, ID: e.ID.String(), Limit: e.Limit,
		Created: e.Created, Expires: e.Expires, Attributes: slices.Clone(e.Attributes),
	}
	r := p.byName[e.Rule]
	switch {
	case e.Rule == override.EveryRule:
		o.Rule = ""
		if slices.ContainsFunc(e.Attributes, func(name string) bool { return p.blockable[name] == nil }) {
			o.Note = "not in force: the policy no longer reads these attributes"
		}
	case r == nil:
		o.Note = "not in force: the policy has no such rule"
	case !r.canHave(e.Limit):
		o.Note = "not in force: the rule can no longer have this limit"
	case r.Action != ActionReject:
		o.Note = fmt.Sprintf("a %s rule refuses nobody", r.Action)
	}
	if o.Note != "" && e.Note != "" {
		o.Note += "; "
	}
	o.Note += e.Note
	return o
}

func (p *Policy) describeOverrides(entries []override.Entry) []Override {
	all := make([]Override, len(entries))
	for i := range entries {
		all[i] = p.describeOverride(&entries[i])
	}
	return all
}

func (p *Policy) refreshOverrides(ctx context.Context) error {
	if err := p.overrides.Refresh(ctx); err != nil {
		return fmt.Errorf("the store is unavailable: %w", err)
	}
	return nil
}

// Overrides returns the overrides and blocks in force, by rule and then by key.
// If the store cannot be read, it returns those that were last read, with the error.
func (p *Policy) Overrides(ctx context.Context) ([]Override, error) {
	err := p.refreshOverrides(ctx)
	return p.describeOverrides(p.overrides.List()), err
}

// SetOverride gives a caller another limit under one rule, for lifetime or, if that is 0, until it is removed.
// With [weir.Blocked] and a caller who is named by attributes alone, it blocks them under every rule.
// The change holds for every policy on the store: in this process at once, and in others within 2 s.
// An error wraps [ErrBadRequest], [ErrNotFound] or [ErrTooManyOverrides], or is the store's.
func (p *Policy) SetOverride(
	ctx context.Context, c Caller, limit weir.Limit, lifetime time.Duration,
) ([]Override, error) {
	made, err := p.setOverride(ctx, c, Edit{Limit: limit, Lifetime: lifetime})
	return p.describeChange(made).Set, err
}

func (p *Policy) setOverride(ctx context.Context, c Caller, edit Edit) (none override.Change, _ error) {
	switch {
	case edit.Limit.IsZero():
		return none, badRequestf("the limit of an override is not set")
	case edit.Lifetime < 0 || edit.Lifetime > weir.MaxPause:
		return none, badRequestf("an override cannot last %v; give up to 100 years, or 0 for no end", edit.Lifetime)
	case len(edit.Note) > maxNoteLength || strings.ContainsFunc(edit.Note, unicode.IsControl):
		return none, badRequestf("a note is one line of up to %d bytes", maxNoteLength)
	}
	if err := p.refreshOverrides(ctx); err != nil {
		return none, err
	}
	entries, copies, err := p.entriesToSet(ctx, c, edit.Limit)
	if err != nil {
		return none, err
	}
	if err := p.checkLimit(entries, edit.Limit); err != nil {
		return none, err
	}
	now := p.overrides.Now().UTC().Truncate(time.Millisecond)
	for i := range entries {
		e := &entries[i]
		e.Limit, e.Note, e.Created, e.Expires, e.Copies = edit.Limit, edit.Note, now, time.Time{}, nil
		if edit.Lifetime > 0 {
			e.Expires = now.Add(edit.Lifetime)
		}
	}
	change := p.overrides.Setting(entries)
	if err := p.overrides.Set(context.WithoutCancel(ctx), entries, copies); err != nil {
		return none, notSaved(err)
	}
	return change, nil
}

// entriesToSet returns the entries that give a caller a limit and, for a block under every rule, its copies.
func (p *Policy) entriesToSet(
	ctx context.Context, c Caller, limit weir.Limit,
) (entries, copies []override.Entry, err error) {
	isBlock := limit == weir.Blocked()
	if isBlock && (c.ID == "" || c.Rule != "") {
		if err := p.checkBlock(ctx, c); err != nil {
			return nil, nil, err
		}
	}
	if !isBlock || !c.byAttributesAlone() {
		entries, err = p.entriesOf(ctx, c, countsInUse)
		return entries, nil, err
	}
	block, err := p.blockOn(ctx, c.Attributes)
	if _, inMemory := store.As[*weir.MemoryStore](p.store); !inMemory {
		copies, _ = p.entriesOf(ctx, c, countsInUse) // a caller with no counts needs no copies
	}
	return []override.Entry{block}, copies, err
}

// checkLimit returns why the entries cannot have a limit, or nil.
func (p *Policy) checkLimit(entries []override.Entry, limit weir.Limit) error {
	var rules []string
	for _, e := range entries {
		if e.Rule == override.EveryRule {
			if limit != weir.Blocked() {
				return badRequestf("this id is that of a block under every rule, which can have no other limit")
			}
			continue
		}
		r, err := p.ruleNamed(e.Rule)
		if err != nil {
			return err
		}
		if keepsCount(&limit) && !isConcurrent(limit) && !isConcurrent(r.Limit) && !r.canCountBy(limit) {
			return badRequestf("%v cannot stand in for %v in rule %q: both must be in dollars, as in $500/month, or neither; name the rule that it is for",
				limit, r.Limit, r.Name)
		}
		if !r.canHave(limit) {
			return badRequestf("%v cannot stand in for %v in rule %q: a limit on requests in flight goes only "+
				"with a rule that has one, and such a rule takes no limit over time", limit, r.Limit, r.Name)
		}
		rules = append(rules, e.Rule)
	}
	if len(rules) > 1 && limit != weir.Blocked() { // only a block means the same under every rule
		return badRequestf("the caller is counted under the rules %s; name the one to override", strings.Join(rules, ", "))
	}
	return nil
}

// RemoveOverrides removes a caller's overrides and blocks, and returns them. Unless only is the
// zero Limit, it removes only those with that limit. If there are none, the error is [ErrNotFound].
func (p *Policy) RemoveOverrides(ctx context.Context, c Caller, only weir.Limit) ([]Override, error) {
	made, err := p.removeOverrides(ctx, c, Edit{Limit: only})
	return p.describeChange(made).Removed, err
}

func (p *Policy) removeOverrides(ctx context.Context, c Caller, edit Edit) (none override.Change, _ error) {
	if err := p.refreshOverrides(ctx); err != nil {
		return none, err
	}
	named, err := p.entriesOf(ctx, c, countsNamed)
	if c.byAttributesAlone() {
		if block, blockErr := p.blockOn(ctx, c.Attributes); blockErr == nil {
			named, err = append(named, block), nil
		}
	}
	if err != nil {
		return none, err
	}
	var found []override.Entry
	for _, name := range named {
		if e := p.overrides.Find(name.Ref()); e != nil && (edit.Limit.IsZero() || edit.Limit == e.Limit) {
			found = append(found, *e)
		}
	}
	if found == nil {
		return none, fmt.Errorf("a matching override for %s is %w", named[0].MaskedKey, ErrNotFound)
	}
	change := p.overrides.Removing(found)
	if err := p.overrides.Remove(context.WithoutCancel(ctx), found); err != nil {
		return none, notSaved(err)
	}
	return change, nil
}

// entriesOf returns the stored entries with c's ID, or else one with no limit for each of c's counts.
func (p *Policy) entriesOf(ctx context.Context, c Caller, scope countScope) ([]override.Entry, error) {
	if c.ID != "" && len(c.Key) == 0 {
		var id override.ID
		if err := id.UnmarshalText([]byte(c.ID)); err != nil {
			return nil, badRequestf("%v", err)
		}
		found := slices.DeleteFunc(p.overrides.WithID(id), func(e override.Entry) bool {
			return c.Rule != "" && !strings.EqualFold(c.Rule, e.Rule)
		})
		if len(found) > 0 {
			return found, nil
		}
		if c.Rule == "" {
			return nil, fmt.Errorf("an override with this id is %w", ErrNotFound)
		}
	}
	counts, err := p.counts(ctx, c, scope)
	var entries []override.Entry
	for _, count := range counts {
		id, masked := override.IDOf(count.Key), internals{p}.MaskKey(count.Rule, count.Key)
		entries = append(entries, override.Entry{Rule: count.Rule, ID: id, MaskedKey: masked, Folded: true})
	}
	return entries, err
}

func notSaved(err error) error {
	if errors.Is(err, ErrTooManyOverrides) || errors.Is(err, ErrChangedSince) {
		return err
	}
	return fmt.Errorf("the change was not confirmed as saved: %w", err)
}
