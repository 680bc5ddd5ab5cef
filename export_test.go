package weir

import "github.com/weir/weir/internal/table"

// CapRefusals replaces the cap on a shared store's remembered refusals, for the limiters that are made next.
func CapRefusals(store Store, bytes int64) {
	engineOf(store).refusals = table.New(bytes, 1, systemNow)
}

// TicketBody returns what a ticket that l issued holds.
func TicketBody(l *Limiter, ticket string) []byte {
	text, _, _ := openTicket(ticket, l)
	return text[serialSize:]
}

// SealTicket returns a ticket with the given body and no stub.
func SealTicket(l *Limiter, body []byte) string {
	s, text := l.engine.seals.own(), append(make([]byte, serialSize), body...)
	s.number(text)
	return s.close(text)
}
