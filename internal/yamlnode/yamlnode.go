// Package yamlnode makes a YAML document safe to walk through its aliases.
package yamlnode

import (
	"fmt"

	"go.yaml.in/yaml/v3"
)

// A Budget bounds documents once their aliases are written out. All that it checks draw on it together.
type Budget struct {
	Subject                      string // what errors call the input, such as "the file"
	MaxDepth, MaxValues, MaxText int
	// Vet, if set, may refuse any node that is not an alias.
	Vet func(*yaml.Node) error

	values, text int
}

// Check returns the first node under root that is over the budget or that Vet refuses, and why.
func (b *Budget) Check(root *yaml.Node) (*yaml.Node, error) { return b.check(root, 0) }

func (b *Budget) check(n *yaml.Node, depth int) (*yaml.Node, error) {
	b.values, b.text = b.values+1, b.text+len(n.Value)
	switch {
	case depth > b.MaxDepth:
		return n, fmt.Errorf("values are nested more than %d deep, or an alias contains itself", b.MaxDepth)
	case b.values > b.MaxValues || b.text > b.MaxText:
		return n, fmt.Errorf("with its aliases written out, %s is over %d values or %d MiB", b.Subject, b.MaxValues, b.MaxText>>20)
	case n.Alias != nil:
		return b.check(n.Alias, depth+1)
	case b.Vet != nil:
		if err := b.Vet(n); err != nil {
			return n, err
		}
	}
	for _, child := range n.Content {
		if at, err := b.check(child, depth+1); err != nil {
			return at, err
		}
	}
	return nil, nil
}

// CheckText refuses text that separates more than most values, before its tree is built, which takes
// some 200 bytes for each. It counts YAML's punctuation wherever that stands, in quotes and comments too.
func CheckText[Text string | []byte](text Text, most int) error {
	marks := 0
	for i := range len(text) {
		switch text[i] {
		case ',', '[', '{':
			marks++
		case ':', '-', '?':
			if i+1 == len(text) || text[i+1] <= ' ' || text[i+1] > '~' {
				marks++
			}
		}
	}
	if marks > most {
		return fmt.Errorf("the file is over %d values", most)
	}
	return nil
}

// Resolve returns what an alias stands for, and any other node as it is.
func Resolve(n *yaml.Node) *yaml.Node {
	if n.Alias != nil {
		return n.Alias
	}
	return n
}

// IsNull reports whether n is null or was left empty.
func IsNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }
