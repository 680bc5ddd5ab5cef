package table

import (
	"sync"
	"sync/atomic"
	"weak"

	"github.com/zeebo/xxh3"

	"github.com/weir/weir/internal/algo"
)

const (
	// MaxLabels is the most pairs of a rule and a limit that can be in use in one table.
	MaxLabels = 1 << (64 - spareBits)
	fewLabels = 1 << 12 // below this many, none is collected but by Sweep
)

// A Label is a rule's name with one of its limits. A state records the label it was written under.
type Label struct {
	Limit algo.Limit
	table *Table
	seed  uint64
	tag   tag
	one   algo.Price // of one unit, under a token bucket
	rule  *rule
}

// Name returns the label's rule's name.
func (l *Label) Name() string { return l.rule.name }

type rule struct {
	name   string
	id     uint64
	seed   uint64
	labels int
}

// labels gives each label an id, and takes it back once no caller has the label and no state records it.
type labels struct {
	byKey     sync.Map // labelKey to *loan
	byID      atomic.Pointer[[]*Label]
	ruleCount atomic.Int64

	mu        sync.Mutex
	rules     map[string]*rule
	lastRule  uint64
	freeIDs   []int
	collectAt int         // how many ids may be given out before some are taken back
	fullUntil algo.Micros // before then, a collection that freed nothing is not repeated
}

type labelKey struct {
	name  string
	limit algo.Limit
}

// A loan is the table's own label and the copy that callers share, whose end shows that they are done with it.
type loan struct {
	own  *Label
	lent weak.Pointer[Label]
}

func (ls *labels) find(key labelKey) (own, lent *Label) {
	if found, ok := ls.byKey.Load(key); ok {
		return found.(*loan).own, found.(*loan).lent.Value()
	}
	return nil, nil
}

func (t *Table) labelOf(tag tag) *Label { return (*t.labels.byID.Load())[tag.id()] }

// Label returns the one label for a rule's name and a limit, or nil if MaxLabels others are in use.
// While a rule has a label, it has a claim to an equal share of the cap.
func (t *Table) Label(name string, limit algo.Limit) *Label {
	ls, key := &t.labels, labelKey{name, limit}
	if _, lent := ls.find(key); lent != nil {
		return lent
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	own, lent := ls.find(key)
	if lent != nil {
		return lent
	}
	if own == nil {
		if own = t.newLabel(key); own == nil {
			return nil
		}
	}
	lent = new(*own)
	ls.byKey.Store(key, &loan{own, weak.Make(lent)})
	return lent
}

func (t *Table) newLabel(key labelKey) *Label {
	ls := &t.labels
	byID := *ls.byID.Load()
	if len(ls.freeIDs) == 0 && len(byID) >= ls.collectAt && t.clock() >= ls.fullUntil {
		t.collectLabels()
	}
	id := len(byID)
	switch last := len(ls.freeIDs) - 1; {
	case last >= 0:
		id, ls.freeIDs = ls.freeIDs[last], ls.freeIDs[:last]
	case id == MaxLabels:
		return nil
	default:
		byID = append(byID, nil)
	}
	r := ls.rules[key.name]
	if r == nil {
		ls.lastRule++
		r = &rule{name: key.name, id: ls.lastRule, seed: xxh3.HashStringSeed(key.name, t.seed)}
		ls.rules[key.name] = r
		ls.ruleCount.Add(1)
	}
	r.labels++
	l := &Label{Limit: key.limit, table: t, seed: r.seed, tag: tag(id) << spareBits, rule: r}
	if key.limit.Kind == algo.TokenBucket {
		l.one = key.limit.Price(1)
	}
	byID[id] = l
	ls.byID.Store(&byID)
	return l
}

// collectLabels needs the labels' lock. A label that no caller has can gain no state, so it is
// enough to look at one shard at a time.
func (t *Table) collectLabels() {
	ls, now := &t.labels, t.clock()
	byID := *ls.byID.Load()
	idle, some := make([]bool, len(byID)), false
	for _, found := range ls.byKey.Range {
		if l := found.(*loan); l.lent.Value() == nil {
			idle[l.own.tag.id()], some = true, true
		}
	}
	for i := 0; some && i < len(t.shards); i++ {
		if s := t.shards[i].Load(); s != nil {
			s.tidy(now)
			s.markLabels(idle)
		}
	}
	for id, l := range byID {
		if !idle[id] {
			continue
		}
		ls.byKey.Delete(labelKey{l.rule.name, l.Limit})
		byID[id], ls.freeIDs = nil, append(ls.freeIDs, id)
		if l.rule.labels--; l.rule.labels == 0 {
			delete(ls.rules, l.rule.name)
			ls.ruleCount.Add(-1)
		}
	}
	inUse := len(byID) - len(ls.freeIDs)
	ls.collectAt = min(max(2*inUse, fewLabels), MaxLabels)
	if inUse > MaxLabels-fewLabels {
		ls.fullUntil = now + searchEvery
	}
}

// markLabels clears idle for the labels of a shard's states.
func (s *Shard) markLabels(idle []bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.buckets.markLabels(idle)
	s.windows.markLabels(idle)
	s.ledgers.markLabels(idle)
	s.marks.markLabels(idle)
}

func (t *slots[Rest]) markLabels(idle []bool) {
	for i := range t.all {
		if s := &t.all[i]; s.hash != 0 {
			idle[s.tag.id()] = false
		}
	}
}
