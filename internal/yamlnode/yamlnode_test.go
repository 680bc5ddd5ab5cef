package yamlnode

import (
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
)

func nodesIn(n *yaml.Node) int {
	count := 1
	for _, child := range n.Content {
		count += nodesIn(child)
	}
	return count
}

func FuzzATreeIsAtMostTwiceItsMarks(f *testing.F) {
	for _, entry := range []string{"a", `"":b`, "?a", "*a:b", "[]:b", "a: ", "{a,a}", "&b:c"} {
		f.Add("[&a a," + strings.Repeat(entry+",", 9) + "]")
	}
	f.Add("a:\nb:\n? c\nd:\n- - e\n-\u2028-\n")
	f.Fuzz(func(t *testing.T, text string) {
		var doc yaml.Node
		if yaml.Unmarshal([]byte(text), &doc) == nil && nodesIn(&doc) > 2+2*countMarks(text) {
			t.Errorf("%q has %d nodes and %d marks", text, nodesIn(&doc), countMarks(text))
		}
	})
}

func TestAnAddressInAListCountsOnce(t *testing.T) {
	if got := countMarks("- 2001:db8::/32\n- http://a-b.test:80\n"); got != 2 {
		t.Errorf("got %d marks", got)
	}
}

func TestTagDirectiveIsRefusedInEveryEncoding(t *testing.T) {
	for text, refused := range map[string]bool{"%TAG ! a\n---\nb": true, "# a\u2028%TAG ! a\n---\nb": true, "a: '%TAG%'": false} {
		little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(text)
		for _, saved := range []string{text, "\ufeff" + text, little, big} {
			if err := CheckText(saved, 100); (err != nil) != refused {
				t.Errorf("%q: got %v", saved, err)
			}
		}
	}
}
