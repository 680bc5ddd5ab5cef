package history

import (
	"bytes"
	"cmp"
	"slices"
)

// An Order ranks callers, highest first. It leaves out those to whom it gives 0.
type Order func(*Row) float64

// Orders has each Order by name.
var Orders = map[string]Order{
	"cost":     func(r *Row) float64 { return float64(max(r.Cost, 0)) + 1 },
	"requests": func(r *Row) float64 { return float64(r.requests()) + 1 },
	"refused":  func(r *Row) float64 { return float64(r.Refused) },
	"shadowed": func(r *Row) float64 { return float64(r.Shadowed) },
	"quota":    func(r *Row) float64 { return float64(r.Used*bit(r.Limit > 0)) / float64(max(r.Limit, 1)) },
}

// A ranking keeps the highest of the rows that it is offered.
type ranking struct {
	order         Order
	size, offered int
	best          []*ranked
	last          *ranked // no row below it can be among the best; nil until there are enough
}

type ranked struct {
	score float64
	Entry
}

func (a *ranked) compare(b *ranked) int {
	if a.score != b.score {
		return cmp.Compare(b.score, a.score)
	}
	return cmp.Or(cmp.Compare(a.Rule, b.Rule), bytes.Compare(a.ID[:], b.ID[:]))
}

func (k *ranking) offer(rule string, r *Row) {
	candidate := ranked{k.order(r), Entry{Rule: rule, Row: *r}}
	if candidate.score <= 0 {
		return
	}
	k.offered++
	if k.last == nil || candidate.compare(k.last) < 0 {
		k.best = append(k.best, new(candidate))
	}
	if len(k.best)/2 > k.size {
		k.cut()
	}
}

func (k *ranking) cut() {
	slices.SortFunc(k.best, (*ranked).compare)
	if len(k.best) > k.size {
		k.best, k.last = k.best[:k.size], k.best[k.size-1]
	}
}

// entries returns the best, highest first.
func (k *ranking) entries() []Entry {
	k.cut()
	entries := make([]Entry, len(k.best))
	for i, r := range k.best {
		entries[i] = r.Entry
	}
	return entries
}
