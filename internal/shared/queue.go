package shared

import (
	"cmp"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/algo"
	"github.com/weir/weir/internal/storewait"
	"github.com/weir/weir/internal/table"
	"github.com/weir/weir/store"
)

// The memory that an entry takes besides its key, and that an item takes.
const entryBytes, itemBytes, receiptBytes = 208, 88, 64

// A queue has the charges, refunds and pauses that a store has still to get, by key. send.go delivers them.
// A client has one for its exact rules, and one for each interval of its periodic rules.
// The methods in this file need the lock of their key.
type queue struct {
	client   *Client
	periodic bool
	every    time.Duration
	byLock   [lockCount]map[count]*entry
	entries  atomic.Int64
	owed     atomic.Int64          // entries that have open items
	failure  atomic.Pointer[error] // set while no call gets through

	mu     sync.Mutex
	timer  *time.Timer // runs while there are entries
	doubts []*call     // that may or may not have run

	sender
}

// An entry is a key that has items to send, or whose periodic rule has lately decided it.
type entry struct {
	rule    *Rule
	key     string
	memory  *table.Table // whose cap it counts against
	items   []*item      // oldest first, some of them done
	latest  *item        // the last charge, which later ones join until it is sent
	failure error        // of its last sync
	round   int64        // replies to earlier rounds are out of date

	open, calls, resets int32 // items that are not done; calls and resets in progress
	idleRounds          int32 // since it was last decided
}

// An item is one op for the store: a ChargeLate, a Refund, a Withdraw or a Pause.
type item struct {
	rule        *Rule
	receipt     *store.Receipt
	amount      int64
	first, last algo.Micros // when a charge's requests were admitted, on the local table's clock
	notBefore   algo.Micros
	until       algo.Micros // from then on it would change nothing
	verb        store.Verb
	debt        bool // a charge may put a bucket in debt
	afterCharge bool // a refund must not overtake its charge, which was sent late too
	state       itemState
}

type itemState uint8

const (
	unsent itemState = iota
	sent             // and not yet known to have run
	done
)

// lateTerms say how a charge is to be sent.
type lateTerms struct {
	debt  bool
	level int64 // if above 0, the use of the key's local copy, which is the most that a bucket can still hold
	doubt error // of a call that may have made the charge already
}

// queueFor returns the queue of periodic rules with an interval, or for 0 that of exact rules.
func (c *Client) queueFor(every time.Duration) *queue {
	q, ok := c.queues.Load(every)
	if !ok {
		fresh := &queue{client: c, periodic: every > 0, every: cmp.Or(every, retryEvery), sender: newSender()}
		q, _ = c.queues.LoadOrStore(every, fresh)
	}
	return q.(*queue)
}

func (q *queue) find(name, key string) *entry { return q.byLock[lockOf(key)][count{name, key}] }

// entryOf returns the entry of an op's key, or nil if there is no room for it.
func (q *queue) entryOf(op *Op) *entry {
	entries := &q.byLock[lockOf(op.Key)]
	if e := (*entries)[count{op.Name, op.Key}]; e != nil {
		return e
	}
	memory := op.Rule.LocalTable()
	if !memory.Reserve(entryBytes + int64(len(op.Key))) {
		return nil
	}
	e := &entry{rule: op.Rule, key: strings.Clone(op.Key), memory: memory}
	if q.periodic && q.client.health != nil {
		e.failure = q.client.health.Err()
	}
	if *entries == nil {
		*entries = map[count]*entry{}
	}
	(*entries)[count{op.Rule.Name, e.key}] = e
	if q.entries.Add(1) == 1 {
		q.startTimer()
	}
	return e
}

func (q *queue) remove(lock int, e *entry) {
	delete(q.byLock[lock], count{e.rule.Name, e.key})
	if len(q.byLock[lock]) == 0 {
		q.byLock[lock] = nil // a map never shrinks
	}
	e.memory.Reserve(-entryBytes - int64(len(e.key)))
	q.entries.Add(-1)
}

// watch has the next sync refresh the key of a periodic Take. It returns why the key's syncs are failing, or nil.
func (q *queue) watch(op *Op) (failure error) {
	if err := q.failure.Load(); err != nil {
		failure = *err
	}
	e := q.entryOf(op)
	if e == nil {
		return failure
	}
	e.rule, e.idleRounds = op.Rule, 0
	if failure != nil {
		e.failure = failure
	}
	return e.failure
}

// addTake queues what a Take did to the local copy. Concurrency slots stay in this process.
func (q *queue) addTake(op *Op, terms lateTerms) {
	switch {
	case op.Pause > 0 && op.Result.Paused == op.Pause.Truncate(time.Microsecond) && !op.Dry:
		q.addPause(op)
	case op.Receipt.Amount > 0 && !op.HoldsSlots():
		q.addCharge(op, op.Receipt.Amount, algo.Micros(op.Receipt.At), terms)
	}
}

func (q *queue) addCharge(op *Op, amount int64, at algo.Micros, terms lateTerms) {
	e := q.entryOf(op)
	var charge *item
	inDoubt := mayHaveRun(terms.doubt)
	if e != nil && !inDoubt && e.latest.canTake(op.Rule, at, terms.debt) {
		charge = e.latest
	} else {
		charge = &item{rule: op.Rule, verb: store.ChargeLate, debt: terms.debt, first: at}
		if !q.add(e, charge, terms.doubt) {
			return
		}
		if !inDoubt {
			e.latest = charge
		}
	}
	charge.amount, charge.last = min(charge.amount+amount, algo.MaxUse), at
	l := &op.Rule.limit
	if l.Kind.Shape() == algo.BucketShape && terms.level > 0 && !terms.debt {
		charge.amount = min(charge.amount, terms.level)
	}
	if charge.until == 0 || !terms.debt && l.Kind.Shape() != algo.WindowShape {
		charge.until = l.CountsUntil(at)
	}
}

// canTake reports whether a charge can join this one, which may be nil.
func (it *item) canTake(r *Rule, at algo.Micros, debt bool) bool {
	if it == nil || it.state != unsent || it.debt != debt || it.rule.limit != r.limit {
		return false
	}
	switch r.limit.Kind {
	case algo.SlidingLog: // the earlier requests then count a little too long
		return at-it.first < r.limit.Period/16
	case algo.SlidingWindow:
		return at < it.until-r.limit.Period
	case algo.FixedWindow, algo.Calendar:
		return at < it.until
	}
	return true
}

// addAdjustment queues an op that follows up a Take. callErr is the error of the call that had it, if there was one.
func (q *queue) addAdjustment(op *Op, callErr error) {
	now := op.Rule.LocalTable().Now()
	if op.Verb == store.Surcharge {
		q.addCharge(op, op.Amount, now, lateTerms{debt: q.periodic && q.failure.Load() == nil, doubt: callErr})
		return
	}
	e, receipt := q.entryOf(op), op.Receipt
	it := &item{rule: op.Rule, verb: op.Verb, amount: op.Amount, receipt: &receipt}
	it.until = now + algo.Micros(receipt.Until-receipt.At)
	switch at := algo.Micros(receipt.At); {
	case op.HoldsSlots(): // to free a slot twice does no harm
		it.until, callErr = now+op.Rule.limit.Period, nil
	case op.Source != FromLocal:
	case e != nil && e.latest.has(at, op.Amount):
		e.latest.amount -= op.Amount
		return
	default:
		it.verb, it.afterCharge, receipt.Overflow = store.Refund, true, false
		if op.Foreign { // its charge may have an interval and a call still to go
			it.notBefore = min(at, now) + algo.Span(q.every+storewait.Default(q.client.measured))
		}
	}
	q.add(e, it, callErr)
}

// has reports whether a charge, which may be nil, is unsent and has an amount that was admitted at the given time.
func (it *item) has(at algo.Micros, amount int64) bool {
	return it != nil && it.state == unsent && it.first <= at && at <= it.last && amount <= it.amount
}

// addRelease queues the release of a slot that a failed call may have taken, for when that can no longer run.
func (q *queue) addRelease(take *Op) {
	now := take.Rule.LocalTable().Now()
	q.add(q.entryOf(take), &item{
		rule: take.Rule, verb: store.Refund, amount: take.Amount,
		receipt:   &store.Receipt{ID: take.Receipt.ID, Amount: take.Amount},
		notBefore: now + algo.Span(max(take.Rule.Timeout, shortTimeout)), until: now + take.Rule.limit.Period,
	}, nil)
}

func (q *queue) addPause(op *Op) {
	until := op.Rule.LocalTable().Now() + algo.Span(op.Pause)
	q.add(q.entryOf(op), &item{rule: op.Rule, verb: store.Pause, until: until}, nil)
}

// mayHaveRun reports whether a call with this error, which may be nil, could have changed the store.
func mayHaveRun(err error) bool { return err != nil && !errors.Is(err, store.ErrNotApplied) }

// add gives an item to an entry, which may be nil, and reports whether it was kept.
// If the item was in a call that may have run, it waits until the store has said whether it did.
func (q *queue) add(e *entry, it *item, callErr error) bool {
	doubt, canAsk := errors.AsType[store.InDoubt](callErr)
	switch {
	case mayHaveRun(callErr) && !canAsk:
		q.client.drop(it, whyUnknown)
		return false
	case e == nil || !e.memory.Reserve(it.bytes()):
		q.client.drop(it, "the memory for them is full; raise the memory cap")
		return false
	case mayHaveRun(callErr):
		it.state = sent
		e.calls++
		q.addDoubt(&call{parts: []part{{e, it}}, doubt: doubt})
	}
	e.items = append(e.items, it)
	e.open++
	if e.open == 1 {
		q.owed.Add(1)
	}
	return true
}

func (it *item) bytes() int64 {
	if it.receipt != nil {
		return itemBytes + receiptBytes
	}
	return itemBytes
}

// finish marks an item as done, unless it is already.
func (q *queue) finish(e *entry, it *item) {
	if it.state == done {
		return
	}
	it.state = done
	e.memory.Reserve(-it.bytes())
	e.open--
	if e.open == 0 {
		q.owed.Add(-1)
	}
}

const whyUnknown = "the store cannot tell whether it has them"

// drop counts and logs an item that is given up.
func (c *Client) drop(it *item, why string) {
	total := c.dropped.Add(1)
	if c.dropLogs.Allow(10 * time.Second) {
		slog.Warn("weir: charges or refunds for the shared store are dropped: "+why,
			"limit", it.rule.Name, "dropped", total)
	}
}

// holdBack keeps a key's items from being sent until resume is called.
func (q *queue) holdBack(name, key string) (resume func()) {
	e := q.find(name, key)
	if e == nil {
		return func() {}
	}
	e.resets++
	return func() { e.resets-- }
}

// forget drops the items of a key that has been reset, and the replies that are on their way.
func (q *queue) forget(name, key string) {
	if e := q.find(name, key); e != nil {
		e.round = q.rounds.Load() + 1
		for _, it := range e.items {
			q.finish(e, it)
		}
	}
}

// owesUse reports whether an entry, which may be nil, has a charge or a pause that the store may lack.
func (e *entry) owesUse() bool {
	return e != nil && slices.ContainsFunc(e.items, func(it *item) bool {
		return it.state != done && (it.verb == store.ChargeLate || it.verb == store.Pause)
	})
}

// replay applies the entry's open items to its local copy, which has just been given the store's standing.
func (e *entry) replay() {
	for _, it := range e.items {
		if it.state != done {
			op := it.op(e.key)
			it.rule.applyToCopy(&op)
		}
	}
}

// op returns the op that would deliver the item now.
func (it *item) op(key string) store.Op {
	r := it.rule
	op := store.Op{Verb: it.verb, Name: r.Name, Key: key, Limit: r.Limit, Amount: it.amount, Force: it.debt}
	switch now := r.LocalTable().Now(); {
	case it.verb == store.Pause:
		op.Pause = max(it.until-now, 0).Duration()
	case it.verb != store.ChargeLate:
		op.Receipt = *it.receipt
	case r.limit.Kind.Shape() == algo.WindowShape: // keeps clear of the window's ends, where clocks may disagree
		op.Age = (now - (it.first+it.last)/2).Duration()
	default:
		op.Age = (now - it.last).Duration()
	}
	return op
}
