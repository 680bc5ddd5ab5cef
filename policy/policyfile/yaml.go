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
)

const (
	maxDepth = 32
	// maxValues and maxText bound a file once its aliases are written out.
	maxValues = 1 << 20
	maxText   = 2 * MaxSize
)

func errorAt(n *yaml.Node, format string, args ...any) *Error {
	return &Error{Line: n.Line, Err: fmt.Errorf(format, args...)}
}

// parseYAML returns the root of the one document in data, which is safe to walk through its aliases.
func parseYAML(data []byte) (*yaml.Node, *Error) {
	if len(data) > MaxSize {
		return nil, &Error{Err: fmt.Errorf("the file is over %d MiB, the most for a policy", MaxSize>>20)}
	}
	var root *yaml.Node
	for dec := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		err := dec.Decode(&doc)
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, &Error{Err: errors.New("the file is empty; a policy needs rules")}
		case errors.Is(err, io.EOF):
			return root, new(extent).measure(root, 0)
		case err != nil:
			return nil, syntaxError(err, data)
		case len(doc.Content) == 0 || isNull(doc.Content[0]):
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

// extent is how much of a document has been seen, with aliases written out.
type extent struct{ values, text int }

func (e *extent) measure(n *yaml.Node, depth int) *Error {
	e.values, e.text = e.values+1, e.text+len(n.Value)
	switch {
	case depth > maxDepth:
		return errorAt(n, "values are nested more than %d deep, or an alias contains itself", maxDepth)
	case e.values > maxValues || e.text > maxText:
		return errorAt(n, "with its aliases written out, the policy is over %d values or %d MiB", maxValues, maxText>>20)
	case n.Alias != nil:
		return e.measure(n.Alias, depth+1)
	case n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.Tag, "!!"):
		return errorAt(n, "%.64q is a YAML tag; quote a value that starts with !, and use unless for \"not\"", n.Tag)
	}
	for _, child := range n.Content {
		if err := e.measure(child, depth+1); err != nil {
			return err
		}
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

func resolve(n *yaml.Node) *yaml.Node {
	if n.Alias != nil {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }
