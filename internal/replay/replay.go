// Package replay shows what a policy would have done to the traffic in access logs.
package replay

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

// DefaultReorder is how many lines a replay reads ahead to put them in time order.
const DefaultReorder = 250_000

var errLate = errors.New("later requests had been judged already")

// A Log is one access log, in Common, Combined or JSON Lines format.
type Log struct {
	Name   string // for messages
	Reader io.Reader
}

// Options adjust a replay. The zero value is ready to use.
type Options struct {
	// Reorder replaces DefaultReorder.
	Reorder int
	// Decisions, if set, gets the decision API's answer to each request, one a line.
	Decisions io.Writer
}

// Run judges the requests of all logs in time order, under the policy that
// compile builds on the store it is given, whose clock is the logs'. A line that
// cannot be judged is counted in the report; it is an error if none can be.
func Run(ctx context.Context, compile func(weir.Store) (*policy.Policy, error), logs []Log, opts Options) (*Report, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	j := &judge{}
	// With no cap nothing is evicted, so the answer is exact however many callers there are.
	store := weir.NewMemoryStore(weir.WithMaxMemory(math.MaxInt64), weir.WithClock(func() time.Time { return time.UnixMicro(j.now) }))
	pol, err := compile(store)
	if err != nil {
		return nil, err
	}
	j.start(pol)
	if opts.Decisions != nil {
		j.decisions = bufio.NewWriterSize(opts.Decisions, 64<<10)
	}

	readers := make([]*reader, len(logs))
	for i, log := range logs {
		readers[i] = startReader(ctx, log, pol.Attributes())
	}
	s, err := newSorter(readers, cmp.Or(opts.Reorder, DefaultReorder))
	if err != nil {
		return nil, err
	}
	for {
		if more, err := s.fill(); err != nil {
			return nil, err
		} else if !more {
			break
		}
		rec, log := s.take()
		if err := j.decide(ctx, rec, logs[log].Name); err != nil {
			return nil, err
		}
	}
	for _, r := range readers {
		j.report.Unreadable.merge(r.unreadable)
	}
	return j.finish()
}

// A judge puts records to a policy and tallies its verdicts.
type judge struct {
	policy    *policy.Policy
	now       int64  // the store's clock, in microseconds since the Unix epoch
	values    values // of the record being judged
	presence  []presence
	decisions *bufio.Writer
	report    Report
}

// presence is what the logs have shown of one attribute.
type presence struct{ asked, found bool }

func (j *judge) start(pol *policy.Policy) {
	j.policy = pol
	j.presence = make([]presence, len(pol.Attributes()))
	j.report.Rules = []RuleReport{}
	for _, rule := range pol.Rules() {
		r := RuleReport{Rule: rule.Name, Limit: rule.Limit}
		if rule.Limit.Algorithm() == weir.AlgoConcurrent {
			r.NotJudged = "a log does not show which requests were in flight together"
		}
		j.report.Rules = append(j.report.Rules, r)
	}
}

// AppendValues implements [policy.Source] for the record being judged.
func (j *judge) AppendValues(dst []string, a *policy.Attribute) ([]string, error) {
	all := j.values.appendTo(dst, a)
	p := &j.presence[a.Index]
	p.asked, p.found = true, p.found || len(all) > len(dst)
	return all, nil
}

func (j *judge) decide(ctx context.Context, rec record, logName string) error {
	if rec.micros < j.now {
		// Judged at the present time, it would crowd out requests that it never met.
		j.report.Late.add(logName, rec.line, errLate)
		return nil
	}
	j.now, j.values = rec.micros, rec.values
	v, err := j.policy.Decide(ctx, j, policy.Request{})
	if errors.Is(err, policy.ErrBadRequest) {
		j.report.Invalid.add(logName, rec.line, err)
		return nil
	} else if err != nil {
		return fmt.Errorf("%s, line %d: %w", logName, rec.line, err)
	}
	defer v.Release()
	// Ending each request at once keeps concurrency rules from refusing on a guess.
	if err := v.Done(ctx); err != nil {
		return fmt.Errorf("%s, line %d: %w", logName, rec.line, err)
	}
	if j.report.Requests == 0 {
		j.report.From = time.UnixMicro(j.now).UTC()
	}
	j.report.count(v)
	if j.decisions == nil {
		return nil
	}
	j.report.dropUnjudged(v)
	_, err = j.decisions.Write(append(v.AppendJSON(j.decisions.AvailableBuffer()), '\n'))
	return err
}

func (j *judge) finish() (*Report, error) {
	r := &j.report
	switch {
	case r.Requests == 0 && r.Invalid.Count > 0:
		return nil, fmt.Errorf("the policy can judge no line of %v", r.Invalid.First[0])
	case r.Requests == 0:
		return nil, errors.New("no readable line: the log is empty")
	}
	r.To = time.UnixMicro(j.now).UTC()
	r.ShedIgnored = j.policy.Shedder() != nil
	r.SkippedLines = r.Unreadable.Count + r.Late.Count + r.Invalid.Count
	for i := range r.Rules {
		r.Rules[i].Exempt = j.policy.Skips(r.Rules[i].Rule)
	}
	for _, a := range j.policy.Attributes() {
		if p := j.presence[a.Index]; p.asked && !p.found && a.Kind != policy.KindPreflight {
			r.AbsentAttributes = append(r.AbsentAttributes, a.Name)
		}
	}
	if j.decisions != nil {
		if err := j.decisions.Flush(); err != nil {
			return nil, err
		}
	}
	return r, nil
}
