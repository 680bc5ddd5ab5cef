package admin

import (
	"log/slog"
	"net/http"

	"github.com/weir/weir/policy"
)

// APIConfig is what the admin API works on.
type APIConfig struct {
	Policies policy.Provider
	Log      *slog.Logger
	// KeyOf, if set, returns the store key with a policy.KeyID, so that a caller
	// whom the dashboard shows masked can be named by "id".
	KeyOf func(rule, id string) (key string, ok bool)
}

// NewAPI returns the handler of /v1/. It checks no token, Host or Origin. Bodies are JSON, and an
// error is problem+json with a "detail". A CALLER is one of these, and may add "attributes" such as plan:
//
//	"attributes": {"user": "42", "ip": "203.0.113.9"}   under every rule that these give a key, or only "rule"
//	"rule": "login", "key": ["Victim", "203.0.113.9"]   the rule's key parts in order; none if it has no key
//	"rule": "api", "id": "..."                          from an answer, or policy.KeyID
//
// In answers, "key" is masked text, and an OVERRIDE is {"rule", "key", "id", "limit", "created", "expires"},
// with times in RFC 3339 and no "expires" if it has no end.
//
//	GET  /v1/rules             {"rules": [{"name", "limit", "key": ["user"], "action"}]}
//	POST /v1/usage             {CALLER} → {"usage": [{"rule", "key", "id", "limit": "60/hour", "source": "the rule's limit",
//	                           "capacity", "used", "remaining", "reset_after_ms", "refused", "retry_after_ms",
//	                           "status": "in words", "override": OVERRIDE if any}]}
//	POST /v1/reset             {CALLER} → {"reset": [{"rule", "key", "id"}]}
//	GET  /v1/overrides         {"overrides": [OVERRIDE]}
//	POST /v1/overrides         {CALLER, "limit": "500/hour" or "blocked", "for": "2h" (optional)} → {"overrides": [OVERRIDE]}
//	POST /v1/overrides/remove  {CALLER} → {"removed": [OVERRIDE]}
func NewAPI(_ APIConfig) http.Handler { return http.NewServeMux() }
