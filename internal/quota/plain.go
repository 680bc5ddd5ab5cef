package quota

import (
	"net/http"
	"strings"
	"time"
)

// A family is three headers that describe one quota.
type family struct {
	remaining, limit, reset string
	unit                    Unit
	refills                 bool
}

// generalFamilies say the same thing, so only the first that is present counts.
var generalFamilies = [...]family{
	{remaining: "Ratelimit-Remaining", limit: "Ratelimit-Limit", reset: "Ratelimit-Reset"},
	{remaining: "X-Ratelimit-Remaining", limit: "X-Ratelimit-Limit", reset: "X-Ratelimit-Reset"},
	{remaining: "X-Rate-Limit-Remaining", limit: "X-Rate-Limit-Limit", reset: "X-Rate-Limit-Reset"},
}

var vendorFamilies = [...]family{
	openAI("Requests", Requests), openAI("Tokens", Tokens),
	anthropic("Requests", Requests), anthropic("Tokens", Tokens),
	anthropic("Input-Tokens", Tokens), anthropic("Output-Tokens", Tokens),
}

func openAI(name string, unit Unit) family {
	return family{"X-Ratelimit-Remaining-" + name, "X-Ratelimit-Limit-" + name, "X-Ratelimit-Reset-" + name, unit, true}
}

func anthropic(name string, unit Unit) family {
	prefix := "Anthropic-Ratelimit-" + name
	return family{prefix + "-Remaining", prefix + "-Limit", prefix + "-Reset", unit, true}
}

// plainQuotas reads the forms that have a header for each number.
func plainQuotas(h http.Header, now time.Time) (qs []Quota) {
	if len(h) == 0 {
		return nil
	}
	for i := range generalFamilies {
		f := &generalFamilies[i]
		if remaining, ok := count(first(h, f.remaining)); ok {
			qs = append(qs, f.quota(remaining, h, now))
			break
		}
	}
	for i := range vendorFamilies {
		f := &vendorFamilies[i]
		if remaining, ok := count(first(h, f.remaining)); ok {
			qs = append(qs, f.quota(remaining, h, now))
		}
	}
	return qs
}

func (f *family) quota(remaining int64, h http.Header, now time.Time) Quota {
	q := Quota{Unit: f.unit, Refills: f.refills, Remaining: remaining}
	var isNumber bool
	policies := items(field(h, "Ratelimit-Policy"))
	if q.Limit, isNumber = count(first(h, f.limit)); !isNumber {
		// Early drafts, and Envoy, follow the limit with its policies: 100, 100;w=60.
		if list := items(field(h, f.limit)); list != nil {
			q.Limit, _ = whole(list[0].Value, true)
			policies = append(list, policies...)
		}
	}
	q.Window = windowOf(q.Limit, policies)
	q.Reset, q.HasReset = reset(first(h, f.reset), q.Window, h, now)
	return q
}

func first(h http.Header, key string) string {
	if lines := h[key]; len(lines) > 0 {
		return strings.TrimSpace(lines[0])
	}
	return ""
}

// count rounds down, since some partners write 598.0.
func count(text string) (int64, bool) {
	const most = 1 << 53
	n, ok := number(text)
	return int64(min(n, most)), ok
}
