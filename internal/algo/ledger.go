package algo

import (
	"cmp"
	"slices"
)

// Ledger is the state of a sliding log or a concurrency limit: one entry for
// each decision that still counts.
type Ledger struct {
	entries []Entry // in order of expiry; those before head are dead
	head    int
	total   int64
}

// An Entry stops counting at Expires. ID is set for a concurrency slot.
type Entry struct {
	Expires    Micros
	Amount, ID int64
}

// Until returns when the last entry expires.
func (g *Ledger) Until() Micros {
	if g.head == len(g.entries) {
		return 0
	}
	return g.entries[len(g.entries)-1].Expires
}

// Outline returns a ledger that answers a request, or a run of requests for one unit, as another
// would: one that has total units in use, none from until on, and from fits on at most target, or
// at least one less if it has no more than that already.
func Outline(total, target int64, fits, until Micros) Ledger {
	entries := make([]Entry, 0, 3)
	if total > 0 {
		first := min(max(total-target, 1), total)
		entries = append(entries, Entry{Expires: fits, Amount: first}, Entry{Expires: until, Amount: total - first})
	}
	return Ledger{entries: entries, total: total}
}

// Used returns the units in use as of the last step.
func (g *Ledger) Used() int64 { return g.total }

// Entries returns the entries that counted at the last step, in order of expiry.
func (g *Ledger) Entries() []Entry { return g.entries[g.head:] }

// Allocated returns how many entries g has memory for.
func (g *Ledger) Allocated() int { return cap(g.entries) }

// Growth returns how many more entries the next charge may allocate memory for.
func (g *Ledger) Growth() int {
	if len(g.entries) < cap(g.entries) {
		return 0
	}
	return max(g.wanted()-cap(g.entries), 0)
}

func (g *Ledger) wanted() int {
	live := len(g.entries) - g.head
	if size := cap(g.entries); live < size-size/4 && size <= 4*live+8 {
		return size
	}
	return max(2*live, 1)
}

// prune leaves the entries' memory untouched, so a copy of g may be pruned and dropped.
func (g *Ledger) prune(now Micros) {
	for g.head < len(g.entries) && g.entries[g.head].Expires <= now {
		g.total -= g.entries[g.head].Amount
		g.head++
	}
}

// wait returns how long until at most target units are in use, given that more are now.
func (g *Ledger) wait(now Micros, target int64) Micros {
	// Walk from the nearer end: a key far above a lowered limit keeps few entries.
	if excess := g.total - target; excess <= target {
		for i := g.head; ; i++ {
			if excess -= g.entries[i].Amount; excess <= 0 {
				return g.entries[i].Expires - now
			}
		}
	}
	for i := len(g.entries) - 1; ; i-- {
		if target -= g.entries[i].Amount; target < 0 {
			return g.entries[i].Expires - now
		}
	}
}

// Add records an entry. Log entries that expire together become one.
func (g *Ledger) Add(e Entry) {
	e.Amount = min(e.Amount, MaxUse-g.total)
	g.total += e.Amount
	for i := len(g.entries) - 1; e.ID == 0 && i >= g.head && g.entries[i].Expires >= e.Expires; i-- {
		if other := &g.entries[i]; other.ID == 0 && other.Expires == e.Expires {
			other.Amount += e.Amount
			return
		}
	}
	if len(g.entries) == cap(g.entries) {
		room := g.entries[:0]
		if size := g.wanted(); size != cap(room) {
			room = make([]Entry, 0, size)
		}
		g.entries, g.head = append(room, g.entries[g.head:]...), 0
	}
	i := len(g.entries)
	g.entries = g.entries[:i+1]
	for ; i > g.head && g.entries[i-1].Expires > e.Expires; i-- {
		g.entries[i] = g.entries[i-1]
	}
	g.entries[i] = e
}

// postpone makes the newest entry last until expires, so that Add joins it and
// needs no memory. That may refuse for longer, and never admits more.
func (g *Ledger) postpone(expires Micros) Micros {
	last := &g.entries[len(g.entries)-1]
	last.Expires, last.ID = max(last.Expires, expires), 0
	return last.Expires
}

// Remove takes up to n units off a charge's entry, and returns how many it took.
func (g *Ledger) Remove(r *Receipt, n int64) int64 {
	live := g.entries[g.head:]
	i, _ := slices.BinarySearchFunc(live, Micros(r.Until), func(e Entry, t Micros) int { return cmp.Compare(e.Expires, t) })
	// A slot may have been renewed since; a log entry never moves.
	for ; i < len(live) && (r.ID != 0 || live[i].Expires == Micros(r.Until)); i++ {
		if live[i].ID != r.ID {
			continue
		}
		n = min(n, live[i].Amount)
		g.total -= n
		if live[i].Amount -= n; live[i].Amount > 0 {
			return n
		}
		if i < len(live)/2 {
			copy(live[1:], live[:i])
			g.head++
		} else {
			copy(live[i:], live[i+1:])
			g.entries = g.entries[:len(g.entries)-1]
		}
		return n
	}
	return 0
}

// Try is the whole step for a plain request, which is charged if wait is 0.
func (g *Ledger) Try(l *Limit, now Micros, n, id int64) (remaining int64, wait Micros) {
	g.prune(now)
	remaining = l.Capacity - g.total
	if remaining < n {
		return max(remaining, 0), g.wait(now, l.Capacity-n)
	}
	g.Add(Entry{now + l.Period, n, id})
	return remaining - n, 0
}
