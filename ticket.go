package weir

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"time"

	"github.com/weir/weir/internal/algo"
)

// TicketLife is how long a ticket can be settled, from when it was issued or last renewed.
const TicketLife = 15 * time.Minute

const maxTicketBytes = 1 << 20

// ErrBadTicket is a ticket that is forged, expired or settled already.
var ErrBadTicket error = &narrower{"weir: the ticket is unknown, expired or settled already", ErrInvalid}

// A ticket needs no signature. When one is issued, the store gets a stub under the digest of its
// text, as a concurrency slot. Only freeing that slot settles it, which can succeed once.
const stubName = `"tickets"`

// A stub never fills its limit, so that a full memory store may evict it.
var stubLimit = Limit{algo.Limit{Kind: algo.Concurrent, Count: 2, Capacity: 2, Period: algo.Span(TicketLife)}}

type ticketBody struct {
	Nonce   int64          `json:"n"`
	Process int64          `json:"p"`
	Note    []byte         `json:"t,omitempty"`
	Charges []ticketCharge `json:"c"`
}

type ticketCharge struct {
	Name     []byte   `json:"n"`
	Key      []byte   `json:"k"`
	Limit    Limit    `json:"l"`
	Fallback Limit    `json:"f,omitzero"`
	Cost     int64    `json:"c"`
	Receipt  [7]int64 `json:"r"`
	Origin   origin   `json:"o,omitempty"`
	Overflow bool     `json:"v,omitempty"`
	Owed     bool     `json:"w,omitempty"`
}

// processID tells whether what a ticket says was charged locally was charged here.
var processID = newSlotID()

// Ticket hands the given checks of an admitted batch, which must be on one store, over to whoever
// holds the ticket, and closes the batch. Any process on that store can then [Batch.Resume] it.
// The ticket carries note, and shows its holder the checks' keys; it cannot be altered.
func (b *Batch) Ticket(ctx context.Context, note string, checks ...int) (string, error) {
	if !b.open || len(checks) == 0 {
		return "", fmt.Errorf("%w ticket: it needs a check that is charged and not yet settled", ErrInvalid)
	}
	b.makeOps()
	like := b.entries[checks[0]].Limiter
	body := ticketBody{Nonce: newSlotID(), Process: processID, Note: []byte(note)}
	for _, i := range checks {
		e := &b.entries[i]
		if e.Limiter.engine != like.engine {
			return "", fmt.Errorf("%w ticket: %q and %q are on different stores", ErrInvalid, like.name, e.Limiter.name)
		}
		if e.op >= 0 && b.ops[e.op].Result.OK && !b.ops[e.op].Dry {
			body.Charges = append(body.Charges, chargeOf(e, &b.ops[e.op]))
		}
	}
	text, err := json.Marshal(body)
	if err != nil {
		return "", err
	}
	ticket := base64.RawURLEncoding.EncodeToString(text)
	stub, err := stubOf(like, ticket)
	if err != nil {
		return "", err
	}
	bound := bound{caller: ctx}
	defer bound.end()
	if err := like.engine.take(&bound, stub); err != nil {
		return "", err
	}
	b.open = false
	b.renewal.stop()
	return ticket, nil
}

func chargeOf(e *entry, op *Op) ticketCharge {
	r := &op.Receipt
	c := ticketCharge{
		Name: []byte(op.Name), Key: []byte(op.Key), Limit: e.Limiter.limit, Cost: e.Cost, Origin: op.origin,
		Receipt: [7]int64{r.ID, r.Amount, r.At, r.Until, r.Rem, r.Refunded, r.Epoch}, Overflow: r.Overflow, Owed: op.owed,
	}
	if op.Limit != c.Limit {
		c.Fallback = op.Limit
	}
	if c.Origin == fromLease {
		c.Origin = fromStore
	}
	return c
}

// sibling returns a limiter on l's store that is not yet known to it: see bind.
func (l *Limiter) sibling(name string, limit Limit) *Limiter {
	return &Limiter{name: name, limit: limit, engine: l.engine, config: &config{store: l.store, local: l.local, onError: FailLocal, timeout: l.timeout}}
}

// stubOf returns the Take of a ticket's stub. In an outage that goes to the local store.
func stubOf(like *Limiter, ticket string) ([]Op, error) {
	l, digest := like.sibling(stubName, stubLimit), sha256.Sum256([]byte(ticket))
	if err := l.bind(); err != nil {
		return nil, err
	}
	ops := []Op{{Amount: 1, Receipt: Receipt{ID: 1, Amount: 1}}}
	l.address(&ops[0], string(digest[:]))
	ops[0].Strict = true // a stub in the shared overflow budget would pass for any ticket's
	return ops, nil
}

// Resume loads a ticket's checks into an empty batch, on the store of like, and returns the
// ticket's note. Neither can be trusted until Settle or Renew has succeeded.
func (b *Batch) Resume(ticket string, like *Limiter) (note string, err error) {
	b.Reset()
	var body ticketBody
	if len(ticket) > maxTicketBytes {
		return "", ErrBadTicket
	}
	if text, err := base64.RawURLEncoding.DecodeString(ticket); err != nil || json.Unmarshal(text, &body) != nil {
		return "", ErrBadTicket
	}
	for _, c := range body.Charges {
		b.Add(like.sibling(string(c.Name), c.Limit).Check(string(c.Key), c.Cost))
		e, r := &b.entries[len(b.entries)-1], c.Receipt
		if e.trueCost = c.Cost; c.Origin != fromStore && body.Process != processID {
			continue
		}
		e.op = len(b.ops)
		b.ops = append(b.ops, Op{
			Limit: cmp.Or(c.Fallback, c.Limit), Result: Result{OK: true}, origin: c.Origin, owed: c.Owed,
			Receipt: Receipt{r[0], r[1], r[2], r[3], r[4], r[5], r[6], c.Overflow},
		})
	}
	b.stub, err = stubOf(like, ticket)
	b.allowed, b.open = err == nil, err == nil
	return string(body.Note), err
}

// verify applies verb to a resumed batch's stub. Only if that finds it are the
// ticket's names and limits let near the store.
func (b *Batch) verify(verb Verb) error {
	if b.stub == nil {
		return nil
	}
	stub := b.stub[0]
	stub.Verb = verb
	engine, ops := stub.limiter.engine, []Op{stub}
	if engine.memory != nil || ops[0].makeLocal() == nil {
		_ = applyInMemory(ops) // neither verb fails
	}
	if engine.memory == nil && !ops[0].Result.OK {
		ops[0] = stub
		if err := engine.call(ops); err != nil {
			return unavailable("a ticket", err)
		}
	}
	if !ops[0].Result.OK {
		return ErrBadTicket
	}
	for i := range b.entries {
		e := &b.entries[i]
		if e.op < 0 {
			continue
		}
		op := &b.ops[e.op]
		if e.Limiter.fallback = op.Limit; e.Limiter.bind() != nil {
			e.op = -1
			continue
		}
		if e.Limiter.address(op, e.Key); op.origin == fromLocal && op.makeLocal() != nil {
			e.op = -1
		}
	}
	return nil
}

// Renew restarts the life of a resumed batch's ticket, and of its concurrency slots. If a
// slot has expired meanwhile it stays free, and the error is [ErrSlotLost].
func (b *Batch) Renew(context.Context) error {
	if b.stub == nil || !b.open {
		return ErrBadTicket
	}
	if err := b.verify(Renew); err != nil {
		return err
	}
	for _, op := range b.appendRenewals(nil) {
		ops := []Op{op}
		ops[0].Verb = Renew
		if err := op.limiter.engine.adjust(ops); err != nil {
			return err
		} else if !ops[0].Result.OK {
			return fmt.Errorf("%w (%q)", ErrSlotLost, op.Name)
		}
	}
	return nil
}
