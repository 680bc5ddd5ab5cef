package yamlfile

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/yamlnode"
)

const (
	// MaxSize is the size in bytes of the largest file.
	MaxSize  = 8 << 20
	maxDepth = 32
	// maxValues and maxText bound a file once its aliases are written out. A value may take 1 KiB to compile.
	maxValues = 1 << 18
	maxText   = 2 * MaxSize
)

// Parse returns the root of the one document in data, which is safe to walk through its aliases.
// Errors say that a kind of file, such as "policy", needs its content, such as "rules".
func Parse(data []byte, kind, content string) (*yaml.Node, *Error) {
	if len(data) > MaxSize {
		return nil, &Error{Err: fmt.Errorf("the file is over %d MiB, the most for a %s", MaxSize>>20, kind)}
	}
	text := string(data)
	if err := yamlnode.CheckText(text, maxValues); err != nil {
		return nil, &Error{Err: err}
	}
	var root *yaml.Node
	for doc, err := range yamlnode.Documents(text) {
		if err != nil {
			line, explained := yamlnode.ExplainSyntax(err, text)
			return nil, &Error{Line: line, Err: explained}
		}
		if root != nil {
			err = fmt.Errorf("a second YAML document starts here; a %s is one, so remove the ---", kind)
			return nil, &Error{Line: doc.Line, Err: err}
		}
		root = doc.Content[0]
	}
	if root == nil {
		return nil, &Error{Err: fmt.Errorf("the file is empty; a %s needs %s", kind, content)}
	}
	budget := yamlnode.Budget{
		Subject: "the " + kind, MaxDepth: maxDepth, MaxValues: maxValues, MaxText: maxText,
		Wildcards: true, Vet: refuseTag,
	}
	if at, err := budget.Check(root); err != nil {
		return nil, &Error{Line: at.Line, Err: err}
	}
	return root, nil
}

func refuseTag(n *yaml.Node) error {
	if n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.Tag, "!!") {
		return fmt.Errorf("%.64q is a YAML tag; quote a value that starts with !, and use unless for \"not\"", n.Tag)
	}
	return nil
}
