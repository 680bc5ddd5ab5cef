package algo

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// The model is a plain list. The ledger grows well past fewEntries, and shrinks again.
func TestLargeLedgerMatchesAList(t *testing.T) {
	type slot struct {
		receipt Receipt
		expires Micros
	}
	limit := &Limit{Kind: Concurrent, Count: 1e6, Capacity: 1e6, Period: 20_000}
	random := rand.New(rand.NewPCG(1, 2))
	var (
		state   State
		held    []slot
		indexed bool
	)
	for now := Micros(1); now < 60_000; now++ {
		state.Resume(limit, now)
		i, growing := random.IntN(len(held)+1), now < 15_000
		switch choice := random.IntN(10); {
		case i == len(held) || choice < 2 || growing && choice < 5:
			held = append(held, slot{state.Charge(now, 1, int64(now), false, false), now + limit.Period})
		case choice < 8:
			if ok := state.Renew(limit, now, &held[i].receipt); ok != (held[i].expires > now) {
				t.Fatalf("at %d: renewing %+v gave %v", now, held[i], ok)
			} else if ok {
				held[i].expires = now + limit.Period
			}
		default:
			if ok := state.Refund(limit, now, &held[i].receipt, 1); ok != (held[i].expires > now) {
				t.Fatalf("at %d: freeing %+v gave %v", now, held[i], ok)
			}
			held[i], held = held[len(held)-1], held[:len(held)-1]
		}
		if indexed = indexed || len(state.Ledger.renewed) > 0; now%500 != 0 {
			continue
		}
		var live []Micros
		for _, s := range held {
			if s.expires > now {
				live = append(live, s.expires)
			}
		}
		slices.Sort(live)
		g, n := &state.Ledger, int64(len(live))
		if g.Used() != n || g.Len() != len(live) || g.Until() != live[n-1] || g.wait(now, n-1) != live[0]-now || g.wait(now, n/3) != live[n-n/3-1]-now {
			t.Fatalf("at %d: %d used in %d entries until %d, want %d until %d, or a wait differs", now, g.Used(), g.Len(), g.Until(), n, live[n-1])
		}
	}
	if !indexed {
		t.Error("the ledger never grew large")
	}
}
