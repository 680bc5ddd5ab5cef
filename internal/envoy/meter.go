package envoy

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/server/rls"
)

// A meter is one limit of a rule or of an override, bound to the store.
type meter struct {
	limiter *weir.Limiter
	limit   int64 // the most in use at once; the limiter's capacity may be higher
	shown   *rlsv3.RateLimitResponse_RateLimit

	// For a rate_limit or an override only.
	period    time.Duration
	keyPrefix string // tells periods apart that share a limiter's name
}

func (m *meter) capacity() int64 { return m.limiter.Limit().Capacity() }

func unitNamed(name string) rls.Unit {
	return rls.Unit(rlsv3.RateLimitResponse_RateLimit_Unit_value[strings.ToUpper(name)])
}

// newLimiter returns a limiter with r's settings, whose name is the given one or, if that is too long, its hash.
func (s *Service) newLimiter(name string, limit weir.Limit, r *rule) (*weir.Limiter, error) {
	if name = "envoy:" + name; len(name) > weir.MaxNameLength {
		name = fmt.Sprintf("envoy#%x", sha256.Sum256([]byte(name)))
	}
	mode, timeout := r.onStoreError, s.opts.FailoverTimeout
	switch {
	case mode == "" && s.inMemory:
		mode = weir.FailLocal // when it is full, new keys share a budget
	case mode == "":
		mode, timeout = weir.FailDeny, s.opts.Timeout
	case mode == weir.FailDeny && r.shadow:
		mode = weir.FailAllow
	}
	opts := []weir.Option{weir.WithStore(s.opts.Store), weir.OnStoreError(mode), weir.WithTimeout(timeout), weir.WithLocalStore(s.opts.LocalStore)}
	if r.lease {
		opts = append(opts, weir.WithLease())
	}
	return weir.New(name, limit, opts...)
}

// windowMeter returns a meter of capacity units in each period. Those of a domain and period share their counts.
func (s *Service) windowMeter(domain string, period time.Duration, capacity int64, r *rule) (m meter, err error) {
	limit, err := weir.FixedWindow(max(capacity, 1), period)
	if err != nil {
		return m, err
	}
	m = meter{limit: capacity, period: period, keyPrefix: period.String() + "_"}
	name := "multiple"
	for number, unit := range rlsv3.RateLimitResponse_RateLimit_Unit_name {
		if rls.Period(rls.Unit(number)) == period {
			name, m.keyPrefix = strings.ToLower(unit), ""
		}
	}
	m.limiter, err = s.newLimiter(url.PathEscape(domain)+"/"+name, limit, r)
	return m, err
}

func (s *Service) metersOf(r *rule) ([]meter, error) {
	switch {
	case r.unlimited:
		return nil, nil
	case r.limits == nil:
		m, err := s.windowMeter(r.domain, rls.Period(r.unit), int64(r.count), r)
		m.shown = &rlsv3.RateLimitResponse_RateLimit{Name: r.name, RequestsPerUnit: r.count, Unit: r.unit}
		return []meter{m}, err
	}
	// A name leaves out the count and the place in the list, so that changing those keeps what is used.
	meters, alike := make([]meter, len(r.limits)), map[string]int{}
	for i, l := range r.limits {
		name := fmt.Sprintf("%s/%v/%v/", r.id, l.Algorithm(), l.Period())
		alike[name]++
		limiter, err := s.newLimiter(name+strconv.Itoa(alike[name]), l, r)
		if err != nil {
			return nil, err
		}
		meters[i] = meter{limiter: limiter, limit: l.Capacity(), shown: rls.CurrentLimit(r.name, l)}
	}
	return meters, nil
}

// A store keeps every limit that it has seen, so those that requests bring are bounded. Past
// maxExactOverrides, an override is enforced as a reserve in the widest limit of its period.
const (
	maxExactOverrides = 4096
	maxOverrides      = 2 * maxExactOverrides
)

type overrides struct {
	mu     sync.RWMutex
	meters map[overrideKey]meter
}

type overrideKey struct {
	domain   string
	period   time.Duration
	capacity int64
}

// overrideRule has the settings of every override.
var overrideRule = &rule{}

func (s *Service) overrideMeter(domain string, o *commonv3.RateLimitDescriptor_RateLimitOverride) (*meter, error) {
	const maxPeriod = 400 * 24 * time.Hour
	unit, times := rls.Period(rls.Unit(o.GetUnit())), time.Duration(1)
	if o.GetUnitMultiplier() != nil {
		times = time.Duration(o.GetUnitMultiplier().GetValue())
	}
	switch {
	case unit == 0:
		return nil, errors.New("a descriptor's limit override has no unit, or an unknown one")
	case times == 0 || times > maxPeriod/unit:
		return nil, fmt.Errorf("a descriptor's limit override has the unit_multiplier %d; it must be at least 1, for a period of at most 400 days", times)
	}
	key := overrideKey{domain, unit * times, int64(o.GetRequestsPerUnit())} //nolint:durationcheck // times is a plain number
	m, err := s.cachedMeter(key, maxExactOverrides)
	if errors.Is(err, errTooManyOverrides) {
		m, err = s.wideMeter(domain, key.period)
	}
	m.limit = key.capacity
	m.shown = &rlsv3.RateLimitResponse_RateLimit{RequestsPerUnit: o.GetRequestsPerUnit(), Unit: rls.Unit(o.GetUnit()), UnitMultiplier: o.GetUnitMultiplier()}
	return &m, err
}

// wideMeter returns a meter on the counts of the domain and period that any limit fits into.
func (s *Service) wideMeter(domain string, period time.Duration) (meter, error) {
	return s.cachedMeter(overrideKey{domain, period, weir.MaxCost}, maxOverrides)
}

var errTooManyOverrides = errors.New("limit overrides have named thousands of different periods; use fewer values of unit_multiplier")

func (s *Service) cachedMeter(key overrideKey, bound int) (m meter, err error) {
	o := &s.overrides
	o.mu.RLock()
	m, ok := o.meters[key]
	full := len(o.meters) >= bound
	o.mu.RUnlock()
	switch {
	case ok:
		return m, nil
	case full:
		return m, errTooManyOverrides
	}
	if m, err = s.windowMeter(key.domain, key.period, key.capacity, overrideRule); err == nil {
		o.mu.Lock()
		o.meters[key] = m
		o.mu.Unlock()
	}
	return m, err
}

// untilReset returns the time to the end of the window or, for a limit in Weir's grammar, until the
// request would fit if it does not, and else until the budget is whole. Envoy makes Retry-After of it.
func (m *meter) untilReset(r *weir.Result, over bool) time.Duration {
	switch {
	case m.period == 0 && over:
		return cmp.Or(r.RetryAfter, r.ResetAfter, m.limiter.Limit().Period())
	case m.period == 0 || r.ResetAfter > 0:
		return r.ResetAfter
	}
	return m.period - time.Duration(time.Now().UnixNano())%m.period // a store does not say when nothing is used
}
