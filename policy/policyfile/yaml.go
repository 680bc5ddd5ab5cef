package policyfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/yamlnode"
)

const (
	maxDepth = 32
	// maxValues and maxText bound a file once its aliases are written out. A value may take 1 KiB to compile.
	maxValues = 1 << 18
	maxText   = 2 * maxSize
)

func errorAt(n *yaml.Node, format string, args ...any) *Error {
	return &Error{Line: n.Line, Err: fmt.Errorf(format, args...)}
}

// parseYAML returns the root of the one document in data, which is safe to walk through its aliases.
func parseYAML(data []byte) (*yaml.Node, *Error) {
	if len(data) > maxSize {
		return nil, &Error{Err: fmt.Errorf("the file is over %d MiB, the most for a policy", maxSize>>20)}
	}
	if err := yamlnode.CheckText(string(data), maxValues); err != nil {
		return nil, &Error{Err: err}
	}
	var root *yaml.Node
	for dec := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		err := dec.Decode(&doc)
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, &Error{Err: errors.New("the file is empty; a policy needs rules")}
		case errors.Is(err, io.EOF):
			return root, checkNodes(root)
		case err != nil:
			return nil, syntaxError(err, data)
		case len(doc.Content) == 0 || yamlnode.IsNull(doc.Content[0]):
		case root != nil:
			return nil, errorAt(&doc, "a second YAML document starts here; a policy is one, so remove the ---")
		default:
			root = doc.Content[0]
		}
	}
}

var syntaxErrorLine = regexp.MustCompile(`^line (\d+): `)

// syntaxError adds the likely cause to the YAML library's message.
func syntaxError(err error, data []byte) *Error {
	text, line := strings.TrimPrefix(err.Error(), "yaml: "), 0
	if m := syntaxErrorLine.FindStringSubmatch(text); m != nil {
		text = text[len(m[0]):]
		line, _ = strconv.Atoi(m[1])
	}
	beforeSpace, _, hasSpace := bytes.Cut(data, []byte("\u00a0"))
	switch {
	case strings.Contains(text, "UTF-8"):
		text += "; save the file as UTF-8"
	case bytes.HasPrefix(bytes.TrimPrefix(data, []byte("\ufeff")), []byte("```")):
		text, line = text+"; remove the ``` lines around the policy", 1
	case hasSpace:
		text += fmt.Sprintf("; line %d has a no-break space, which YAML does not take for a space", 1+bytes.Count(beforeSpace, []byte("\n")))
	case strings.Contains(text, "cannot start any token"):
		text += "; indent with spaces, not tabs, and quote a value that starts with @ or %"
	case strings.Contains(text, "anchor"), strings.Contains(text, "alphabetic or numeric"):
		text += "; quote a value that starts with * or &"
	case strings.Contains(text, "expected ','"):
		text += "; inside { } or [ ], quote a value that has { or ["
	}
	return &Error{Line: line, Err: errors.New("not valid YAML: " + text)}
}

func checkNodes(root *yaml.Node) *Error {
	budget := yamlnode.Budget{Subject: "the policy", MaxDepth: maxDepth, MaxValues: maxValues, MaxText: maxText, Vet: refuseTag}
	if at, err := budget.Check(root); err != nil {
		return &Error{Line: at.Line, Err: err}
	}
	return nil
}

func refuseTag(n *yaml.Node) error {
	if n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.Tag, "!!") {
		return fmt.Errorf("%.64q is a YAML tag; quote a value that starts with !, and use unless for \"not\"", n.Tag)
	}
	return nil
}

// lineOfText returns the first line on which text is a name or a value, or 0.
func lineOfText(n *yaml.Node, text string) int {
	if n.Kind == yaml.ScalarNode && n.Value == text {
		return n.Line
	}
	for _, child := range n.Content {
		if line := lineOfText(child, text); line > 0 {
			return line
		}
	}
	return 0
}
