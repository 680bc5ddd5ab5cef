package policytest

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sort"
	"sync/atomic"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/exchange"
	"github.com/weir/weir/internal/httpdoor"
	"github.com/weir/weir/internal/logtime"
	"github.com/weir/weir/policy"
)

var (
	// defaultStart begins a day, a week and a month in UTC.
	defaultStart = time.Date(2030, time.April, 1, 0, 0, 0, 0, time.UTC)
	endOfTime    = time.Date(2100, time.January, 1, 0, 0, 0, 0, time.UTC)
)

// renewEvery is well within the time for which a concurrency slot lasts.
const renewEvery = 10 * time.Second

// A Miss is a step that did not go as its case says.
type Miss struct {
	Line    int
	Message string
}

// Run runs a case on a store of its own, and returns the first miss of each step.
func (c Case) Run(ctx context.Context, pol *policy.Policy) (misses []Miss, err error) {
	sim := new(simulation)
	sim.setClock(defaultStart)
	if at := c.steps[0].at; !at.IsZero() {
		sim.setClock(at)
	}
	cfg := pol.Config()
	cfg.Shed = nil // no service is there to be overloaded
	pol, err = policy.New(cfg, policy.WithStore(weir.NewMemoryStore(weir.WithClock(sim.now))))
	if err != nil {
		return nil, err
	}
	sim.door.Door = exchange.NewDoor(pol, exchange.Config{
		Name: "test", Logger: slog.New(slog.DiscardHandler),
		Abilities: exchange.Abilities{SeesBody: true, SeesEnd: true, SeesResponse: true, CanHold: true},
	})
	ctx = logtime.With(ctx, sim.now)
	for i := range c.steps {
		if err := sim.run(ctx, &c.steps[i]); err != nil {
			misses = append(misses, Miss{c.steps[i].line, err.Error()})
		}
	}
	return misses, nil
}

// A simulation is the proxy, its clock, and the requests that it is serving.
type simulation struct {
	door    httpdoor.Config
	micros  atomic.Int64 // the store reads it in the background too
	serving []served     // by their end
}

// A served request has been admitted, and awaits its response.
type served struct {
	exchange.Exchange
	end      time.Time
	response policy.Source
	ticket   string // set if it holds slots for so long that they need renewing
}

func (r *served) settle(ctx context.Context) error {
	defer r.End()
	if r.ticket != "" {
		return r.Decider.Policy.Settle(ctx, r.ticket, r.response)
	}
	return r.Verdict.Settle(ctx, r.response)
}

func (s *simulation) now() time.Time       { return time.UnixMicro(s.micros.Load()).UTC() }
func (s *simulation) setClock(t time.Time) { s.micros.Store(t.UnixMicro()) }

// run carries out a step. It sends every repeat even after a miss, so that later steps start where they should.
func (s *simulation) run(ctx context.Context, step *step) (first error) {
	start := step.at
	if start.IsZero() {
		start = s.now().Add(step.wait)
	}
	if err := s.advance(ctx, start); err != nil || step.request == nil {
		return err
	}
	for n := step.first; n <= step.last; n++ {
		var pause time.Duration
		if n < step.last {
			pause = step.every
		}
		err := cmp.Or(s.send(ctx, step, n), s.advance(ctx, s.now().Add(pause)))
		if err != nil && step.first < step.last {
			err = fmt.Errorf("request %d of %d: %w", n-step.first+1, step.last-step.first+1, err)
		}
		first = cmp.Or(first, err)
	}
	return first
}

// advance moves the clock to a time, and settles each request that ends by then at its own.
func (s *simulation) advance(ctx context.Context, to time.Time) error {
	switch {
	case to.Before(s.now()):
		return fmt.Errorf("the clock cannot go back from %s", s.now().Format(time.RFC3339))
	case !to.Before(endOfTime):
		return fmt.Errorf("the clock cannot reach the year %d", endOfTime.Year())
	}
	var failed error
	for len(s.serving) > 0 {
		next := s.serving[0]
		if err := s.renewSlotsUntil(ctx, slices.MinFunc([]time.Time{next.end, to}, time.Time.Compare)); err != nil {
			return err
		}
		if next.end.After(to) {
			break
		}
		s.setClock(next.end)
		s.serving = s.serving[1:]
		if err := next.settle(ctx); err != nil {
			failed = cmp.Or(failed, fmt.Errorf("a response cannot be settled: %w", err))
		}
	}
	s.setClock(to)
	return failed
}

// renewSlotsUntil moves the clock towards a time, and keeps the slots of the requests being served alive on the way.
func (s *simulation) renewSlotsUntil(ctx context.Context, until time.Time) error {
	for t := s.now().Truncate(renewEvery).Add(renewEvery); !t.After(until); t = t.Add(renewEvery) {
		s.setClock(t)
		for _, r := range s.serving {
			if r.ticket == "" {
				continue
			}
			if err := r.Decider.Policy.Renew(ctx, r.ticket); err != nil {
				return err
			}
		}
	}
	return nil
}

// send judges the n-th repeat of a step's request, and says how the outcome differs from what is expected.
func (s *simulation) send(ctx context.Context, step *step, n int) error {
	r, attributes, err := step.request.build(n)
	if err != nil {
		return err
	}
	door := s.door.Door
	src := requestSource{&httpdoor.Source{Config: &s.door, Decider: door.Current(), Request: r}, attributes}
	o := outcome{verdict: new(policy.Verdict)}
	x, err := src.Decider.Decide(ctx, src, policy.Request{Forward: true})
	if err != nil {
		o.Answer = door.Failure(ctx, err)
		return check(step.expect, &o)
	}
	o.Answer, o.verdict = x.Answer(), x.Verdict
	if !x.Verdict.Allowed {
		return check(step.expect, &o)
	}
	admitted := served{Exchange: x, end: s.now()}
	if x.Verdict.Unidentified {
		o.Answer = exchange.Problem(http.StatusUnauthorized, "the API key or token is missing, or is not known", 0)
		admitted.response = notForwarded(o.Status)
	} else {
		o.Status, admitted.end = step.response.status, admitted.end.Add(x.Verdict.Delay+step.response.takes)
		admitted.response, err = step.response.source(n, x.Verdict.ResponseAttributes(), src.Buffered)
	}
	if err == nil && admitted.end.Sub(s.now()) > renewEvery && slices.ContainsFunc(x.Verdict.Limits, countsSlots) {
		admitted.ticket, err = x.Verdict.Ticket(ctx)
	}
	place := sort.Search(len(s.serving), func(i int) bool { return s.serving[i].end.After(admitted.end) })
	s.serving = slices.Insert(s.serving, place, admitted)
	return cmp.Or(err, check(step.expect, &o))
}

func countsSlots(s policy.Standing) bool { return s.Limit.Algorithm() == weir.AlgoConcurrent }
