package weirhttp

import (
	"log/slog"
	"net/http"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/exchange"
	"github.com/weir/weir/internal/header"
	"github.com/weir/weir/internal/httpdoor"
	"github.com/weir/weir/policy"
)

// An Option configures [Enforce], [Limit], [PerIP] or [Checks].
type Option func(*settings)

// A LimitOption configures [Limit], [PerIP] or [Checks]. Every [Option] is one; the others
// say what a policy says for itself.
type LimitOption interface{ apply(*settings) }

type settings struct {
	reading httpdoor.Config // not embedded, or Option would expose its fields

	config policy.Config // for Limit, as is rule
	rule   policy.Rule
	checks func(*http.Request) ([]weir.Check, error)

	skip        func(*http.Request) bool
	respond     func(http.ResponseWriter, *http.Request, Refusal)
	onRefused   func(http.ResponseWriter, *http.Request, Verdict)
	omitted     header.Families
	logger      *slog.Logger
	upstream    string
	hangUpGrace time.Duration
}

func settingsOf[O LimitOption](opts []O) settings {
	var s settings
	for _, opt := range opts {
		opt.apply(&s)
	}
	return s
}

func (s *settings) inputs() exchange.Inputs {
	if s.reading.Attributes == nil {
		return exchange.InputsMissing
	}
	return exchange.InputsSupplied
}

type limitOption func(*settings)

func (o limitOption) apply(s *settings) { o(s) }
func (o Option) apply(s *settings)      { o(s) }

// WithResponder has respond write every answer that would be Weir's own: 429 and 403, but also 400 for a request
// that cannot be judged and 503 for a failure. Retry-After and the rate limit headers are set for it, and the
// status is [Refusal.Status] unless it writes another. It takes the place of [OnRefused].
func WithResponder(respond func(http.ResponseWriter, *http.Request, Refusal)) Option {
	return func(s *settings) { s.respond = respond }
}

// WithSkip lets the requests for which skip returns true pass, with no charge and no rate limit headers.
func WithSkip(skip func(*http.Request) bool) Option { return func(s *settings) { s.skip = skip } }

// Headers is a set of families of rate limit headers.
type Headers uint8

// The families. Retry-After belongs to neither, and is always sent.
const (
	NoHeaders   Headers = 0
	XHeaders            = Headers(header.XFamily)    // X-RateLimit-Limit, -Remaining and -Reset
	IETFHeaders         = Headers(header.IETFFamily) // RateLimit and RateLimit-Policy
)

// WithHeaders sends only these families of headers. By default both go out.
func WithHeaders(families Headers) Option {
	return func(s *settings) { s.omitted = header.Families((XHeaders | IETFHeaders) &^ families) }
}

// OnRefused has answer write the response to a refused request in place of the
// problem body. Retry-After and the rate limit headers are added for it, and the
// status is 429 (403 if blocked) unless it writes another.
func OnRefused(answer func(http.ResponseWriter, *http.Request, Verdict)) Option {
	return func(s *settings) { s.onRefused = answer }
}

// WithLogger sends warnings, and store failures at most once a second, to l in place of [slog.Default].
func WithLogger(l *slog.Logger) Option {
	return func(s *settings) { s.logger = l }
}

// WithAttributes adds the application's own attributes, such as user or plan, to
// those of the request. A value that is not empty wins over any other of its name.
// attributes is called at most once a request, and may call [ClientIP].
//
// A name that the policy needs and that seems misspelled or forgotten is logged once.
// An empty value, as for the user of an anonymous caller, counts as supplied.
func WithAttributes(attributes func(*http.Request) map[string]string) Option {
	return func(s *settings) { s.reading.Attributes = attributes }
}

// WithMaxBodySize sets the largest body in which a rule looks for a body.* field or a call to a model. Unless bytes
// is positive, that is 4 MiB, or 32 MiB under a policy with [policy.LLM]. A larger one gets 413.
func WithMaxBodySize(bytes int64) Option {
	return func(s *settings) { s.reading.MaxBodySize = max(bytes, 0) }
}

// WithUpstream says where the handler sends a request that matches none of the policy's upstreams.
// Under a policy with [policy.LLM], that URL tells whose prices apply.
func WithUpstream(url string) Option { return func(s *settings) { s.upstream = url } }

// WithHangUpGrace sets how long a handler may go on after its client has left, while
// a rule still needs a response.* attribute: 5 minutes unless d is positive.
func WithHangUpGrace(d time.Duration) Option {
	return func(s *settings) { s.hangUpGrace = max(d, 0) }
}

// WithKey counts a request under what key returns. If that is empty, the request
// is counted under its address, apart from every real key, or skipped if it is a
// CORS preflight. key may call [ClientIP].
func WithKey(key func(*http.Request) string) LimitOption {
	return limitOption(func(s *settings) { s.reading.Key, s.rule.Key = key, []string{httpdoor.AttributeKey} })
}

// WithCost charges a request what cost returns. A negative cost gets 400.
func WithCost(cost func(*http.Request) int64) LimitOption {
	return limitOption(func(s *settings) {
		s.reading.Cost, s.rule.Cost = cost, []policy.Cost{{Attribute: httpdoor.AttributeCost}}
	})
}

// WithMaxDelay has a bucket hold a request up to d rather than refuse it.
func WithMaxDelay(d time.Duration) LimitOption {
	return limitOption(func(s *settings) { s.rule.MaxDelay = d })
}

// WithTrustedProxies takes the word of these peers on the client's address. Each
// is an address, a CIDR range, "loopback" or "private". By default there are none.
func WithTrustedProxies(ranges ...string) LimitOption {
	return limitOption(func(s *settings) { s.config.TrustedProxies = append(s.config.TrustedProxies, ranges...) })
}

// WithClientIPHeader names the header in which trusted proxies put the client's
// address, such as Forwarded or CF-Connecting-IP. By default it is X-Forwarded-For.
func WithClientIPHeader(name string) LimitOption {
	return limitOption(func(s *settings) { s.config.ClientIPHeader = name })
}
