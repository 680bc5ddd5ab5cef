package admin

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/weir/weir/internal/server"
	"github.com/weir/weir/policy"
)

const maxAPIBody = 64 << 10

type api struct {
	policies policy.Provider
	shown    *server.ShownKeys
	log      *slog.Logger
}

// NewAPI returns the handler of /v1/, which docs/operating.md describes. It checks no token, Host or Origin.
// shown is shared with the dashboard, so that a caller whom that lists can be named by "id".
func NewAPI(policies policy.Provider, shown *server.ShownKeys, log *slog.Logger) http.Handler {
	a := &api{policies, shown, log}
	mux := http.NewServeMux()
	mux.Handle("GET /v1/rules", a.handler(a.rules))
	mux.Handle("POST /v1/usage", a.handler(a.usage))
	mux.Handle("POST /v1/reset", a.handler(a.reset))
	mux.Handle("GET /v1/overrides", a.handler(a.listOverrides))
	mux.Handle("POST /v1/overrides", a.handler(a.setOverrides))
	mux.Handle("POST /v1/overrides/remove", a.handler(a.removeOverrides))
	mux.Handle("POST /v1/undo", a.handler(a.undo))
	mux.Handle("GET /v1/blocks", a.handler(a.listBlocks))
	return mux
}

// A call is one request, on the policy that was in force when it came.
type call struct {
	Request
	http   *http.Request
	policy *policy.Policy
	caller policy.Caller
}

// callerOf returns whom a request names. An id gets its key, if this node has shown that.
func (a *api) callerOf(c *call) policy.Caller {
	caller := policy.Caller{Rule: c.Rule, Key: c.Key, Attributes: c.Attributes, ID: c.ID}
	for _, r := range c.policy.Rules() {
		if strings.EqualFold(r.Name, c.Rule) {
			caller.KnownKey, _ = a.shown.KeyOf(c.policy, r.Name, c.ID)
		}
	}
	return caller
}

// readTypedCaller adds the attributes of a caller that was given as a line of text.
func (c *call) readTypedCaller() error {
	if c.Caller == "" {
		return nil
	}
	if c.Attributes == nil {
		c.Attributes = map[string]string{}
	}
	if err := ParseCaller(c.Attributes, c.Caller, c.soleAttribute()); err != nil {
		return badRequestf("%v", err)
	}
	return nil
}

// soleAttribute returns the one name, other than an address's, of which the keys of c's rules are made, or else "".
func (c *call) soleAttribute() (sole string) {
	for _, r := range c.policy.Rules() {
		for _, name := range r.Key {
			switch {
			case c.Rule != "" && !strings.EqualFold(c.Rule, r.Name), name == "ip", name == "network":
			case sole != "" && sole != name:
				return ""
			default:
				sole = name
			}
		}
	}
	return sole
}

// warn adds sentences to the answer's warning.
func (a *Answer) warn(texts ...string) {
	for _, text := range texts {
		a.Warning = strings.TrimPrefix(a.Warning+"; "+text, "; ")
	}
}

func badRequestf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", policy.ErrBadRequest, fmt.Sprintf(format, args...))
}

func (a *api) handler(serve func(*call) (Answer, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := &call{http: r, policy: a.policies.Current()}
		if r.Method == http.MethodPost {
			body := http.MaxBytesReader(w, r.Body, maxAPIBody)
			if err := json.UnmarshalRead(body, &c.Request, json.RejectUnknownMembers(true)); err != nil {
				writeError(w, fmt.Errorf("%w: the body cannot be read: %w", policy.ErrBadRequest, err))
				return
			}
		}
		if err := c.readTypedCaller(); err != nil {
			writeError(w, err)
			return
		}
		c.caller = a.callerOf(c)
		answer, err := serve(c)
		if err != nil {
			writeError(w, err)
			return
		}
		server.WriteJSON(w, answer)
	})
}

func writeError(w http.ResponseWriter, err error) {
	status, detail := http.StatusServiceUnavailable, err.Error()
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case tooLarge:
		status, detail = http.StatusRequestEntityTooLarge, fmt.Sprintf("the body is over %d bytes", maxAPIBody)
	case errors.Is(err, policy.ErrBadRequest):
		status, detail = http.StatusBadRequest, strings.TrimPrefix(detail, policy.ErrBadRequest.Error()+": ")
	case errors.Is(err, policy.ErrNotFound):
		status = http.StatusNotFound
	case errors.Is(err, policy.ErrTooManyOverrides), errors.Is(err, policy.ErrChangedSince):
		status = http.StatusConflict
	}
	server.WriteProblem(w, status, detail)
}

func (*api) rules(c *call) (Answer, error) {
	rules := []Rule{}
	for _, r := range c.policy.Rules() {
		rules = append(rules, RuleOf(r))
	}
	return Answer{Rules: rules}, nil
}
