package policy

import (
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weir/weir"
)

// A rule is a compiled Rule.
type rule struct {
	Rule
	index         int
	match         matcher
	unless        exemptions
	key           []operand
	costs         []costCase
	limiter       *weir.Limiter
	blocks        *blockSchedule // nil without BlockFor
	overrideCount *atomic.Int64
	overridable   *weir.Limiter // the limiter that overrides start from
	missingCosts  atomic.Int64
	skips         atomic.Int64

	advisory bool // its Action is degrade or shadow
	shadow   bool
	visible  bool // clients may see its numbers

	normalize  Normalizer
	normalized int // the part of the key that it applies to

	alwaysCounts bool                     // its limit is never blocked or unlimited
	varies       bool                     // its limit varies by plans or limitFrom
	plans        map[string]*weir.Limiter // by folded name
	limitFrom    operand
	limiters     limiterCache
	reserved     [len(priorities)]float64 // the percentage that each priority has to leave

	llmCost  *Attribute // the llm.* attribute that it charges, if any
	readsLLM bool       // it has that, or its key has llm.model

	settle   [][]operand // sums, of which the first with a term that is present counts
	refundIf matcher
	needs    []*Attribute // what settle and refundIf read from the response
}

type costCase struct {
	match  matcher
	amount int64
	from   operand // in place of amount, if it has an Attribute
}

func (r *rule) applies(q *request, named bool) bool {
	return r.match.selects(q, named) && !r.unless.exempts(q)
}

// mayApply reports whether r could apply to a request of which q has a part, if
// the conditions that are open can go either way.
func (r *rule) mayApply(q *request, open func(condition) bool) bool {
	fails := func(c condition) bool { return !open(c) && c.test(q) == holdsForNone }
	return !slices.ContainsFunc(r.match, fails) && !r.unless.mustExempt(q, open)
}

// costOf returns the cost of the first case that matches. A request that can be
// read in several ways pays for the highest.
func (r *rule) costOf(q *request) int64 {
	var highest int64
	for i := range r.costs {
		c := &r.costs[i]
		switch c.match.test(q) {
		case holdsForAll:
			return max(highest, c.cost(q))
		case holdsForSome:
			highest = max(highest, c.cost(q))
		case holdsForNone:
		}
	}
	return max(highest, 1)
}

func (c *costCase) cost(q *request) int64 {
	if c.from.Attribute == nil {
		return c.amount
	}
	text := strings.TrimSpace(c.from.value(q))
	q.estimated = q.estimated || c.from.llm != nil
	if text == "" {
		return 1
	}
	if !isDigits(text) {
		q.reportUnusable(c.from.Attribute, "the attribute %s must be a whole number and not negative, "+
			"since it sets what the request costs", c.from.Name)
		return 1
	}
	n, _ := strconv.ParseInt(text, 10, 64) // out of range, it is the largest int64, which never fits either
	if c.from.clientControls() {
		return max(n, 1)
	}
	return n
}

func isDigits(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool { return r < '0' || r > '9' })
}

// maxWait joins the rule's longest delay with the caller's.
func (r *rule) maxWait(callers time.Duration) time.Duration {
	switch {
	case r.advisory && !r.shadow:
		return weir.NoWait // nothing would hold the request, so one that needs a wait is degraded
	case callers == 0:
		return r.MaxDelay
	case r.MaxDelay == 0:
		return callers
	}
	return min(callers, r.MaxDelay)
}
