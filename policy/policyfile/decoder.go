package policyfile

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/zeebo/xxh3"
	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/filewatch"
	"github.com/weir/weir/internal/yamlnode"
	"github.com/weir/weir/policy/policyfile/internal/clients"
)

// A decoder is one attempt to load a policy. It reads YAML nodes strictly, and keeps the first error, after which
// its results mean nothing. It also notes the line of every field, for the errors that compiling finds later.
type decoder struct {
	path  string
	log   *slog.Logger
	err   *Error
	lines map[uint64]int // by the hash of a field, whose name may be long

	files      filewatch.Stamps // those that it has read
	parts, old parts            // of this policy, and of the last good one

	clientsPath  string
	clientsTable *clients.Table // nil without a clients file
}

func newDecoder(path string, log *slog.Logger, old parts) *decoder {
	return &decoder{path: path, log: log, lines: map[uint64]int{}, files: filewatch.Stamps{}, parts: parts{}, old: old}
}

// A value is a node and its path in the policy, such as rules[2].match.path.
type value struct {
	node  *yaml.Node
	field string
}

func (d *decoder) at(field string, line int, n *yaml.Node) value {
	d.lines[xxh3.HashString(field)] = line
	return value{yamlnode.Resolve(n), field}
}

// lineOf returns the line of field or, if the file leaves that out, of the nearest field around it.
func (d *decoder) lineOf(field string) int {
	for field != "" && d.lines[xxh3.HashString(field)] == 0 {
		field = field[:max(strings.LastIndexAny(field, ".["), 0)]
	}
	return d.lines[xxh3.HashString(field)]
}

func (d *decoder) failf(v value, format string, args ...any) {
	if d.err != nil {
		return
	}
	err := fmt.Errorf(format, args...)
	if v.field != "" {
		err = fmt.Errorf("%s: %w", v.field, err)
	}
	d.err = &Error{File: d.path, Line: v.node.Line, Err: err}
}

// is reports whether v is of the wanted kind, and fails if not.
func (d *decoder) is(v value, kind yaml.Kind, want string) bool {
	switch {
	case yamlnode.IsNull(v.node):
		d.failf(v, "it has no value; it takes %s", want)
	case v.node.Kind == kind:
	case v.node.Kind == yaml.ScalarNode:
		d.failf(v, "it takes %s, not %.64q", want, v.node.Value)
	case v.node.Kind == yaml.SequenceNode:
		d.failf(v, "it takes %s, not a list", want)
	default:
		d.failf(v, "it takes %s, not fields", want)
	}
	return d.err == nil
}

func (d *decoder) text(v value) string {
	d.is(v, yaml.ScalarNode, "one value")
	return strings.TrimSpace(v.node.Value)
}

// texts reads one value or a list of them.
func (d *decoder) texts(v value) []string { return oneOrList(d, v, d.text) }

func oneOrList[T any](d *decoder, v value, read func(value) T) []T {
	if v.node.Kind != yaml.SequenceNode {
		return []T{read(v)}
	}
	return listOf(d, v, read)
}

func listOf[T any](d *decoder, v value, read func(value) T) []T {
	if !d.is(v, yaml.SequenceNode, "a list") {
		return nil
	}
	items := []T{}
	for i := 0; i < len(v.node.Content) && d.err == nil; i++ {
		n := v.node.Content[i]
		items = append(items, read(d.at(fmt.Sprintf("%s[%d]", v.field, i), n.Line, n)))
	}
	return items
}

// mapOf reads a mapping whose names, passed through spell, are the user's to choose.
func mapOf[Name ~string, T any](d *decoder, v value, spell func(string) string, read func(value) T) map[Name]T {
	m := map[Name]T{}
	for _, e := range d.entries(v, spell) {
		m[Name(e.Name)] = read(d.child(v, e))
	}
	return m
}

// entries returns a mapping's fields, with those that it merges in, and their names passed through spell.
func (d *decoder) entries(v value, spell func(string) string) []yamlnode.Field {
	const want = "fields, as in {name: value}"
	if !d.is(v, yaml.MappingNode, want) {
		return nil
	}
	entries, err := yamlnode.Fields(v.node, func(name string) string { return spell(strings.TrimSpace(name)) })
	if err != nil && err.First != nil {
		d.failf(value{err.At, v.field}, "%.64q is given twice, first on line %d", err.First.Name, err.First.Key.Line)
	} else if err != nil {
		d.is(value{err.At, v.field}, yaml.MappingNode, want)
	}
	for _, e := range entries {
		key := value{e.Key, v.field}
		if d.is(key, yaml.ScalarNode, "one value") && len(e.Name) > maxFieldName {
			d.failf(key, "the name %.64q... is over %d bytes", e.Name, maxFieldName)
		}
	}
	if d.err != nil {
		return nil
	}
	return entries
}

const maxFieldName = 256

func (d *decoder) child(parent value, e yamlnode.Field) value {
	return d.at(strings.TrimPrefix(parent.field+"."+e.Name, "."), e.Key.Line, e.Value)
}

// fields says how to read each field of a mapping.
type fields map[string]func(value)

// object reads a mapping whose names, in any letter case, must be among known.
func (d *decoder) object(v value, known fields) {
	for _, e := range d.entries(v, strings.ToLower) {
		if read := known[e.Name]; read != nil {
			read(d.child(v, e))
		} else {
			d.failf(value{e.Key, v.field}, "unknown field %.64q; %s", e.Name,
				suggest(e.Name, slices.Sorted(maps.Keys(known))))
			return
		}
	}
}

// suggest offers the known word nearest to a wrong one, or all of them if none is near.
func suggest(wrong string, known []string) string {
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
