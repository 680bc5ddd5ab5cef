package algo

import "math/bits"

// wide is an unsigned 128-bit integer: room for a span times a count.
type wide struct{ hi, lo uint64 }

func product[A, B ~int64](a A, b B) wide {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	return wide{hi, lo}
}

func widen(n int64) wide { return wide{lo: uint64(n)} }

func (a wide) plus(b wide) wide {
	lo, carry := bits.Add64(a.lo, b.lo, 0)
	return wide{a.hi + b.hi + carry, lo}
}

// minus stops at zero.
func (a wide) minus(b wide) wide {
	lo, borrow := bits.Sub64(a.lo, b.lo, 0)
	hi, borrow := bits.Sub64(a.hi, b.hi, borrow)
	if borrow != 0 {
		return wide{}
	}
	return wide{hi, lo}
}

func (a wide) isZero() bool { return a.hi|a.lo == 0 }

func (a wide) min(b wide) wide { return a.minus(a.minus(b)) }

func (a wide) max(b wide) wide { return a.plus(b.minus(a)) }

// huge stands for a quotient past every bound of this package.
const huge = 1 << 60

// over divides, rounding down. A quotient above huge is cut to it.
func (a wide) over(d int64) (quotient, rest int64) {
	if a.hi >= uint64(d) {
		return huge, 0
	}
	q, r := bits.Div64(a.hi, a.lo, uint64(d))
	return int64(min(q, huge)), int64(r)
}

// overUp divides, rounding up.
func (a wide) overUp(d int64) int64 {
	q, r := a.over(d)
	if r != 0 {
		q++
	}
	return q
}
