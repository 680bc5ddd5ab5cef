package exchange

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/header"
	"github.com/weir/weir/internal/policyaccess"
	"github.com/weir/weir/internal/rulekey"
	"github.com/weir/weir/internal/throttle"
	"github.com/weir/weir/policy"
)

// Config describes a door.
type Config struct {
	Name string // for the log, such as "forward auth"
	Abilities
	Inputs Inputs
	Logger *slog.Logger // nil for slog.Default
	// OmittedHeaders are the families of rate limit headers that do not go out.
	OmittedHeaders header.Families

	// OnPolicy, if set, is called once for each new policy, for warnings of the door's own.
	OnPolicy func(*Door, *policy.Policy)
	// Exempt, if set, reports whether a rule never applies at this door, and so needs no warning.
	Exempt func(*policy.Rule) bool
	// Advice, if set, tells an operator what to do about a rule that the door cannot serve.
	Advice string
}

// Inputs says where a door gets the attributes that no request has by itself, such as user.
type Inputs int

const (
	// InputsUnchecked logs nothing about them.
	InputsUnchecked Inputs = iota
	// InputsSupplied takes them from the application, and logs those that seem misnamed or forgotten.
	InputsSupplied
	// InputsMissing has no source for them, and logs each that the policy needs.
	InputsMissing
)

// A Door is one way in for requests, with the policy in force there. It is safe for concurrent use.
type Door struct {
	Config
	provider policy.Provider
	latest   atomic.Pointer[Decider]

	failures, missingCosts throttle.Throttle
}

// NewDoor returns a door to provider's policies.
func NewDoor(provider policy.Provider, config Config) *Door {
	return &Door{Config: config, provider: provider}
}

// A Decider is one policy at one door. It is safe for concurrent use.
type Decider struct {
	Policy *policy.Policy
	LLM    *policy.LLM // the policy's, or nil

	door      *Door
	internals policyaccess.Internals
	rules     []policy.Rule
	inputs    *inputWatch // nil unless InputsSupplied
}

// Current returns the decider for the policy in force. Call it once a request.
// The first call for a policy logs what the door cannot do for it.
func (d *Door) Current() *Decider {
	pol, last := d.provider.Current(), d.latest.Load()
	if last != nil && last.Policy == pol {
		return last
	}
	next := &Decider{Policy: pol, LLM: pol.Config().LLM, door: d, internals: policyaccess.Of(pol), rules: pol.Rules()}
	if d.Inputs == InputsSupplied {
		next.inputs = newInputWatch(pol, d.logger())
	}
	if !d.latest.CompareAndSwap(last, next) {
		return next
	}
	next.warnOfUnservable()
	if d.Inputs == InputsMissing {
		for _, in := range next.internals.Inputs() {
			d.Warn("nothing supplies an attribute that the policy needs; the proxy and forward auth have no source "+
				"for it, and in Go it takes WithAttributes", "attribute", in.Name, "effect", in.Effect)
		}
	}
	if d.OnPolicy != nil {
		d.OnPolicy(d, pol)
	}
	return next
}

func (d *Door) logger() *slog.Logger { return cmp.Or(d.Logger, slog.Default()) }

// Warn logs a warning under the door's name. It is not throttled.
func (d *Door) Warn(message string, args ...any) { d.logger().Warn(d.Name+": "+message, args...) }

// LogFailure logs an error under the door's name, at most once a second.
func (d *Door) LogFailure(ctx context.Context, message string, err error) {
	if d.failures.Allow(time.Second) {
		d.logger().ErrorContext(ctx, d.Name+": "+message, "error", err)
	}
}

// PolicyFor returns config with one rule, which charges each request to lim: under the client's address, unless
// rule has a key. It is named after the limiter.
// It panics, in the name of the package pkg, if config or rule is invalid.
func PolicyFor(pkg string, lim *weir.Limiter, config policy.Config, rule policy.Rule) *policy.Policy {
	rule.Name, rule.Limiter = rulekey.NameOf(lim), lim
	if rule.Key == nil {
		rule.Key = []string{"ip"}
	}
	config.Rules = []policy.Rule{rule}
	pol, err := policy.New(config)
	if err != nil {
		panic(fmt.Errorf("%s: %w", pkg, err))
	}
	return pol
}
