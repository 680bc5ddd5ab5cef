package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/server/admin"
	"github.com/weir/weir/policy"
)

// everyRule stands for the rule of a block that has none.
const everyRule = "every rule"

// overrideFlags are what weir override and weir block share.
type overrideFlags struct {
	operatorFlags
	For    *string `env:"-" xor:"verb" placeholder:"SPAN" help:"How long it lasts, such as 15min, 2h or 7d. By default, until it is removed."`
	Note   string  `env:"-" placeholder:"TEXT" help:"Why it is set, for other operators."`
	List   bool    `env:"-" xor:"verb" help:"List those in force."`
	Remove bool    `env:"-" xor:"verb" help:"Remove the caller's."`
}

type overrideCommand struct {
	overrideFlags
	Limit string `env:"-" placeholder:"LIMIT" help:"The caller's limit, such as 500/hour, unlimited or blocked."`
}

func (c *overrideCommand) Run() error {
	if (c.List || c.Remove) == (c.Limit != "") {
		return errors.New("give one of --limit, --list and --remove, as in: " +
			"weir override --rule api user=42 --limit 500/hour --for 2h")
	}
	return c.run(c.Limit)
}

type blockCommand struct{ overrideFlags }

func (c *blockCommand) Run() error { return c.run(weir.Blocked().String()) }

// run sets limit. A listing or a removal is only of overrides with that limit, unless it is "".
func (f *overrideFlags) run(limit string) error {
	switch {
	case f.Note != "" && (f.List || f.Remove):
		return errors.New("--note goes with setting an override or a block")
	case f.List:
		return f.list(limit)
	case f.Remove:
		return f.act("/v1/overrides/remove", admin.Request{Limit: limit}, removalRows)
	case f.For == nil:
		return f.act("/v1/overrides", admin.Request{Limit: limit, Note: f.Note}, overrideRows)
	case *f.For == "":
		return errors.New("--for is empty; give a span such as 2h, or leave it out")
	}
	return f.act("/v1/overrides", admin.Request{Limit: limit, For: *f.For, Note: f.Note}, overrideRows)
}

func (f *overrideFlags) list(limit string) error {
	if f.namesCaller() {
		return errors.New("--list takes no caller; weir usage shows one caller's overrides")
	}
	answer, err := f.ask("/v1/overrides", nil)
	if err != nil {
		return err
	}
	answer.Overrides = slices.DeleteFunc(answer.Overrides, func(o policy.Override) bool {
		return limit != "" && o.Limit.String() != limit || f.leavesOut(o.Rule)
	})
	if limit != "" {
		f.addBlocks(&answer)
	}
	answer.Total = 0 // it counts those that were left out too
	return f.print(answer, overrideRows)
}

func (f *overrideFlags) leavesOut(rule string) bool {
	return f.Rule != "" && !strings.EqualFold(rule, f.Rule)
}

// addBlocks adds the listing that also has the bans under block_for, which a server of the first release lacks.
func (f *overrideFlags) addBlocks(answer *admin.Answer) {
	listed, err := f.ask("/v1/blocks", nil)
	if err != nil {
		listed.Warning = "this server did not list its bans under block_for: " + err.Error()
	}
	answer.Warning = cmp.Or(listed.Warning, answer.Warning)
	for _, b := range listed.Blocks {
		if !f.leavesOut(b.Rule) {
			answer.Blocks = append(answer.Blocks, b)
		}
	}
}

func overrideRows(answer admin.Answer) [][]string {
	if len(answer.Overrides)+len(answer.Blocks) == 0 {
		return [][]string{{"There are none."}}
	}
	rows := [][]string{{"RULE", "CALLER", "LIMIT", "EXPIRES", "ID"}}
	for _, o := range answer.Overrides {
		expires := "never"
		if !o.Expires.IsZero() {
			expires = o.Expires.Format(time.RFC3339)
		}
		idAndNote := strings.TrimSpace(o.ID + "  " + o.Note)
		rows = append(rows, []string{cmp.Or(o.Rule, everyRule), o.Key, o.Limit.String(), expires, idAndNote})
	}
	for _, b := range answer.Blocks {
		if b.Kind == admin.ByBlockFor {
			rows = append(rows, []string{b.Rule, b.Key, string(b.Kind), b.Expires.Format(time.RFC3339), b.ID})
		}
	}
	return rows
}

func removalRows(answer admin.Answer) (rows [][]string) {
	for _, o := range answer.Removed {
		rows = append(rows, []string{fmt.Sprintf("Removed %v for %s under %s.", o.Limit, o.Key, cmp.Or(o.Rule, everyRule))})
	}
	return rows
}
