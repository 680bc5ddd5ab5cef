package storetest

import (
	"slices"

	"github.com/weir/weir"
	"github.com/weir/weir/store"
)

var randomCases = []testCase{
	trials("AgreesWithTheOracle", 28, agreeWithOracle),
	trials("RefundsNeverMint", 8, neverMint),
	trials("LimitChangesKeepUseAndRetryAfter", 18, changeLimits),
	trials("WindowsInTurnAgreeWithTheirOracles", 15, windowsInTurn),
}

func agreeWithOracle(tr *trial) {
	for range 24 {
		tr.wander()
		if !tr.hasTime() {
			return
		}
		op := tr.drawTake()
		r := tr.compare(op)
		if r.OK || op.Force || tr.oneIn(2) {
			continue
		}
		tr.f.advance(r.RetryAfter - tick)
		if !tr.hasTime() {
			return
		}
		tr.check(!tr.compare(op).OK, "it passed before RetryAfter")
		tr.f.advance(tick)
		tr.check(tr.compare(op).OK, "it did not pass at RetryAfter")
	}
}

func (tr *trial) drawTake() store.Op {
	o := &tr.oracle
	op := tr.op(tr.cost())
	switch tr.IntN(12) {
	case 0:
		op.Amount = 0
	case 1:
		op.Dry = true
	case 2:
		op.Force = o.usedRoundedUp(tr.now()) <= o.capacity
	case 3:
		op.Most = tr.number(op.Amount, 1e12)
		op.Reserve = tr.number(0, o.capacity-op.Amount)
	case 4:
		op.Reserve = tr.number(0, o.capacity-op.Amount)
	case 5, 6, 7:
		if o.isBucket() {
			op.MaxWait = tr.span(tr.limit.RefillTime())
			if tr.oneIn(4) {
				op.MaxWait = 0
			}
		}
	}
	return op
}

// compare gives a Take to both the store and the oracle.
func (tr *trial) compare(op store.Op) weir.Result {
	o, now := &tr.oracle, tr.now()
	op = tr.step(op)
	r := op.Result
	admitted := op.Force || o.admits(op, now)
	switch {
	case op.Force:
	case admitted:
		tr.check(r.OK && r.RetryAfter == 0, "want it admitted")
		if !o.isBucket() {
			tr.check(r.Delay == 0, "want no Delay")
		} else if op.Amount > 0 {
			tr.check(isShortestWait(r.Delay, now, func(at int64) bool { return o.isTurn(op, at) }), "Delay is wrong")
		}
	default:
		tr.check(!r.OK, "want it refused")
		tr.check(isShortestWait(r.RetryAfter, now, func(at int64) bool { return o.admits(op, at) }),
			"RetryAfter is wrong")
	}
	if admitted && !op.Dry {
		granted := max(op.Amount, min(op.Most, o.capacity-op.Reserve-o.usedRoundedUp(now)))
		tr.check(op.Receipt.Amount == granted, "want %d granted", granted)
		o.charge(now, granted)
	}
	used := o.usedRoundedUp(now)
	remaining := max(o.capacity-used-op.Reserve, 0)
	tr.check(r.Used == used && r.Remaining == remaining, "want %d used and %d remaining", used, remaining)
	tr.check(isShortestWait(r.ResetAfter, now, o.empty), "ResetAfter is wrong")
	return r
}

// changeLimits needs no oracle: at a change what was used is still used, and a
// refusal's RetryAfter is borne out by the store itself.
func changeLimits(tr *trial) {
	for range 4 {
		if !tr.hasTime() {
			return
		}
		tr.step(tr.op(1 + tr.Int64N(tr.limit.Capacity())))
		tr.wander()
		before := tr.standing()
		tr.drawLimit(tr.kind)
		if !tr.hasTime() || tr.f.now().Add(before.ResetAfter+2*tr.limit.RefillTime()).After(lastYear) {
			return
		}
		want := before.Used
		if tr.limit.Algorithm() == weir.AlgoSlidingLog {
			want = tr.expiringWithinPeriod()
		}
		if start, _ := tr.limit.Window(tr.f.now()); start.IsZero() { // a window may leave its count behind
			tr.check(tr.step(tr.op(0, dry)).Result.Used == want, "want %d used after the change", want)
		}
		op := tr.op(tr.number(1, tr.limit.Capacity()))
		if tr.oracle.isBucket() && tr.oneIn(2) {
			op.MaxWait = tr.span(tr.limit.RefillTime())
		}
		if r := tr.step(op).Result; !r.OK {
			op.Dry = true
			tr.f.advance(r.RetryAfter - tick)
			tr.check(!tr.step(op).Result.OK, "it passed before RetryAfter")
			tr.f.advance(tick)
			tr.check(tr.step(op).Result.OK, "it did not pass at RetryAfter")
		}
	}
}

// expiringWithinPeriod sums the charges that a log under the present limit counts.
func (tr *trial) expiringWithinPeriod() (sum int64) {
	for _, op := range tr.steps {
		if left := op.Receipt.Until - tr.now(); left > 0 && left <= tr.oracle.period {
			sum += op.Receipt.Amount
		}
	}
	return sum
}

// windowsInTurn uses a key under a window and a shorter one. Each agrees with an oracle of its own charges.
func windowsInTurn(long *trial) {
	if start, _ := long.limit.Window(long.f.now()); start.IsZero() {
		return
	}
	short := *long
	for tries := 0; short.limit.Period() >= long.limit.Period(); tries++ {
		if tries == 20 {
			return
		}
		short.drawLimit([]algorithm{fixedWindow, slidingWindow, calendar}[long.IntN(3)])
	}
	for range 30 {
		// A long window with no count would start from the short one's.
		if long.oracle.empty(long.now()) {
			long.f.advance(short.standing().ResetAfter)
			long.compare(long.op(1))
		}
		tr := []*trial{long, &short}[long.IntN(2)]
		tr.compare(tr.op(tr.cost()))
		tr.wander()
	}
}

// neverMint settles holds in any order, across resets. The store's count stays between an
// oracle that was charged the true costs at the time of each hold, and one with no refunds.
func neverMint(tr *trial) {
	type hold struct {
		store.Op
		truth *charge
	}
	var holds []hold
	ideal, unrefunded := &tr.oracle, tr.oracle
	slots := ideal.algorithm == weir.AlgoConcurrent
	exact := !ideal.isBucket() // a bucket cannot always tell how much of a charge is left
	for range 40 {
		tr.wander()
		if !tr.hasTime() {
			return
		}
		now := tr.now()
		switch choice := tr.IntN(20); {
		case choice == 0:
			tr.step(store.Op{Verb: store.Reset})
			ideal.charges, unrefunded.charges = nil, nil
		case choice < 12 || len(holds) == 0:
			op := tr.step(tr.op(1 + tr.cost()/3))
			if op.Result.OK {
				tr.check(ideal.admits(op, now), "it was admitted on minted budget")
				holds = append(holds, hold{op, ideal.charge(now, op.Amount)})
				unrefunded.charge(now, op.Amount)
			}
		default:
			i := tr.IntN(len(holds))
			h := holds[i]
			holds = slices.Delete(holds, i, i+1)
			change := h.Amount
			if !slots {
				change = tr.number(1, h.Amount)
			}
			switch {
			case choice == 12 && !slots && unrefunded.usedRoundedUp(now) <= ideal.capacity:
				tr.step(store.Op{Verb: store.Surcharge, Receipt: h.Receipt, Amount: change})
				h.truth.cost += change
				unrefunded.charge(now, change)
				exact = false // the debt counts from now, not from the hold
			case choice >= 17 && ideal.isBucket():
				if tr.step(store.Op{Verb: store.Withdraw, Receipt: h.Receipt, Amount: h.Amount}).Result.OK {
					h.truth.cost = 0
				}
			default:
				tr.step(store.Op{Verb: store.Refund, Receipt: h.Receipt, Amount: change})
				h.truth.cost -= change
			}
		}
		least, most := ideal.usedRoundedUp(now), unrefunded.usedRoundedUp(now)
		if exact {
			most = least
		}
		used := tr.standing().Used
		tr.check(least <= used && used <= most, "Used became %d; want %d to %d", used, least, most)
	}
}
