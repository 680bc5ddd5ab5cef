package dashboard

import (
	"slices"
	"sync"

	"github.com/weir/weir/policy"
)

const (
	listedCallers = 10
	shownCallers  = 512
)

type refusedCaller struct {
	Rule     string `json:"rule"`
	Key      string `json:"key"` // masked
	ID       string `json:"id"`
	Limit    string `json:"limit"` // at the last refusal
	Refusals int64  `json:"refusals"`
}

func (d *Dashboard) mostRefused(p *policy.Policy, rule string) (list []refusedCaller) {
	for _, t := range d.refused.top(listedCallers, rule) {
		id, secrets := policy.KeyID(t.key), t.last.policy.SecretParts(t.rule)
		if slices.Equal(secrets, p.SecretParts(t.rule)) {
			d.shown.put(handle{t.rule, id}, shownKey{t.key, secrets})
			list = append(list, refusedCaller{t.rule, p.MaskKey(t.rule, t.key), id, t.last.limit.String(), t.refusals})
		}
	}
	return list
}

// KeyOf returns the key of a caller that was listed lately, from its [policy.KeyID].
// It withholds a key if a reload has changed which of its parts would be masked.
func (d *Dashboard) KeyOf(rule, id string) (key string, ok bool) {
	k, ok := d.shown.get(handle{rule, id})
	if !ok || !slices.Equal(k.secrets, d.Policy.Current().SecretParts(rule)) {
		return "", false
	}
	d.shown.put(handle{rule, id}, k)
	return k.key, true
}

// shown keeps the keys of the last shownCallers or more that were listed or acted on,
// so that an operator can finish with one that has left the sketch meanwhile.
type shown struct {
	sync.Mutex
	newer, older map[handle]shownKey
}

type handle struct{ rule, id string }

type shownKey struct {
	key     string
	secrets []bool
}

func (s *shown) put(h handle, k shownKey) {
	s.Lock()
	defer s.Unlock()
	if s.newer == nil || len(s.newer) >= shownCallers {
		s.newer, s.older = map[handle]shownKey{}, s.newer
	}
	s.newer[h] = k
}

func (s *shown) get(h handle) (k shownKey, ok bool) {
	s.Lock()
	defer s.Unlock()
	if k, ok = s.newer[h]; !ok {
		k, ok = s.older[h]
	}
	return k, ok
}
