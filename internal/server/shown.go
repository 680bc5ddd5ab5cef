package server

import (
	"strings"
	"sync"

	"github.com/weir/weir/internal/policyaccess"
	"github.com/weir/weir/internal/rulekey"
	"github.com/weir/weir/policy"
)

const shownGeneration = 1024

// ShownKeys remembers the last 1,024 or more keys that operators saw masked, so that
// they can name one by its id. The zero value is ready, and safe for concurrent use.
type ShownKeys struct {
	// Bans, if set, also knows the keys that this node has banned, which a listing shows masked.
	Bans *policy.BanRecorder

	mu           sync.Mutex
	newer, older map[shownID]shownKey
}

// A shownID includes the rule, since another rule might not mask the same key.
type shownID struct{ rule, id string }

type shownKey struct{ key, masked string }

// Show returns a key of the named rule as masked text, and the id by which KeyOf finds it.
func (s *ShownKeys) Show(p *policy.Policy, rule, key string) (masked, id string) {
	masked, id = policyaccess.Of(p).MaskKey(rule, key), rulekey.ID(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.newer == nil || len(s.newer) >= shownGeneration {
		s.newer, s.older = map[shownID]shownKey{}, s.newer
	}
	s.newer[shownID{rule, id}] = shownKey{strings.Clone(key), strings.Clone(masked)}
	return masked, id
}

// KeyOf returns a key that was shown under the named rule. It withholds
// one if a reload has changed how it is masked.
func (s *ShownKeys) KeyOf(p *policy.Policy, rule, id string) (key string, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	k, ok := s.newer[shownID{rule, id}]
	if !ok {
		k, ok = s.older[shownID{rule, id}]
	}
	if !ok && s.Bans != nil {
		return s.Bans.KeyOf(p, rule, id)
	}
	if !ok || k.masked != policyaccess.Of(p).MaskKey(rule, k.key) {
		return "", false
	}
	return k.key, true
}
