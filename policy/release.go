package policy

import (
	"context"
	"sync"

	"github.com/weir/weir"
)

// A workspace is the bulk of a verdict's memory. No user can reach it, so it is safe to reuse after Release.
type workspace struct {
	batch   weir.Batch // check i belongs to Limits[i]
	request request
}

var (
	workspaces = sync.Pool{New: func() any { return new(workspace) }}
	// verdicts has only what went through [Verdict.recycle], and so was never in a user's hands.
	verdicts = sync.Pool{New: func() any { return &Verdict{workspace: workspaces.Get().(*workspace)} }}
)

// Release is [Verdict.Done] for a defer: it frees the concurrency slots, and the charge stands.
// After Done, Settle, Cancel or Ticket it frees nothing. It is safe to repeat and on a nil
// Verdict, and v's fields stay as they are. Slots that the store fails to free expire.
func (v *Verdict) Release() {
	if v == nil || v.workspace == nil {
		return
	}
	v.end()
	workspaces.Put(v.workspace)
	v.workspace = nil
}

// recycle is Release for a verdict that nothing will use again.
func (v *Verdict) recycle() {
	v.reset()
	verdicts.Put(v)
}

// end settles the request if that is still to do, and empties the workspace.
func (v *Verdict) end() {
	if v.admission.caller != "" {
		v.admission.permit.Abandon()
		v.admission = admission{}
	}
	if v.charged {
		_ = v.Done(context.Background()) // or else the slots expire
	}
	v.batch.Reset()
	v.request.reset()
}

// reset ends v and readies it for another decision.
func (v *Verdict) reset() {
	v.end()
	v.resetAnswer()
	v.Limits, v.Skipped, v.needed, v.MissingCosts = v.Limits[:0], v.Skipped[:0], v.needed[:0], v.MissingCosts[:0]
	v.shadowsSkipped = v.shadowsSkipped[:0]
	v.policy, v.Upstream, v.SetHeaders, v.Unidentified, v.ticket = nil, "", nil, false, ""
	v.settles, v.reported, v.held, v.observed = false, false, false, false
}
