package history

import (
	"cmp"
	"slices"
)

// lanes is into how many parts callers are split by ID. Each is locked, stored and summed by itself.
const lanes = 64

func laneOf(id ID) int { return int(id[0]) % lanes }

// A sheet is encoded rows, by lane. Any lane may have a row of what was left out.
type sheet [lanes][]byte

// A demand is the bytes that some rows need.
type demand struct {
	Protected int64 `json:"protected"`
	Other     int64 `json:"other"`
}

func (d *demand) add(r *Row, bytes int) {
	if r.protected() || r.isLeftOut() {
		d.Protected += int64(bytes)
	} else {
		d.Other += int64(bytes)
	}
}

// demands returns what s needs in all, and in each lane.
func (s *sheet) demands() (all demand, each []demand) {
	each = make([]demand, lanes)
	for lane, rows := range s {
		for r, encoded := range rowsIn(rows) {
			all.add(r, len(encoded))
			each[lane].add(r, len(encoded))
		}
	}
	return all, each
}

func (s *sheet) hasLeftOut() bool {
	return slices.ContainsFunc(s[:], func(rows []byte) bool {
		for r := range rowsIn(rows) {
			if r.isLeftOut() {
				return true
			}
		}
		return false
	})
}

func (s *sheet) size() (bytes int64) {
	for _, rows := range s {
		bytes += int64(len(rows))
	}
	return bytes
}

// allot shares a budget max-min fairly: first among the protected rows, and what is left among the others.
func allot(budget int64, demands []demand) []int64 {
	shares, order := make([]int64, len(demands)), make([]int, len(demands))
	for i := range order {
		order[i] = i
	}
	for _, need := range []func(i int) int64{
		func(i int) int64 { return demands[i].Protected },
		func(i int) int64 { return demands[i].Other },
	} {
		slices.SortFunc(order, func(a, b int) int { return cmp.Compare(need(a), need(b)) })
		for served, i := range order {
			share := min(need(i), max(budget, 0)/int64(len(order)-served))
			shares[i] += share
			budget -= share
		}
	}
	return shares
}

// fit leaves out the rows of least worth until s takes no more than bytes, or has only the row that sums them.
// It returns how many it left out.
func (s *sheet) fit(bytes int64) (dropped int) {
	if s.size() <= bytes {
		return 0
	}
	var (
		leftOut Row
		rows    []Row
		encoded []byte
	)
	_, each := s.demands()
	for lane, share := range allot(bytes-int64(longestLeftOut), each) {
		rows = rows[:0]
		for r := range rowsIn(s[lane]) {
			rows = append(rows, *r)
		}
		slices.SortFunc(rows, byWorth)
		kept := make([]byte, 0, share)
		for i := range rows {
			encoded = rows[i].appendTo(encoded[:0])
			switch {
			case rows[i].isLeftOut():
				leftOut.add(&rows[i])
			case int64(len(kept)+len(encoded)) <= share:
				kept = append(kept, encoded...)
			default:
				leftOut.Use.add(rows[i].Use)
				dropped++
			}
		}
		s[lane] = kept
	}
	s[0] = leftOut.appendTo(s[0])
	return dropped
}

// sumLane fills set with the sum of one lane of some sheets.
func sumLane(set *rowSet, sheets []*sheet, lane int) {
	set.reset()
	for _, s := range sheets {
		for r := range rowsIn(s[lane]) {
			set.add(r)
		}
	}
}

// merged returns the sum of some sheets.
func merged(sheets []*sheet) *sheet {
	var (
		sum sheet
		set rowSet
	)
	for lane := range sum {
		sumLane(&set, sheets, lane)
		sum[lane] = set.encode(0)
	}
	return &sum
}

// encode returns the rows that have any use. sizeHint is about how many bytes they take.
func (s *rowSet) encode(sizeHint int) []byte {
	b := make([]byte, 0, sizeHint)
	for i := range s.rows {
		if s.rows[i].Use != (Use{}) {
			b = s.rows[i].appendTo(b)
		}
	}
	return b
}
