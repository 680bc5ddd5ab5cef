package weir_test

import (
	"encoding/base64"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
)

func issue(tb testing.TB, checks ...weir.Check) string {
	tb.Helper()
	var b weir.Batch
	var all []int
	for i, c := range checks {
		b.Add(c)
		all = append(all, i)
	}
	if err := b.Take(tb.Context()); err != nil || !b.Allowed() {
		tb.Fatal(b.Allowed(), err)
	}
	ticket, err := b.Ticket(tb.Context(), "a note", all...)
	if err != nil {
		tb.Fatal(err)
	}
	return ticket
}

func settle(t *testing.T, like *weir.Limiter, ticket string, cost int64) error {
	var b weir.Batch
	if _, err := b.Resume(ticket, like); err != nil {
		return err
	}
	for i := range b.Len() {
		b.SetCost(i, cost)
	}
	return b.Settle(t.Context())
}

func renew(t *testing.T, like *weir.Limiter, ticket string) error {
	var b weir.Batch
	if _, err := b.Resume(ticket, like); err != nil {
		return err
	}
	return b.Renew(t.Context())
}

func TestTicketIsSettledOnceAtAnyNode(t *testing.T) {
	for _, limit := range []string{"100/400days", "100/400days queue 99", "100/400days fixed-window", "100/400days sliding-window", "100/day sliding-log", "100/month"} {
		for _, cost := range []int64{0, 4, 70} {
			memory, first := weir.NewMemoryStore(), newLink()
			for _, stores := range [][2]weir.Store{{memory, memory}, {first, &link{shared: first.shared}}} {
				synctest.Test(t, func(t *testing.T) {
					lim, slots := limiterFor(t, limit, weir.WithStore(stores[0])), namedLimiter(t, "slots", "1 concurrent", weir.WithStore(stores[0]))
					other := namedLimiter(t, "other", "1/s", weir.WithStore(stores[1]))
					ticket := issue(t, lim.Check("\xffk", 10), slots.Check("k", 1))
					if err, again := settle(t, other, ticket, cost), settle(t, lim, ticket, 99); err != nil || !errors.Is(again, weir.ErrBadTicket) {
						t.Fatalf("%s: %v, and then %v", limit, err, again)
					}
					if got := used(t, lim, "\xffk"); got != cost || remaining(t, slots, "k") != 1 {
						t.Errorf("%s: %d used; want %d", limit, got, cost)
					}
				})
			}
		}
	}
}

func used(t *testing.T, lim *weir.Limiter, key string) int64 {
	var b weir.Batch
	b.Add(lim.Check(key, 0))
	if err := b.Peek(t.Context()); err != nil {
		t.Fatal(err)
	}
	return b.Result(0).Used
}

func TestForgedOrExpiredTicketChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lim := limiterFor(t, "100/month")
		ticket := issue(t, lim.Check("k", 10))
		text, _ := base64.RawURLEncoding.DecodeString(ticket)
		altered := base64.RawURLEncoding.EncodeToString([]byte(strings.Replace(string(text), `"c":10`, `"c":11`, 1)))
		for _, bad := range []string{"", "x", "e30", ticket + "\n", altered, issue(t, limiterFor(t, "100/month").Check("k", 10))} {
			if err := settle(t, lim, bad, 0); !errors.Is(err, weir.ErrBadTicket) {
				t.Errorf("%q: %v", bad, err)
			}
		}
		time.Sleep(weir.TicketLife)
		if err := settle(t, lim, ticket, 0); !errors.Is(err, weir.ErrBadTicket) || used(t, lim, "k") != 10 {
			t.Errorf("expired: %v; %d used", err, used(t, lim, "k"))
		}
	})
}

func TestRenewedTicketKeepsItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lim := limiterFor(t, "1 concurrent", weir.WithStore(newLink()))
		ticket := issue(t, lim.Check("k", 1))
		for range 100 {
			time.Sleep(29 * time.Second)
			if err := renew(t, lim, ticket); err != nil || used(t, lim, "k") != 1 {
				t.Fatal(err)
			}
		}
		time.Sleep(30 * time.Second)
		issue(t, lim.Check("k", 1))
		if err := renew(t, lim, ticket); !errors.Is(err, weir.ErrSlotLost) {
			t.Errorf("a late renewal: %v", err)
		}
		if err := settle(t, lim, ticket, 0); err != nil || used(t, lim, "k") != 1 {
			t.Errorf("a late settlement freed another's slot: %v", err)
		}
	})
}

func TestTicketsAndOutages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newLink()
		lim := limiterFor(t, "100/month", weir.WithStore(store), weir.WithFallback(weir.MustLimit("50/hour")))
		before := issue(t, lim.Check("k", 10))
		store.fault.Store(unreachable)
		if err := settle(t, lim, before, 1); !errors.Is(err, weir.ErrStoreUnavailable) {
			t.Errorf("in the outage: %v", err)
		}
		if err := settle(t, lim, issue(t, lim.Check("k", 20)), 5); err != nil || used(t, lim, "k") != 5 {
			t.Errorf("a ticket from the outage: %v; %d used locally", err, used(t, lim, "k"))
		}
		store.fault.Store(healthy)
		time.Sleep(time.Second)
		if err := settle(t, lim, before, 1); err != nil || used(t, lim, "k") != 6 {
			t.Errorf("afterwards: %v; %d used", err, used(t, lim, "k"))
		}
	})
}

func FuzzTicket(f *testing.F) {
	lim := limiterFor(f, "100/400days fixed-window")
	text, _ := base64.RawURLEncoding.DecodeString(issue(f, limiterFor(f, "5 concurrent").Check("k", 1)))
	f.Add(text)
	f.Fuzz(func(t *testing.T, text []byte) {
		ticket := base64.RawURLEncoding.EncodeToString(text)
		if a, b := renew(t, lim, ticket), settle(t, lim, ticket, 7); !errors.Is(a, weir.ErrBadTicket) || !errors.Is(b, weir.ErrBadTicket) || used(t, lim, "k") != 0 {
			t.Errorf("%v, %v", a, b)
		}
	})
}
