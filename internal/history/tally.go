package history

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/internal/policyaccess"
	"github.com/weir/weir/internal/roundup"
	"github.com/weir/weir/policy"
)

// usualRowBytes turns a budget in the store into a number of rows in memory.
const usualRowBytes = 64

// A tally is what this node has counted under one rule in one hour.
type tally struct {
	rule    string
	hour    time.Time
	keep    atomic.Int64 // the rule's History
	evicted atomic.Int64 // rows since the last flush
	shards  [lanes]shard
	draft   // guarded by History.flushing
}

type shard struct {
	sync.Mutex
	rowSet
}

// A period has the tallies that count a policy's requests in one hour.
type period struct {
	policy   *policy.Policy
	from, to int64 // Unix milliseconds
	byRule   map[string]*tally
}

// Observer returns what counts a policy's decisions.
func (h *History) Observer() policy.Observer {
	return policy.Observer{Decided: h.decided, Corrected: h.corrected}
}

func (h *History) decided(v *policy.Verdict, err error, _ time.Duration) {
	if err != nil {
		return
	}
	tallies, now := h.talliesOf(v.Policy())
	for i := range v.Limits {
		s := &v.Limits[i]
		t := tallies[s.Rule]
		if t == nil || !v.Allowed && !s.Refused {
			continue
		}
		row := Row{
			Standing:   Standing{now, s.Used, s.Limit.Capacity(), roundup.Seconds(s.ResetAfter)},
			Identified: s.Identified, Dollars: s.Limit.InDollars(),
		}
		switch {
		case s.Refused:
			row.Refused = 1
		case s.Over && s.Action != policy.ActionReject:
			row.Admitted, row.Shadowed = 1, 1
		default:
			row.Admitted, row.Cost = 1, v.Charged(i)
		}
		h.record(t, v.Policy(), s.Key, &row)
	}
}

func (h *History) corrected(c policy.Correction) {
	if tallies, _ := h.talliesOf(c.Policy); tallies[c.Rule] != nil {
		h.record(tallies[c.Rule], c.Policy, c.Key, &Row{Use: Use{Cost: c.Change}, Dollars: c.Limit.InDollars()})
	}
}

// talliesOf returns the present hour's tallies by rule and, if there are any, the time in Unix milliseconds.
func (h *History) talliesOf(p *policy.Policy) (map[string]*tally, int64) {
	current := h.current.Load()
	same := current != nil && current.policy == p
	if same && len(current.byRule) == 0 {
		return nil, 0
	}
	now := h.Now().UnixMilli()
	if !same || now < current.from || now >= current.to {
		current = h.beginPeriod(p, time.UnixMilli(now).UTC().Truncate(time.Hour))
	}
	return current.byRule, now
}

func (h *History) beginPeriod(p *policy.Policy, hour time.Time) *period {
	h.mu.Lock()
	defer h.mu.Unlock()
	next := &period{p, hour.UnixMilli(), hour.Add(time.Hour).UnixMilli(), map[string]*tally{}}
	for _, r := range Rules(p) {
		i := slices.IndexFunc(h.tallies, func(t *tally) bool { return t.rule == r.Name && t.hour.Equal(hour) })
		if i < 0 {
			i, h.tallies = len(h.tallies), append(h.tallies, &tally{rule: r.Name, hour: hour})
			h.count.Add(1)
		}
		h.tallies[i].keep.Store(int64(r.History))
		next.byRule[r.Name] = h.tallies[i]
	}
	h.current.Store(next)
	return next
}

// forget drops a tally whose hour is over.
func (h *History) forget(t *tally) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.tallies = slices.DeleteFunc(h.tallies, func(other *tally) bool { return other == t })
	h.count.Add(-1)
	h.current.Store(nil) // the clock may step back
	for i := range t.shards {
		t.shards[i].Lock()
		h.rows.Add(-int64(len(t.shards[i].rows)))
		t.shards[i].Unlock()
	}
}

// record adds a row, which lacks its ID and Key, to a tally.
func (h *History) record(t *tally, p *policy.Policy, key string, row *Row) {
	row.ID = override.IDOf(key)
	s := &t.shards[laneOf(row.ID)]
	s.Lock()
	defer s.Unlock()
	if known := s.find(row.ID); known != nil {
		known.add(row)
		if row.SeenMS == 0 && known.SeenMS != 0 {
			known.Used = max(known.Used+row.Cost, 0)
		}
		return
	}
	// A tally may outgrow its even share of the memory for as long as the others leave theirs unused.
	most := h.sixteenths(4) / usualRowBytes
	if h.rows.Add(1) > most && int64(len(s.rows)) > max(most/lanes/max(h.count.Load(), 1), 8) {
		before := len(s.rows)
		s.evict()
		t.evicted.Add(int64(before - len(s.rows)))
		h.rows.Add(int64(len(s.rows) - before))
	}
	row.Key = strings.Clone(policyaccess.Of(p).MaskKey(t.rule, key))
	s.add(row)
}

// evict leaves out the quarter of the rows that has least worth.
func (s *shard) evict() {
	rows := s.rows
	slices.SortFunc(rows, byWorth)
	s.reset()
	var leftOut Row
	for i := range rows {
		if i < len(rows)*3/4 && !rows[i].isLeftOut() {
			s.add(&rows[i])
		} else {
			leftOut.Use.add(rows[i].Use)
		}
	}
	s.add(&leftOut)
}

// totals returns all that t has counted.
func (t *tally) totals() *sheet {
	var totals sheet
	for lane := range totals {
		s := &t.shards[lane]
		s.Lock()
		totals[lane] = s.encode(len(s.rows) * usualRowBytes)
		s.Unlock()
	}
	return &totals
}

// subtract takes stored rows out of t. Those whose callers it has since evicted are taken from what was left out.
func (t *tally) subtract(stored *sheet) (newRows int64) {
	for lane, rows := range stored {
		s := &t.shards[lane]
		s.Lock()
		before := len(s.rows)
		for r := range rowsIn(rows) {
			less := Row{Use: r.negated()}
			if s.find(r.ID) != nil {
				less.ID = r.ID
			}
			s.add(&less)
		}
		newRows += int64(len(s.rows) - before)
		s.Unlock()
	}
	return newRows
}
