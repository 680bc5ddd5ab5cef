package admin

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

// A selection is the part of a listing that its query asks for.
type selection struct {
	search, rule  string
	offset, count int // count is 0 for all
}

func selectionOf(query url.Values) (selection, error) {
	s := selection{search: strings.ToLower(strings.TrimSpace(query.Get("search"))), rule: query.Get("rule")}
	for name, number := range map[string]*int{"offset": &s.offset, "count": &s.count} {
		var err error
		if *number, err = strconv.Atoi(cmp.Or(query.Get(name), "0")); err != nil || *number < 0 {
			return s, badRequestf("%s must be a whole number, and not negative", name)
		}
	}
	return s, nil
}

// selects reports whether an entry is under s's rule, and has its search in that or in one of the texts.
func (s selection) selects(rule string, texts ...string) bool {
	has := func(text string) bool { return strings.Contains(strings.ToLower(text), s.search) }
	return (s.rule == "" || strings.EqualFold(s.rule, rule)) && (has(rule) || slices.ContainsFunc(texts, has))
}

// pageOf returns s's page of all, which it may reorder. It is never nil.
func pageOf[T any](s selection, all []T, newestFirst func(a, b T) int) []T {
	if s.count > 0 {
		slices.SortFunc(all, newestFirst)
	}
	page := all[min(s.offset, len(all)):]
	return append([]T{}, page[:min(cmp.Or(s.count, len(page)), len(page))]...)
}

// overrides returns those in force that s selects.
func (c *call) overrides(s selection, answer *Answer) []policy.Override {
	all, err := c.policy.Overrides(c.http.Context())
	if err != nil {
		answer.warn("the store is down, so these are the overrides that this node last read")
	}
	return slices.DeleteFunc(all, func(o policy.Override) bool {
		return !s.selects(o.Rule, o.Key, o.ID, o.Limit.String(), o.Note)
	})
}

func (*api) listOverrides(c *call) (answer Answer, _ error) {
	s, err := selectionOf(c.http.URL.Query())
	if err != nil {
		return answer, err
	}
	all := c.overrides(s, &answer)
	if c.http.URL.Query().Get("blocks") == "false" {
		all = slices.DeleteFunc(all, func(o policy.Override) bool { return o.Limit == weir.Blocked() })
	}
	answer.Total = len(all)
	answer.Overrides = pageOf(s, all, func(a, b policy.Override) int {
		return cmp.Or(b.Created.Compare(a.Created), cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.ID, b.ID))
	})
	return answer, nil
}

func (*api) listBlocks(c *call) (answer Answer, _ error) {
	s, err := selectionOf(c.http.URL.Query())
	if err != nil {
		return answer, err
	}
	var all []Block
	for _, o := range c.overrides(s, &answer) {
		if o.Limit == weir.Blocked() {
			all = append(all, Block{Caller{o.Rule, o.Key, o.ID}, ByOperator, o.Created, o.Expires, o.Note})
		}
	}
	bans, leftOut, err := c.policy.Bans(c.http.Context())
	if err != nil {
		answer.warn("bans under block_for are missing, as they cannot be read from the store")
	}
	if leftOut > 0 {
		answer.warn(fmt.Sprintf("up to %d more bans under block_for are in force, which were too many to list", leftOut))
	}
	slices.SortFunc(bans, func(a, b policy.Ban) int { return cmp.Or(cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Key, b.Key)) })
	for _, b := range bans {
		if s.selects(b.Rule, b.Key, b.ID, string(ByBlockFor)) {
			all = append(all, Block{Caller: Caller{b.Rule, b.Key, b.ID}, Kind: ByBlockFor, Created: b.Created, Expires: b.Expires})
		}
	}
	answer.Total = len(all)
	answer.Blocks = pageOf(s, all, func(a, b Block) int {
		return cmp.Or(b.Created.Compare(a.Created), cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.ID, b.ID))
	})
	return answer, nil
}
