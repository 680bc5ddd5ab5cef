package clients

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/maypok86/otter/v2"
	"golang.org/x/sync/singleflight"

	"github.com/weir/weir"
	"github.com/weir/weir/policy/policyfile/internal/fetch"
	"github.com/weir/weir/policy/policyfile/internal/record"
)

const (
	maxKey     = 4 << 10
	maxAnswer  = 64 << 10
	knownBytes = 128 << 20
	maxMisses  = 100_000
	maxMissTTL = 10 * time.Second // so that a key tried just before it was issued soon works
	retryAfter = time.Second
	// patience is how long a request waits for a fresh answer when it has a stale one.
	patience = 100 * time.Millisecond
	// addressShares is how many addresses it takes to use up UnknownKeys.
	addressShares = 10
)

// ServiceConfig says where a [Service] asks, and how often.
type ServiceConfig struct {
	URL     string
	Token   string // sent as a bearer token, if set
	TTL     time.Duration
	Timeout time.Duration
	// UnknownKeys limits the look-ups that find no client. One address may use a tenth of it.
	UnknownKeys weir.Limit
}

// A Service asks a URL who holds a key, and remembers the answers. It runs nothing between look-ups.
type Service struct {
	ServiceConfig
	failures *fetch.Warner
	// Misses have a cache of their own, so that invented keys cannot push clients out.
	known, misses *otter.Cache[digest, answer]
	flights       singleflight.Group
	unknownKeys   *weir.Limiter
}

type answer struct {
	client record.Record
	until  time.Time
}

// NewService returns a service that has asked nothing yet.
func NewService(cfg ServiceConfig, log *slog.Logger) (*Service, error) {
	s := &Service{
		ServiceConfig: cfg,
		failures:      fetch.NewWarner("clients", cfg.URL, log),
		misses:        otter.Must(&otter.Options[digest, answer]{MaximumSize: maxMisses}),
		known: otter.Must(&otter.Options[digest, answer]{
			MaximumWeight: knownBytes,
			Weigher:       func(_ digest, a answer) uint32 { return uint32(128 + len(a.client)) },
		}),
	}
	var err error
	s.unknownKeys, err = weir.New("unknown_keys", cfg.UnknownKeys)
	return s, err
}

// Find returns the client that holds key, or the empty record. addr, if not empty, is who presents the key.
func (s *Service) Find(ctx context.Context, key, addr string) record.Record {
	if len(key) > maxKey {
		return ""
	}
	d := digestOf(key)
	stale, fresh := s.cached(d)
	if fresh {
		return stale
	}
	ownKey, ownAddr := strings.Clone(key), strings.Clone(addr) // the look-up may outlive the request
	flight := s.flights.DoChan(string(d[:]), func() (any, error) { return s.refresh(d, ownKey, ownAddr), nil })
	var impatient <-chan time.Time
	if stale != "" {
		impatient = time.After(patience)
	}
	select {
	case result := <-flight:
		return result.Val.(record.Record)
	case <-impatient:
	case <-ctx.Done():
	}
	return stale
}

func (s *Service) cached(d digest) (client record.Record, fresh bool) {
	a, ok := s.known.GetIfPresent(d)
	if !ok {
		a, _ = s.misses.GetIfPresent(d)
	}
	return a.client, time.Now().Before(a.until)
}

func (s *Service) refresh(d digest, key, addr string) record.Record {
	stale, fresh := s.cached(d)
	if fresh {
		return stale
	}
	ctx, cancel := context.WithTimeout(context.Background(), s.Timeout)
	defer cancel()
	var charge weir.Batch
	if stale == "" {
		// Charged first and given back for a real key, so that parallel guesses gain nothing.
		if err := s.chargeUnknown(ctx, &charge, addr); err != nil {
			s.failures.Warn(err)
			return ""
		}
	}
	client, err := s.ask(ctx, key)
	s.failures.Warn(err)
	switch now := time.Now(); {
	case err != nil && stale != "":
		s.known.Set(d, answer{stale, now.Add(min(s.TTL, 5*retryAfter))})
		return stale
	case err != nil:
		s.misses.Set(d, answer{until: now.Add(retryAfter)})
	case client == "":
		s.misses.Set(d, answer{until: now.Add(min(s.TTL, maxMissTTL))})
		s.known.Invalidate(d)
	default:
		s.known.Set(d, answer{client, now.Add(s.TTL)})
		_ = charge.Cancel(ctx) // a memory store does not fail
	}
	return client
}

// chargeUnknown charges a look-up to the process and to addr, or to neither.
func (s *Service) chargeUnknown(ctx context.Context, charge *weir.Batch, addr string) error {
	charge.Add(weir.Check{Limiter: s.unknownKeys, Key: "all", Cost: 1, MaxWait: weir.NoWait})
	if addr != "" {
		// The same limit at ten times the cost is a tenth of it, whatever the algorithm.
		cost := max(1, min(addressShares, s.UnknownKeys.Capacity()))
		charge.Add(weir.Check{Limiter: s.unknownKeys, Key: addr, Cost: cost, MaxWait: weir.NoWait})
	}
	if err := charge.Take(ctx); err != nil || charge.Allowed() {
		return err
	}
	if charge.Result(0).OK {
		return fmt.Errorf("too many unknown keys from %s; its new keys are not looked up for now", addr)
	}
	return errors.New("too many unknown keys; new keys are not looked up for now")
}

func (s *Service) ask(ctx context.Context, key string) (record.Record, error) {
	question, err := json.Marshal(map[string]string{"key": key})
	if err != nil {
		return "", nil //nolint:nilerr // a key that is not text is nobody's
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.URL, bytes.NewReader(question))
	if err != nil {
		return "", err
	}
	req.Header.Set("Content-Type", "application/json")
	if s.Token != "" {
		req.Header.Set("Authorization", "Bearer "+s.Token)
	}
	body, err := fetch.Do(req, maxAnswer)
	if errors.Is(err, fetch.ErrNotFound) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	var fields []byte
	ids := 0
	if err := record.WalkJSON(string(body), func(name, value string) {
		if name, value = fieldName(name), strings.TrimSpace(value); name != "key" && value != "" {
			if fields = record.Append(fields, name, value); name == "id" {
				ids++
			}
		}
	}); err != nil {
		return "", fmt.Errorf("the answer is %w", err)
	}
	if ids != 1 {
		// Else a service that says {"error": "unknown"} with a 200 would make every key a client.
		return "", errors.New("the answer needs one id; for an unknown key, answer 404")
	}
	return record.Record(fields), nil
}
