package policyfile

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/scalar"
	"github.com/weir/weir/internal/yamlfile"
	"github.com/weir/weir/internal/yamlnode"
	"github.com/weir/weir/policy"
)

// match reads a match, in which an unquoted False or no also stands for false, and 2.0 for 2.
func (d *decoder) match(v value) policy.Match {
	m := policy.Match{}
	for _, e := range d.Entries(v, policy.CanonicalName) {
		field := d.Child(v, e)
		values, nodes := d.Texts(field), []*yaml.Node{field.Node}
		if field.Node.Kind == yaml.SequenceNode {
			nodes = field.Node.Content
		}
		for i, text := range values {
			reading := scalar.Reading(text)
			switch {
			case reading == "" || !yamlnode.IsUnquoted(yamlnode.Resolve(nodes[i])):
			case e.Name == "preflight":
				values[i] = reading
			case takesReading(e.Name, text, reading) && !slices.Contains(values, reading):
				values = append(values, reading)
			}
		}
		m[e.Name] = values
	}
	return m
}

// unless reads one match, or a list of them.
func (d *decoder) unless(v value) (one policy.Match, several []policy.Match) {
	if v.Node.Kind == yaml.SequenceNode {
		return nil, yamlfile.ListOf(d.Decoder, v, d.match)
	}
	return d.match(v), nil
}

// takesReading reports whether an unquoted text in a match on this attribute also stands for reading,
// which is the boolean or number that YAML means by it.
func takesReading(name, text, reading string) bool {
	switch name {
	case "ip", "network", "method", "host", "path", "country", "client.id", "jwt.sub", "response.status":
		return false
	}
	for _, prefix := range []string{"header.", "query.", "cookie.", "path.", "response.header.", "response.trailer."} {
		if strings.HasPrefix(name, prefix) {
			return strings.EqualFold(text, reading) // these are text, in which on is not true
		}
	}
	return true
}
