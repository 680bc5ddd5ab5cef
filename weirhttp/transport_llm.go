package weirhttp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/httpdoor"
	"github.com/weir/weir/internal/llmapi"
	"github.com/weir/weir/internal/outbound"
	"github.com/weir/weir/internal/roundup"
	"github.com/weir/weir/internal/throttle"
	"github.com/weir/weir/llm"
)

// LLMLimits are a program's own limits on its calls to language models. Each may be left out.
// A call is charged an estimate, which is corrected once its answer has been read.
type LLMLimits struct {
	// A call waits for these, under the same key as for the transport's limiter.
	Tokens, InputTokens, OutputTokens weir.Limit
	// Budget is a limit in dollars, such as $50/day, for all hosts together. A call that does not
	// fit it within a minute, or that cannot be priced, gets an error in the shape of its API.
	Budget weir.Limit
	Prices *llm.Prices
	// Provider says whose prices apply. By default a call's URL does, or else its model's name.
	Provider string
	// Override, if set, may replace one of the limits above for one key. name is the limiter's, and then
	// /tokens, /input-tokens, /output-tokens or /budget. The zero Limit replaces nothing.
	Override func(name, key string) weir.Limit
}

// Validate returns why the limits cannot be used, or nil.
func (l *LLMLimits) Validate() error {
	for _, limit := range []weir.Limit{l.Tokens, l.InputTokens, l.OutputTokens} {
		if limit.InDollars() || limit.Algorithm() == weir.AlgoConcurrent {
			return fmt.Errorf("%w limit on tokens, %v: give a number over time, such as 400k/min", weir.ErrInvalid, limit)
		}
	}
	switch {
	case !l.Budget.IsZero() && !l.Budget.InDollars():
		return fmt.Errorf("%w budget, %v: give it in dollars, such as $50/day", weir.ErrInvalid, l.Budget)
	case l.Budget.IsZero() != (l.Prices == nil):
		return fmt.Errorf("%w budget: it goes together with prices", weir.ErrInvalid)
	case l.Provider != "" && l.Prices.Provider(l.Provider) == "":
		return fmt.Errorf("%w provider: the prices have no %q", weir.ErrInvalid, l.Provider)
	}
	return nil
}

// WithLLMLimits adds limits on tokens and a budget, which are counted on the store of the transport's limiter.
// [NewTransport] panics if they are invalid: for limits from a user, call [LLMLimits.Validate] first.
func WithLLMLimits(limits LLMLimits) TransportOption {
	return func(t *Transport) { t.llm.LLMLimits = limits }
}

// llmLimiters are those of a transport's LLMLimits. One that is not set is nil.
type llmLimiters struct {
	LLMLimits
	tokens, input, output, budget *weir.Limiter
	warnings, refusals            throttle.Throttle
}

// limiterFor returns one of the limiters, which may be nil, with any override for a key.
func (l *llmLimiters) limiterFor(lim *weir.Limiter, key string) *weir.Limiter {
	if lim != nil && l.Override != nil {
		if limit := l.Override(lim.Name(), key); !limit.IsZero() {
			return lim.With(limit)
		}
	}
	return lim
}

func (l *llmLimiters) open(lim *weir.Limiter) error {
	err := l.Validate()
	named := func(name string, limit weir.Limit) (opened *weir.Limiter) {
		if err == nil && !limit.IsZero() {
			opened, err = weir.New(outbound.NameAfter(lim, name), limit, weir.WithStoreOf(lim), weir.OnStoreError(lim.FailureMode()))
		}
		return opened
	}
	l.tokens, l.budget = named("/tokens", l.Tokens), named("/budget", l.Budget)
	l.input, l.output = named("/input-tokens", l.InputTokens), named("/output-tokens", l.OutputTokens)
	return err
}

func (l *llmLimiters) areSet() bool { return cmp.Or(l.tokens, l.input, l.output, l.budget) != nil }

// readCall returns the call to a model that r makes, if it is one, and a copy of r that can be changed and sent again.
// The error is why it is none. Without limits of its own, the transport reads only what is plainly such a call.
func (l *llmLimiters) readCall(r *http.Request) (*llmapi.Call, *http.Request, error) {
	isPlain := r.ContentLength > 0 && strings.Contains(r.Header.Get("Content-Type"), "json")
	if !l.areSet() && !isPlain {
		return nil, r, nil
	}
	if err := llmapi.Check(r); err != nil || llmapi.APIOf(r) == llmapi.Free {
		return nil, r, err
	}
	sent := cmp.Or(r.Body, io.ReadCloser(http.NoBody))
	data, rest, err := httpdoor.ReadBody(sent, r.ContentLength, llmapi.DefaultMaxBody)
	r = r.Clone(r.Context())
	r.Body = &httpdoor.BufferedBody{Reader: io.MultiReader(bytes.NewReader(data), rest), Closer: sent}
	if err != nil {
		return nil, r, err
	}
	_ = sent.Close()
	r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
	r.Body, _ = r.GetBody()
	call, err := llmapi.Read(r, data)
	if err != nil || call.Model == "" && !l.areSet() { // other APIs have such paths too
		return nil, r, err
	}
	return call, r, nil
}

// An llmCharge is what one call holds of a transport's own limits.
type llmCharge struct {
	*llmLimiters
	call           *llmapi.Call
	paced          *outbound.Call
	budgetKey      string
	provider       string
	counted, money *weir.Hold
}

// roundTripLLM is RoundTrip for a call to a model.
func (t *Transport) roundTripLLM(r *http.Request, call *llmapi.Call) (*http.Response, error) {
	paced := t.call(r)
	paced.Model, paced.Estimate = cmp.Or(call.Model, "model"), &call.Estimate
	c := &llmCharge{llmLimiters: &t.llm, call: call, paced: &paced}
	if t.key != nil {
		c.budgetKey = t.key(r)
	}
	if refusal, err := c.take(r); refusal != nil || err != nil {
		c.settle(&llmapi.Report{Free: true})
		return refusal, err
	}
	if c.areSet() {
		call.Prepare(r)
	}
	resp, wasSent, err := t.roundTrip(r, &paced)
	if err != nil {
		c.settle(&llmapi.Report{Usage: call.Estimate, Free: !wasSent || llmapi.NeverConnected(err)})
		return nil, err
	}
	answer, _ := call.NewAnswer(resp.StatusCode, resp.Header) // one that cannot be read is guessed, and logged as such
	if resp.Header["Content-Length"] == nil {
		resp.ContentLength = -1
	}
	resp.Body = &meteredBody{ReadCloser: cmp.Or(resp.Body, io.ReadCloser(http.NoBody)), answer: answer, settle: c.settle}
	return resp, nil
}

// take charges the estimate. It returns an answer of its own for a call that the budget cannot take.
func (c *llmCharge) take(r *http.Request) (refusal *http.Response, err error) {
	ctx := r.Context()
	if c.budget != nil {
		c.provider = c.Prices.ProviderAt(r.URL.Scheme + "://" + r.URL.Host + r.URL.Path)
		if c.Provider != "" {
			c.provider = c.Prices.Provider(c.Provider)
		}
		cost, priced := c.cost(c.call.Model, &c.call.Estimate)
		if !priced {
			message := fmt.Sprintf("the model %.100q has no price, so it cannot be charged to the budget", c.call.Model)
			return ownAnswer(r, http.StatusBadRequest, message, 0), nil
		}
		budget := c.limiterFor(c.budget, c.budgetKey)
		limit := budget.Limit()
		cost = fitted(cost, limit)
		brief, cancel := context.WithTimeout(ctx, llmapi.LongestRetry)
		defer cancel()
		c.money, err = weir.AcquireAll(brief, budget.Check(c.budgetKey, cost))
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
			d, _ := budget.Peek(ctx, c.budgetKey)
			message := fmt.Sprintf("the budget of %v has %s left, and the call may cost %s", limit, limit.Amount(d.Remaining), limit.Amount(cost))
			if c.refusals.Allow(time.Minute) {
				slog.Warn("weirhttp: a call to a model was not sent", "reason", message)
			}
			return ownAnswer(r, http.StatusTooManyRequests, message, max(d.ResetAfter, time.Second)), nil
		}
	}
	if checks := c.checks(&c.call.Estimate, true); err == nil && checks != nil {
		c.counted, err = weir.AcquireAll(ctx, checks...)
		if errors.Is(err, weir.ErrDeadline) {
			err = outbound.LateError{Err: err, Wait: waitFor(ctx, checks)}
		}
	}
	return nil, err
}

// waitFor returns how long it is until all the checks fit, or 0 if that is not known.
func waitFor(ctx context.Context, checks []weir.Check) time.Duration {
	var batch weir.Batch
	for _, check := range checks {
		batch.Add(check)
	}
	if batch.Peek(ctx) != nil || batch.Allowed() {
		return 0
	}
	return batch.Result(batch.Tightest()).RetryAfter
}

// fitted cuts an estimate to what a limit admits at once.
func fitted(estimate int64, limit weir.Limit) int64 {
	return min(estimate, cmp.Or(limit.Capacity(), estimate))
}

func (c *llmCharge) cost(model string, u *llm.Usage) (micros int64, priced bool) {
	if model == "" {
		return 0, false
	}
	micros, priced = c.Prices.Find(c.provider, model).Cost(u, time.Now())
	return min(micros, weir.MaxCost), priced
}

// checks returns what a usage takes from each limit on tokens.
func (c *llmCharge) checks(u *llm.Usage, isEstimate bool) (checks []weir.Check) {
	add := func(lim *weir.Limiter, tokens int64) {
		if lim == nil {
			return
		}
		lim = c.limiterFor(lim, c.paced.Key())
		if isEstimate {
			tokens = fitted(tokens, lim.Limit())
		}
		checks = append(checks, lim.Check(c.paced.Key(), min(tokens, weir.MaxCost)))
	}
	add(c.tokens, u.InputTokens()+u.OutputTokens())
	add(c.input, u.InputTokens())
	add(c.output, u.OutputTokens())
	return checks
}

// settle corrects the charges. If the store fails, they follow the limiter's failure mode.
func (c *llmCharge) settle(r *llmapi.Report) {
	ctx := context.Background()
	if r.Free {
		c.paced.Used(nil)
		_, _ = c.counted.Cancel(ctx), c.money.Cancel(ctx)
		return
	}
	if r.Guessed && c.areSet() && c.warnings.Allow(time.Minute) {
		slog.Warn("weirhttp: the answer of a model has no usage, or was not read to its end, so its size is charged", "model", c.call.Model)
	}
	c.paced.Used(&r.Usage)
	_ = c.counted.SettleEach(ctx, c.checks(&r.Usage, false)...)
	if c.money != nil {
		cost, priced := c.cost(r.Model, &r.Usage)
		if !priced {
			cost, _ = c.cost(c.call.Model, &r.Usage)
		}
		_ = c.money.Settle(ctx, cost)
	}
}

// ownAnswer returns an error as the API that r calls would send it, so that its SDK shows the message and does not try again.
func ownAnswer(r *http.Request, status int, message string, retryAfter time.Duration) *http.Response {
	closeRequest(r)
	body, h := llmapi.ErrorBody(r, status, message), http.Header{"Content-Type": {"application/json"}}
	llmapi.AdviseSDK(h, retryAfter)
	if retryAfter > 0 {
		h.Set("Retry-After", strconv.FormatInt(roundup.RetrySeconds(retryAfter), 10))
	}
	return &http.Response{
		StatusCode: status, Status: fmt.Sprint(status, " ", http.StatusText(status)), Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: h, Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)), Request: r,
	}
}
