package policy

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/weir/weir/internal/ipaddr"
)

// An index finds the few rules that a request might match. It is a decision
// tree: rules are grouped by their first condition, and those that share a value
// by their next. So it reads only attributes that trying each rule would also read.
type index struct {
	rules    []int // to be tried one by one
	branches []*branch
	pending  []pendingRule // only while building
}

// A pendingRule is a rule and those of its conditions that may still be indexed.
type pendingRule struct {
	rule int
	rest matcher
}

// A branch groups rules by the value of one attribute.
type branch struct {
	attribute       *Attribute
	present, absent *index
	exact           map[string]*index
	starts, ends    trie // patterns, by how they start or else how they end

	byRange   map[netip.Prefix]*index
	ranges    []netip.Prefix // byRange's keys, sorted
	enclosing []int          // for each, the smallest other range that holds it, or -1
}

// A trie has an edge for each byte, and for a {name} segment.
type trie struct {
	edges   []byte
	next    []*trie
	segment *trie
	whole   *index // rules for the text that ends here
	partial *index // rules for any text that comes this way
}

const (
	// fewRules are quicker to try than to look up.
	fewRules = 4
	// maxTrieDepth and maxIndexSize bound the index, since lists in several
	// conditions of one rule multiply. What is left out is tried one by one.
	maxTrieDepth = 256
	maxIndexSize = 1 << 19
)

type indexBuilder struct {
	size  int
	queue []*index
}

// buildIndex indexes either the shadow rules or all the others. It returns nil if there are none.
func buildIndex(rules []*rule, shadow bool) *index {
	var root index
	for _, r := range rules {
		if r.shadow == shadow {
			root.pending = append(root.pending, pendingRule{r.index, r.match})
		}
	}
	if len(root.pending) == 0 {
		return nil
	}
	// Breadth first, so that only the deepest levels are lost if the index reaches maxIndexSize.
	b := indexBuilder{queue: []*index{&root}}
	for ; len(b.queue) > 0; b.queue = b.queue[1:] {
		b.split(b.queue[0])
	}
	return &root
}

func (b *indexBuilder) split(x *index) {
	branches := map[*Attribute]*branch{}
	for _, f := range x.pending {
		if len(x.pending) <= fewRules || len(f.rest) == 0 || f.rest[0].path != nil || f.rest[0].lists != nil ||
			len(f.rest[0].ranges.Prefixes()) > ipaddr.ManyRanges || b.size > maxIndexSize {
			x.rules = append(x.rules, f.rule)
			continue
		}
		a := f.rest[0].Attribute
		if branches[a] == nil {
			branches[a] = &branch{attribute: a, exact: map[string]*index{}, byRange: map[netip.Prefix]*index{}}
			x.branches = append(x.branches, branches[a])
		}
		b.addCondition(branches[a], &f.rest[0], pendingRule{f.rule, f.rest[1:]})
	}
	for _, br := range x.branches {
		br.sortRanges()
	}
	x.pending = nil
}

// add puts f into x, which it creates if need be.
func (b *indexBuilder) add(x *index, f pendingRule) *index {
	if x == nil {
		x = new(index)
		b.queue = append(b.queue, x)
	}
	x.pending = append(x.pending, f)
	b.size++
	return x
}

func (b *indexBuilder) addCondition(br *branch, c *condition, f pendingRule) {
	if c.present {
		br.present = b.add(br.present, f)
	}
	if c.absent {
		br.absent = b.add(br.absent, f)
	}
	for _, v := range c.exact {
		br.exact[v] = b.add(br.exact[v], f)
	}
	for _, r := range c.ranges.Prefixes() {
		br.byRange[r] = b.add(br.byRange[r], f)
	}
	for _, p := range c.patterns {
		if len(p) == 2 && p[0].kind == starPart {
			reversed := []byte(p[1].text)
			slices.Reverse(reversed)
			b.addPattern(&br.ends, pattern{{literalPart, string(reversed)}, p[0]}, f)
		} else {
			b.addPattern(&br.starts, p, f)
		}
	}
}

// addPattern follows p up to its first star. If that is not all of p, arriving
// there does not prove a match, so the rule's later conditions are not indexed.
func (b *indexBuilder) addPattern(t *trie, p pattern, f pendingRule) {
	depth := 0
	for i, part := range p {
		depth += len(part.text)
		switch {
		case part.kind == starPart && i == len(p)-1:
			t.partial = b.add(t.partial, f)
			return
		case part.kind == starPart || depth > maxTrieDepth || b.size > maxIndexSize:
			t.partial = b.add(t.partial, pendingRule{rule: f.rule})
			return
		case part.kind == segmentPart:
			if t.segment == nil {
				t.segment = new(trie)
			}
			t = t.segment
		default:
			for _, c := range []byte(part.text) {
				if t.child(c) == nil {
					t.edges, t.next = append(t.edges, c), append(t.next, new(trie))
					b.size++
				}
				t = t.child(c)
			}
		}
	}
	t.whole = b.add(t.whole, f)
}

func (br *branch) sortRanges() {
	br.ranges = slices.SortedFunc(maps.Keys(br.byRange), netip.Prefix.Compare)
	for i, r := range br.ranges {
		outer := i - 1
		for outer >= 0 && !br.ranges[outer].Contains(r.Addr()) {
			outer = br.enclosing[outer]
		}
		br.enclosing = append(br.enclosing, outer)
	}
}

// collect adds to q's candidates every rule that q matches, and perhaps others, in no order.
func (x *index) collect(q *request) {
	if x == nil {
		return
	}
	q.candidates = append(q.candidates, x.rules...)
	for _, br := range x.branches {
		values := q.values(br.attribute)
		if br.attribute.Kind == KindPath {
			values = q.path.all
		} else if len(values) > 1 {
			br.collectRepeated(q, values)
			continue
		}
		for _, v := range values {
			br.visit(q, v, func(x *index) { x.collect(q) })
		}
	}
}

// collectRepeated enters each subtree once, or a client that repeats several
// attributes could multiply the work.
func (br *branch) collectRepeated(q *request, values []string) {
	seen := map[*index]bool{}
	for _, v := range values {
		br.visit(q, v, func(x *index) {
			if !seen[x] {
				seen[x] = true
				x.collect(q)
			}
		})
	}
}

// visit calls enter with each subtree, perhaps nil, that v leads to.
func (br *branch) visit(q *request, v string, enter func(*index)) {
	if v == "" {
		enter(br.absent)
		return
	}
	enter(br.present)
	enter(br.exact[v])
	br.starts.visit(v, enter)
	br.ends.visitBackwards(v, enter)
	br.visitRanges(q.addr, enter)
	if q.outerAddr.IsValid() {
		br.visitRanges(q.outerAddr, enter)
	}
}

func (br *branch) visitRanges(addr netip.Addr, enter func(*index)) {
	for i := ipaddr.LastStartingBy(br.ranges, addr); i >= 0; i = br.enclosing[i] {
		if br.ranges[i].Contains(addr) {
			enter(br.byRange[br.ranges[i]])
		}
	}
}

func (t *trie) visit(s string, enter func(*index)) {
	for ; t != nil; t, s = t.child(s[0]), s[1:] {
		if t.partial != nil {
			enter(t.partial)
		}
		if s == "" {
			enter(t.whole)
			return
		}
		if t.segment != nil {
			t.segment.visit(s[segmentLength(s):], enter)
		}
	}
}

func (t *trie) visitBackwards(s string, enter func(*index)) {
	for ; t != nil; t, s = t.child(s[len(s)-1]), s[:len(s)-1] {
		if t.partial != nil {
			enter(t.partial)
		}
		if s == "" {
			return
		}
	}
}

func (t *trie) child(c byte) *trie {
	for i, edge := range t.edges {
		if edge == c {
			return t.next[i]
		}
	}
	return nil
}
