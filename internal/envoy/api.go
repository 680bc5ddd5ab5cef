package envoy

import (
	"context"
	"errors"
	"iter"
	"net/http"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	rlsconf "github.com/envoyproxy/go-control-plane/ratelimit/config/ratelimit/v3"
)

// MaxFileSize is the most bytes in one configuration file.
const MaxFileSize = 16 << 20

// A File is a configuration file. Errors quote its Name.
type File struct {
	Name string
	Data []byte
}

// A Config is a checked set of domains.
type Config struct{}

// ParseFiles reads a set of files, all or none. With merge (MERGE_DOMAIN_CONFIG) several may have one domain.
func ParseFiles(files []File, merge bool) (*Config, error) { return nil, errors.ErrUnsupported }

// FromResources is ParseFiles for the resources of an xDS response.
func FromResources(resources []*rlsconf.RateLimitConfig, merge bool) (*Config, error) {
	return nil, errors.ErrUnsupported
}

// Domains returns the names of the domains, sorted.
func (c *Config) Domains() []string { return nil }

// A Service is Envoy's rate limit service. It is safe for concurrent use.
type Service struct{}

// NewService returns a service that fails every call until it has a configuration.
func NewService(Options) *Service { return &Service{} }

// SetConfig puts c in force at once, keeping counts. On an error the old configuration stays.
func (s *Service) SetConfig(c *Config) error { return errors.ErrUnsupported }

// Config returns the configuration in force, or nil.
func (s *Service) Config() *Config { return nil }

// ShouldRateLimit implements rlsv3.RateLimitServiceServer.
func (s *Service) ShouldRateLimit(context.Context, *rlsv3.RateLimitRequest) (*rlsv3.RateLimitResponse, error) {
	return nil, errors.ErrUnsupported
}

// ServeHTTP is /json.
func (s *Service) ServeHTTP(http.ResponseWriter, *http.Request) {}

// Dump returns the text of /rlconfig.
func (s *Service) Dump() string { return "" }

// Counters yields each counter's total so far under its whole statsd name, such as
// ratelimit.service.rate_limit.shop.user.total_hits. Totals never fall. It covers the rules,
// domain_not_found, global_shadow_mode and call.should_rate_limit.{redis,service}_error;
// config_load_{success,error} are for whoever loads to count.
func (s *Service) Counters() iter.Seq2[string, uint64] { return func(func(string, uint64) bool) {} }
