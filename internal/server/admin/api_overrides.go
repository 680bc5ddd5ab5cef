package admin

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

func (c *call) limit() (weir.Limit, error) {
	limit, err := weir.ParseLimit(c.Limit)
	if err != nil {
		return limit, badRequestf("%v", err)
	}
	return limit, nil
}

// lifetime returns how long an override is to last, or 0 if it has no end.
func (c *call) lifetime() (time.Duration, error) {
	if c.For == "" {
		return 0, nil
	}
	span, err := weir.ParseDuration(c.For)
	numbered := strings.ContainsAny(c.For, "0123456789") // a script's "${days}d" may have lost its number
	if err != nil || !numbered || span < time.Second || span > weir.MaxPause {
		return 0, badRequestf("%.64q is not a span from a second to 100 years, such as 90s, 15min, 2h or 7d", c.For)
	}
	return span, nil
}

func (a *api) setOverrides(c *call) (Answer, error) {
	limit, err := c.limit()
	if err != nil {
		return Answer{}, err
	}
	lifetime, err := c.lifetime()
	if err != nil {
		return Answer{}, err
	}
	change, err := c.policy.Edit(c.http.Context(), c.caller, policy.Edit{Limit: limit, Lifetime: lifetime, Note: c.Note})
	if err != nil {
		return Answer{}, err
	}
	a.rememberKeys(c)
	answer := a.report(c, change)
	answer.warn(c.caveats(policy.CaveatUnknownClient, policy.CaveatAddressAsKey)...)
	return answer, nil
}

func (a *api) removeOverrides(c *call) (_ Answer, err error) {
	if c.For != "" || c.Note != "" {
		return Answer{}, badRequestf(`a removal takes no "for" or "note"`)
	}
	var only weir.Limit
	if c.Limit != "" {
		only, err = c.limit()
		if err != nil {
			return Answer{}, err
		}
	}
	const hint = "a ban under block_for is lifted by a reset"
	change, err := c.policy.Edit(c.http.Context(), c.caller, policy.Edit{Remove: true, Limit: only})
	switch missing := errors.Is(err, policy.ErrNotFound); {
	case missing && c.ID != "": // so that it is safe to repeat
		return Answer{Removed: []policy.Override{}, Warning: "there is no such override now; " + hint}, nil
	case missing && only == weir.Blocked():
		return Answer{}, fmt.Errorf("%w; %s", err, hint)
	case err != nil:
		return Answer{}, err
	}
	a.rememberKeys(c)
	return a.report(c, change), nil
}

func (a *api) undo(c *call) (Answer, error) {
	if c.Change == "" {
		return Answer{}, badRequestf(`give the "change" of the answer to a setting or a removal`)
	}
	change, err := c.policy.Undo(c.http.Context(), c.Change)
	if err != nil {
		return Answer{}, err
	}
	answer := a.report(c, change)
	if change.Set == nil && change.Removed == nil {
		answer.Removed, answer.Warning = []policy.Override{}, "the change was undone already"
	}
	return answer, nil
}

// report logs a change, and returns the answer that tells of it.
func (a *api) report(c *call, change policy.Change) Answer {
	for _, o := range change.Set {
		expires, replaces := "never", "nothing"
		if !o.Expires.IsZero() {
			expires = o.Expires.Format(time.RFC3339)
		}
		if !o.Replaced.IsZero() {
			replaces = o.Replaced.String()
		}
		a.logChange(c, "override set", o, "expires", expires, "replaces", replaces)
	}
	for _, o := range change.Removed {
		a.logChange(c, "override removed", o)
	}
	return Answer{Overrides: change.Set, Replaced: change.Replaced, Removed: change.Removed, Change: change.ID}
}

func (a *api) logChange(c *call, message string, o policy.Override, more ...any) {
	a.log.With("rule", cmp.Or(o.Rule, policy.RefusedByBlock), "key", o.Key, "id", o.ID, "limit", o.Limit.String()).
		Info(message, append(more, "from", c.http.RemoteAddr)...)
}

// rememberKeys lets a later request name this one's caller by id.
func (a *api) rememberKeys(c *call) {
	counts, _ := c.policy.Counts(c.http.Context(), c.caller) // a caller may have none
	for _, count := range counts {
		a.show(c, count)
	}
}
