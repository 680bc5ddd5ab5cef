package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/llmapi"
	"github.com/weir/weir/internal/logtime"
	"github.com/weir/weir/llm"
)

// LLM switches on the attributes llm.model, llm.input_tokens, llm.output_tokens, llm.tokens and llm.cost.
// A rule whose Cost is one of the last four charges an estimate, and settles itself from the answer.
type LLM struct {
	Prices *llm.Prices // needed for llm.cost
	// CancelOnHangUp ends a call when its caller leaves, and charges what had been streamed.
	// Otherwise the call runs to its end, and is charged in full.
	CancelOnHangUp bool
}

// The fields of llm.*. The usage object of an answer can be supplied, but no rule reads it.
const (
	llmModel, llmInput, llmOutput, llmTokens, llmCost = "model", "input_tokens", "output_tokens", "tokens", "cost"
	llmUsage                                          = "usage"
)

// llmRules is what a policy needs to find the attributes llm.*.
type llmRules struct {
	*LLM
	policy                              *Policy
	model, input, output, usage, status *Attribute // under which a source can supply a call
	providers                           sync.Map   // by the URL of a [Request.Upstream]
}

// llmRules returns those of the policy, once an attribute in the given field has needed them.
func (c *compiler) llmRules(field string, a *Attribute) (*llmRules, error) {
	switch {
	case c.cfg.LLM == nil:
		return nil, configErrorf(field, "%s needs the section llm; write llm: {} for tokens, or llm: {prices: prices.json}", a.Name)
	case a.Field == llmCost && c.cfg.LLM.Prices == nil:
		return nil, configErrorf(field, "%s needs prices; write llm: {prices: prices.json}", a.Name)
	case c.policy.llm != nil:
		return c.policy.llm, nil
	}
	l := &llmRules{LLM: c.cfg.LLM, policy: c.policy}
	named := func(field string) *Attribute {
		return c.intern(&Attribute{Name: "llm." + field, Kind: KindLLM, Field: field, llm: l})
	}
	l.model, l.input, l.output, l.usage = named(llmModel), named(llmInput), named(llmOutput), named(llmUsage)
	l.status = c.intern(&Attribute{Name: "response.status", Kind: KindResponse, Part: "status"})
	c.policy.llm = l
	return l, nil
}

// llmCosts has a rule whose cost is an llm.* attribute settle by it, and checks that its limits count the same thing.
func (c *compiler) llmCosts(field string, r *rule) error {
	for i, cost := range r.costs {
		switch a := cost.from.Attribute; {
		case a == nil || !a.comesFrom(KindLLM):
		case a.Kind != KindLLM || a.Field == llmModel:
			return configErrorf(fmt.Sprintf("%s.cost[%d]", field, i), "write llm.tokens, llm.input_tokens, llm.output_tokens or llm.cost")
		case r.llmCost != nil && r.llmCost != a:
			return configErrorf(fmt.Sprintf("%s.cost[%d]", field, i), "the rule already counts %s; give %s a rule of its own", r.llmCost.Name, a.Name)
		default:
			r.llmCost = a
		}
	}
	r.readsLLM = r.llmCost != nil || slices.ContainsFunc(r.key, func(o operand) bool { return o.comesFrom(KindLLM) })
	if r.llmCost == nil {
		return nil
	}
	for _, limit := range append(slices.Collect(maps.Values(r.Plans)), r.Limit) {
		switch {
		case isConcurrent(limit):
			return configErrorf(field+".cost", "a concurrent limit cannot count %s; use a limit over time", r.llmCost.Name)
		case !keepsCount(&limit) || limit.InDollars() == (r.llmCost.Field == llmCost):
		case limit.InDollars():
			return configErrorf(field+".cost", "%v is in dollars, so the cost must be llm.cost", limit)
		default:
			return configErrorf(field+".limit", "llm.cost needs a limit in dollars, such as $500/month, and not %v", limit)
		}
	}
	if r.Settle != "" && CanonicalName(r.Settle) != r.llmCost.Name {
		return configErrorf(field+".settle", "a cost of %s settles itself; leave settle out", r.llmCost.Name)
	}
	r.Settle = r.llmCost.Name
	return nil
}

// An llmCall is what a decision knows of a call to a model or, when it is settled, of its answer.
type llmCall struct {
	isRead bool
	err    error

	model   string // as it is named
	usage   llm.Usage
	counted bool // usage is set
	free    bool
	guessed bool
	// lacksInput says that a settlement has only its output, which is enough for a rule on output alone.
	lacksInput bool

	providerKnown bool
	provider      string
	asked         string // for an answer, the model of its request
}

// readCall returns the request's call. It leaves an error in there for those that need the call to report.
func (l *llmRules) readCall(q *request) *llmCall {
	c := &q.llm
	if c.isRead {
		return c
	}
	c.isRead = true
	supplied := func(a *Attribute) string {
		values, err := q.src.AppendValues(nil, a)
		c.err = cmp.Or(c.err, err)
		return strings.TrimSpace(cmp.Or(values...))
	}
	c.model = supplied(l.model)
	switch src := q.src.(type) {
	case llmapi.Caller:
		call, err := src.LLMCall()
		if c.err = err; err == nil {
			c.model, c.usage, c.counted, c.free = cmp.Or(c.model, call.Model), call.Estimate, true, call.API == llmapi.Free
		}
	case llmapi.Reporter:
		var report llmapi.Report
		report, c.counted = src.LLMReport()
		c.model, c.usage, c.free, c.guessed = report.Model, report.Usage, report.Free, report.Guessed
	default:
		usage, input := supplied(l.usage), supplied(l.input)
		c.readSupplied(usage, input, supplied(l.output))
		c.lacksInput = q.settling && c.counted && usage == "" && input == ""
		if status, _ := strconv.Atoi(supplied(l.status)); q.settling && !c.counted && status >= 300 {
			c.counted, c.free = true, true
		}
	}
	if len(c.model) > llmapi.MaxModelLength {
		c.err = badRequestf("llm.model is over %d bytes", llmapi.MaxModelLength)
	}
	return c
}

func (c *llmCall) readSupplied(usage, input, output string) {
	if usage != "" {
		c.usage, c.counted = llmapi.ParseUsage([]byte(usage))
		if !c.counted {
			c.err = badRequestf("llm.usage is not the usage object of an answer, or counts no token")
		}
		return
	}
	tokens := func(text string) int64 {
		if text != "" && !isDigits(text) {
			c.err = badRequestf("llm.input_tokens and llm.output_tokens must be whole numbers and not negative")
		}
		n, _ := strconv.ParseInt(text, 10, 64)
		return min(max(n, 0), weir.MaxCost)
	}
	c.usage, c.counted = llm.TextUsage(tokens(input), tokens(output)), input != "" || output != ""
}

// providerOf returns the id of the provider that the request goes to, or "" if only the model's name can tell.
func (l *llmRules) providerOf(q *request) string {
	c := &q.llm
	if !c.providerKnown && l.Prices != nil {
		c.providerKnown = true // first, since an upstream may match on llm.model
		c.provider = l.providerAt(l.policy.upstreamFor(q, nil), q.upstream)
	}
	return c.provider
}

// providerAt returns the provider of an upstream or, if that is nil, of the one at url.
func (l *llmRules) providerAt(u *upstream, url string) string {
	if u != nil {
		return u.provider
	}
	id, known := l.providers.Load(url)
	if !known {
		id, _ = l.providers.LoadOrStore(url, l.Prices.ProviderAt(url))
	}
	return id.(string)
}

// derive returns the value of a, unless the source has supplied one, or "".
func (l *llmRules) derive(q *request, a *Attribute) string {
	c := l.readCall(q)
	if a.Field == llmModel && errors.Is(c.err, llmapi.ErrOnlyReads) {
		return ""
	}
	q.fail(c.err)
	var n int64
	switch {
	case c.err != nil:
		return ""
	case a.Field == llmModel:
		if entry := l.Prices.Find(l.providerOf(q), c.model); entry != nil && c.model != "" {
			return strings.ToLower(entry.ID())
		}
		return strings.ToLower(c.model)
	case c.lacksInput && a.Field != llmOutput:
		q.fail(badRequestf("%s needs llm.input_tokens as well as llm.output_tokens, or else llm.usage", a.Name))
	case a.Field == llmCost && !c.free && (c.counted || !q.settling):
		n = l.price(q, c)
	case a.Field == llmInput:
		n = c.usage.InputTokens()
	case a.Field == llmOutput:
		n = c.usage.OutputTokens()
	default:
		n = c.usage.InputTokens() + c.usage.OutputTokens()
	}
	switch {
	case c.free:
		return "0"
	case c.counted:
		return strconv.FormatInt(n, 10)
	}
	return ""
}

// price returns the cost of a call by its own model or, for an answer whose model has no price, by its request's.
func (l *llmRules) price(q *request, c *llmCall) int64 {
	for _, model := range []string{c.model, c.asked} {
		if model == "" {
			continue
		}
		if cost, priced := l.Prices.Find(l.providerOf(q), model).Cost(&c.usage, logtime.Now(q.ctx)); priced {
			return cost
		}
	}
	if model := cmp.Or(c.model, c.asked); model != "" {
		q.fail(badRequestf("the model %.100q has no price, so it cannot be charged to a budget", model))
	} else {
		q.fail(badRequestf("the call names no model (llm.model), so it cannot be charged to a budget"))
	}
	return 0
}

// passesOver reports whether a rule that reads llm.* is to leave the request alone, since it can use no model.
func (l *llmRules) passesOver(q *request) bool {
	if q.unidentified {
		return true
	}
	c := l.readCall(q)
	_, isLog := q.src.(interface{ OmitsBodies() })
	return c.free || isLog && !c.counted
}
