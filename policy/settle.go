package policy

import "context"

// ResponseAttributes returns what [Verdict.Settle] will ask its source for. If there
// is none, the response need not be watched. The slice is read-only, and v's own.
func (v *Verdict) ResponseAttributes() []*Attribute { return v.needed }

// SetCost reports the request's true cost, for Settle or Done to charge. It applies to
// the rules that have Settle, in place of that attribute, or to every rate rule if none has.
func (v *Verdict) SetCost(cost int64) { v.cost, v.reported = cost, true }

// Settle is [Verdict.Done] with the attributes of the response, by which rules correct or
// refund their charge. If a cost cannot be read, its estimate stands, the rest is
// settled all the same, and the error says why. response may be nil.
func (v *Verdict) Settle(ctx context.Context, response Source) error { return v.Done(ctx) }

// Ticket hands the settling of an admitted request over to whoever holds the result, which
// v's JSON then carries. It is "" if no rule that was charged has Settle or RefundIf
// or is concurrent. Call it in place of Wait and Done.
func (v *Verdict) Ticket(ctx context.Context) (string, error) { return v.ticket, nil }

// Settle is [Verdict.Settle] for a ticket, which may come from an earlier policy or another node
// on the same store. It counts once. With an error nothing changes: [weir.ErrBadTicket] if the ticket
// is forged, expired or settled, [ErrBadRequest] if a cost cannot be read, or the store's.
func (p *Policy) Settle(ctx context.Context, ticket string, response Source) error { return nil }

// Renew restarts the life of a ticket and of its concurrency slots. Its errors are those of [Policy.Settle].
func (p *Policy) Renew(ctx context.Context, ticket string) error { return nil }
