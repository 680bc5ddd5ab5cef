// Package exchange is the life of one request, the same behind every door: decide, answer, wait, settle.
// A door only translates its protocol to and from it:
//
//	decider := door.Current()
//	x, err := decider.Decide(ctx, attributes, policy.Request{})
//	if err != nil {
//		return send(door.Failure(ctx, err))
//	}
//	defer x.End()
//	if !x.Verdict.Allowed {
//		return send(x.Answer())
//	}
//	if err := x.Wait(ctx); err != nil {
//		return send(door.Failure(ctx, err))
//	}
//	x.Settle(ctx, serve())
//
// The package knows no server. Of net/http it uses only status codes, the header map and content sniffing.
package exchange

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/header"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/shed"
)

// An Exchange is a request that has been decided. It is not for concurrent use.
type Exchange struct {
	Decider *Decider
	Verdict *policy.Verdict
}

// Decide judges a request, and charges it if it is admitted. The door's abilities settle whether it
// may be shed or delayed. With an error, which is for [Door.Failure], nothing is charged.
func (d *Decider) Decide(ctx context.Context, src policy.Source, req policy.Request) (Exchange, error) {
	if d.Policy.Shedder() != nil { // to copy req just after a write to it is slow
		req.Shed = d.door.canShed()
	}
	if !d.door.CanHold {
		req.MaxWait = weir.NoWait
	}
	v, err := d.Policy.Decide(ctx, src, req)
	if err != nil {
		return Exchange{}, err
	}
	x := Exchange{d, v}
	if !v.Allowed && !d.door.SomeReportCost { // a reported cost is charged even after a refusal
		return x, nil
	}
	if err := d.checkServable(v, req.Parts); err != nil {
		x.Cancel(ctx)
		x.End()
		return Exchange{}, err
	}
	return x, nil
}

// LimitHeaders sets fields to the rate limit headers. It leaves them empty if no limit is shown to the client.
func (x Exchange) LimitHeaders(fields *header.Fields) {
	fields.Format(x.Verdict, x.Decider.door.OmittedHeaders)
}

var errEndedWaiting = errors.New("the request ended before its turn came")

// Wait holds an admitted request until its turn. With an error, which is for [Door.Failure], the charge is given back.
func (x Exchange) Wait(ctx context.Context) error {
	err := x.Verdict.Wait(ctx)
	if err == nil || errors.Is(err, shed.ErrOverloaded) {
		return err
	}
	return fmt.Errorf("%w: %w", errEndedWaiting, err)
}

// Cancel gives back the charge of a request that will not be served.
func (x Exchange) Cancel(ctx context.Context) {
	_ = x.Verdict.Cancel(ctx) // if the store fails, the charge stands, which never admits more
}

// An Outcome is how an admitted request ended. With the zero Outcome, the estimates stand.
type Outcome struct {
	Response  policy.Source // of the attributes response.*, or nil
	Cost      *ReportedCost // or nil
	Parts     []policy.Part // of the request, if it had any; they bring their own true costs
	Succeeded bool          // if so, a missing true cost is logged
}

// A ReportedCost is the true cost as a handler reports it. It is safe for concurrent use.
type ReportedCost struct {
	plusOne atomic.Uint64 // 0 if there is no report
}

// Set reports cost. It returns false, and does nothing, if cost is negative.
func (c *ReportedCost) Set(cost int64) bool {
	if cost < 0 {
		return false
	}
	c.plusOne.Store(uint64(cost) + 1)
	return true
}

// Settle charges the true cost, frees any concurrency slots, and logs what goes wrong. Only the first call counts.
func (x Exchange) Settle(ctx context.Context, outcome Outcome) {
	v, door := x.Verdict, x.Decider.door
	if outcome.Cost != nil {
		if plusOne := outcome.Cost.plusOne.Load(); plusOne != 0 {
			v.SetCost(int64(plusOne - 1))
		}
	}
	var err error
	if outcome.Parts != nil {
		err = v.SettleParts(ctx, outcome.Parts)
	} else {
		err = v.Settle(ctx, outcome.Response)
	}
	if err != nil {
		door.LogFailure(ctx, "a request was not settled in full; an estimate stands, or a slot will expire", err)
	}
	if outcome.Succeeded && len(v.MissingCosts) > 0 && door.missingCosts.Allow(time.Minute) {
		door.Warn("a response lacks the true cost, so the estimate stands or, for a model, its size is charged",
			"rules", strings.Join(v.MissingCosts, ", "))
	}
}

// End frees any slots that are still held, and lets a later request reuse the verdict's memory. Call it once.
// Neither x nor its verdict or answer may be used afterwards, though their strings stay valid.
func (x Exchange) End() { x.Decider.internals.Recycle(x.Verdict) }
