// Package yamlfile reads a YAML file that people write: strictly, and with the line of each fault.
package yamlfile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/zeebo/xxh3"
	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/yamlnode"
)

// An Error is a fault in a file.
type Error struct {
	File string
	Line int // from 1; 0 if the fault is on no one line
	Err  error
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return fmt.Sprintf("%s: %v", e.File, e.Err)
	}
	return fmt.Sprintf("%s:%d: %v", e.File, e.Line, e.Err)
}

// A Decoder reads the nodes of one file. It keeps the first error, after which its results mean nothing.
// It also notes the line of every field, for the errors that are found later.
type Decoder struct {
	Path  string
	Err   *Error
	lines map[uint64]int // by the hash of a field, whose name may be long
}

// NewDecoder returns a decoder whose errors name path.
func NewDecoder(path string) *Decoder { return &Decoder{Path: path, lines: map[uint64]int{}} }

// A Value is a node and its path in the file, such as rules[2].match.path.
type Value struct {
	Node  *yaml.Node
	Field string
}

// At returns the value of a field, and notes its line.
func (d *Decoder) At(field string, line int, n *yaml.Node) Value {
	d.lines[xxh3.HashString(field)] = line
	return Value{yamlnode.Resolve(n), field}
}

// LineOf returns the line of field or, if the file leaves that out, of the nearest field around it.
func (d *Decoder) LineOf(field string) int {
	for field != "" && d.lines[xxh3.HashString(field)] == 0 {
		field = field[:max(strings.LastIndexAny(field, ".["), 0)]
	}
	return d.lines[xxh3.HashString(field)]
}

// Failf reports a fault at v, unless there is an earlier one.
func (d *Decoder) Failf(v Value, format string, args ...any) {
	if d.Err != nil {
		return
	}
	err := fmt.Errorf(format, args...)
	if v.Field != "" {
		err = fmt.Errorf("%s: %w", v.Field, err)
	}
	d.Err = &Error{File: d.Path, Line: v.Node.Line, Err: err}
}

// Is reports whether v is of the wanted kind, and fails if not.
func (d *Decoder) Is(v Value, kind yaml.Kind, want string) bool {
	switch {
	case yamlnode.IsNull(v.Node):
		d.Failf(v, "it has no value; it takes %s", want)
	case v.Node.Kind == kind:
	case v.Node.Kind == yaml.ScalarNode:
		d.Failf(v, "it takes %s, not %.64q", want, v.Node.Value)
	case v.Node.Kind == yaml.SequenceNode:
		d.Failf(v, "it takes %s, not a list", want)
	default:
		d.Failf(v, "it takes %s, not fields", want)
	}
	return d.Err == nil
}

// Text reads one value, trimmed.
func (d *Decoder) Text(v Value) string {
	d.Is(v, yaml.ScalarNode, "one value")
	return strings.TrimSpace(v.Node.Value)
}

// Texts reads one value or a list of them.
func (d *Decoder) Texts(v Value) []string { return OneOrList(d, v, d.Text) }

// OneOrList reads one item or a list of them.
func OneOrList[T any](d *Decoder, v Value, read func(Value) T) []T {
	if v.Node.Kind != yaml.SequenceNode {
		return []T{read(v)}
	}
	return ListOf(d, v, read)
}

// ListOf reads a list.
func ListOf[T any](d *Decoder, v Value, read func(Value) T) []T {
	if !d.Is(v, yaml.SequenceNode, "a list") {
		return nil
	}
	items := []T{}
	for i := 0; i < len(v.Node.Content) && d.Err == nil; i++ {
		n := v.Node.Content[i]
		items = append(items, read(d.At(fmt.Sprintf("%s[%d]", v.Field, i), n.Line, n)))
	}
	return items
}

// MapOf reads a mapping whose names, passed through spell, are the user's to choose.
func MapOf[Name ~string, T any](d *Decoder, v Value, spell func(string) string, read func(Value) T) map[Name]T {
	m := map[Name]T{}
	for _, e := range d.Entries(v, spell) {
		m[Name(e.Name)] = read(d.Child(v, e))
	}
	return m
}

// Entries returns a mapping's fields, with those that it merges in, and their names passed through spell.
func (d *Decoder) Entries(v Value, spell func(string) string) []yamlnode.Field {
	const want = "fields, as in {name: value}"
	if !d.Is(v, yaml.MappingNode, want) {
		return nil
	}
	entries, err := yamlnode.Fields(v.Node, func(name string) string { return spell(strings.TrimSpace(name)) })
	if err != nil && err.First != nil {
		d.Failf(Value{err.At, v.Field}, "%.64q is given twice, first on line %d", err.First.Name, err.First.Key.Line)
	} else if err != nil {
		d.Is(Value{err.At, v.Field}, yaml.MappingNode, want)
	}
	for _, e := range entries {
		key := Value{e.Key, v.Field}
		if d.Is(key, yaml.ScalarNode, "one value") && len(e.Name) > maxFieldName {
			d.Failf(key, "the name %.64q... is over %d bytes", e.Name, maxFieldName)
		}
	}
	if d.Err != nil {
		return nil
	}
	return entries
}

const maxFieldName = 256

// Child returns the value of one of parent's entries.
func (d *Decoder) Child(parent Value, e yamlnode.Field) Value {
	return d.At(strings.TrimPrefix(parent.Field+"."+e.Name, "."), e.Key.Line, e.Value)
}

// Fields says how to read each field of a mapping.
type Fields map[string]func(Value)

// Object reads a mapping whose names, in any letter case, must be among known.
func (d *Decoder) Object(v Value, known Fields) {
	for _, e := range d.Entries(v, strings.ToLower) {
		if read := known[e.Name]; read != nil {
			read(d.Child(v, e))
		} else {
			d.Failf(Value{e.Key, v.Field}, "unknown field %.64q; %s", e.Name,
				Suggest(e.Name, slices.Sorted(maps.Keys(known))))
			return
		}
	}
}

// Suggest offers the known word nearest to a wrong one, or all of them if none is near.
func Suggest(wrong string, known []string) string {
	nearest, least := "", 2+len(wrong)/3
	if len(wrong) <= maxFieldName {
		for _, word := range known {
			if distance := levenshtein.ComputeDistance(wrong, word); distance < least {
				nearest, least = word, distance
			}
		}
	}
	if nearest == "" {
		return "the choices are " + strings.Join(known, ", ")
	}
	return fmt.Sprintf("did you mean %q?", nearest)
}

// Boolean reads true or false, as YAML spells them.
func (d *Decoder) Boolean(v Value) bool {
	switch text := d.Text(v); strings.ToLower(text) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
	default:
		d.Failf(v, "%.64q is neither true nor false", text)
	}
	return false
}

// Check fails at v if err is not nil.
func (d *Decoder) Check(v Value, err error) {
	if err != nil {
		d.Failf(v, "%w", err)
	}
}
