// Package policy judges requests against a set of rules. A front door supplies
// a request's attributes as a [Source]; the rules match, key and cost on them;
// the store charges all of the matching rules or none; and the answer is a [Verdict].
//
//	v, err := pol.Decide(ctx, policy.Map{"ip": "203.0.113.9", "path": "/login"}, policy.Request{})
//	if err != nil {
//		return err // the caller's fault if errors.Is(err, policy.ErrBadRequest)
//	}
//	defer v.Release() // frees concurrency slots
//	if !v.Allowed {
//		return refuse(v)
//	}
//	if err := v.Wait(ctx); err != nil {
//		return err
//	}
//
// Package policyfile reads a policy from YAML.
package policy

import (
	"slices"
	"sync/atomic"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/ipaddr"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/internal/throttle"
	"github.com/weir/weir/shed"
	"github.com/weir/weir/store"
)

// A Policy is a compiled [Config]. It never changes and is safe for concurrent
// use. Counts live in the store under the rules' names, so a new Policy on the
// same store carries on where the old one stopped.
type Policy struct {
	rules          []*rule
	byName         map[string]*rule
	byLimiter      map[string]*rule
	attributes     []*Attribute
	blockable      map[string]*Attribute // by name
	slotCount      int                   // the attributes, and those that only a block reads
	normalizers    map[*Attribute]Normalizer
	index, shadows *index        // of the rules that can change an answer, and of the others
	ip, preflight  *Attribute    // set if a rule may fall back on them; ip also with a shedder
	plan, priority *Attribute    // set if a rule has plans, or a reserve; priority also with a shedder
	degraded       *Attribute    // set if an upstream matches on it
	tickets        *weir.Limiter // on whose store tickets are settled
	trusted        ipaddr.Set
	clientIPHeader string
	proxyWarnings  [NumIdentityFailures]throttle.Throttle
	costWarnings   throttle.Throttle // of tickets settled with no true cost
	upstreams      []upstream
	identifiers    []*resolver // of clients and tokens; set if an upstream has SetHeaders
	guarded        bool        // an upstream is only for callers that those identify
	llm            *llmRules   // set if an attribute llm.* is used
	config         Config
	observers      []Observer
	overrides      *override.Table
	store          weir.Store
	shedder        *shed.Shedder
	expected       *atomic.Int64 // requests that are being charged before they take a free permit of the shedder
}

// A Provider gives the policy that is in force. A front door calls Current once a request.
type Provider interface{ Current() *Policy }

// Current returns p, so that a Policy is a [Provider] that never changes.
func (p *Policy) Current() *Policy { return p }

// An Option configures [New].
type Option func(*options)

type options struct {
	store      weir.Store
	limiter    []weir.Option
	observers  []Observer
	overrides  store.Records
	validators []func(*Policy) error
}

// WithStore keeps the counts in s. By default a policy has a memory store of its own.
func WithStore(s weir.Store) Option { return func(o *options) { o.store = s } }

// WithLimiterOptions applies opts, such as [weir.WithTimeout], to every rule's limiter. A rule's own fields win.
func WithLimiterOptions(opts ...weir.Option) Option {
	return func(o *options) { o.limiter = append(o.limiter, opts...) }
}

// WithValidator has [New] fail with the error, if any, that validate finds in the compiled policy.
// Under policyfile.Watch, such an error refuses a reload.
func WithValidator(validate func(*Policy) error) Option {
	return func(o *options) { o.validators = append(o.validators, validate) }
}

// New compiles cfg, which must not be changed afterwards. A fault in it is a [*ConfigError].
func New(cfg Config, opts ...Option) (*Policy, error) {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	p, err := compile(cfg, o)
	if err != nil {
		return nil, err
	}
	for _, validate := range o.validators {
		if err := validate(p); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// Rules returns the rules in order, each with its Name, Limit, OnMissing and Action filled in.
func (p *Policy) Rules() []Rule {
	rules := make([]Rule, len(p.rules))
	for i, r := range p.rules {
		rules[i] = r.Rule
	}
	return rules
}

// Config returns the policy as it was given to [New]. It is read-only.
func (p *Policy) Config() Config { return p.config }

// Attributes returns all that the policy may ask a [Source] for. They are read-only.
func (p *Policy) Attributes() []*Attribute { return slices.Clone(p.attributes) }
