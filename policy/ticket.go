package policy

import (
	"context"
	"encoding/base64"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir"
)

// tickets chooses the limiter on whose store tickets are settled.
func (c *compiler) tickets() (err error) {
	p := c.policy
	for _, r := range p.rules {
		if c.store == nil && (p.tickets == nil || r.needs != nil || r.Limit.Algorithm() == weir.AlgoConcurrent) {
			p.tickets = r.limiter // every rule brought its own
		}
	}
	if p.tickets == nil {
		p.tickets, err = weir.New("tickets", weir.Unlimited(), append(slices.Clip(c.limiter), weir.WithStore(c.store))...)
	}
	return err
}

// Ticket hands the settling of an admitted request over to whoever holds the result, which
// v's JSON then carries. It is "" if no rule that was charged has Settle or RefundIf
// or is concurrent. Call it in place of Wait and Done.
func (v *Verdict) Ticket(ctx context.Context) (string, error) {
	if !v.charged {
		return v.ticket, nil
	}
	var (
		checks   []int
		enforced bool
	)
	for i := range v.Limits {
		s := &v.Limits[i]
		if v.awaitsEnd(s) {
			checks, enforced = append(checks, i), enforced || s.Action != ActionShadow
		}
	}
	if checks == nil {
		return "", nil
	}
	ticket, err := v.batch.Ticket(ctx, checks...)
	switch {
	case err == nil:
		v.ticket, v.charged, v.held = ticket+v.request.llm.ticketSuffix(), false, false
	case enforced:
		return "", err
	}
	return v.ticket, nil
}

// callMark starts the end of a ticket for a call to a model: its provider and model, to price it by.
// That needs no seal, since whoever settles a ticket names the model anyway.
const callMark = "~"

func (c *llmCall) ticketSuffix() string {
	if c.model == "" {
		return ""
	}
	return callMark + base64.RawURLEncoding.EncodeToString([]byte(c.provider+" "+c.model))
}

// Settle is [Verdict.Settle] for a ticket, which may come from an earlier policy or another node
// on the same store. It counts once. With an error nothing changes: [weir.ErrBadTicket] if the ticket
// is forged, expired or settled, [ErrBadRequest] if a cost cannot be read, or the store's.
func (p *Policy) Settle(ctx context.Context, ticket string, response Source) error {
	v := p.newVerdict(ctx, nil)
	defer v.recycle()
	ticket, suffix, _ := strings.Cut(ticket, callMark)
	if err := v.batch.Resume(ticket, p.tickets); err != nil {
		return err
	}
	call, _ := base64.RawURLEncoding.DecodeString(suffix)
	v.request.llm.provider, v.request.llm.model, _ = strings.Cut(string(call), " ")
	if err := v.setTrueCosts(ctx, response); err != nil {
		return err
	}
	if err := v.settleBatch(ctx); err != nil {
		return err
	}
	p.holdSettled()
	if len(v.MissingCosts) > 0 && p.costWarnings.Allow(time.Minute) {
		slog.WarnContext(ctx, "weir: a ticket was settled with no true cost, so its estimate stands",
			"rules", strings.Join(v.MissingCosts, ", "))
	}
	return nil
}

// Renew restarts the life of a ticket and of its concurrency slots. Its errors are those of [Policy.Settle].
func (p *Policy) Renew(ctx context.Context, ticket string) error {
	var b weir.Batch
	ticket, _, _ = strings.Cut(ticket, callMark)
	if err := b.Resume(ticket, p.tickets); err != nil {
		return err
	}
	return b.Renew(ctx)
}
