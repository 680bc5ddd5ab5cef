package main

import (
	"cmp"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/roundup"
	"github.com/weir/weir/internal/server/admin"
)

type usageCommand struct {
	operatorFlags
	listFlags
}

func (c *usageCommand) Run() error {
	if c.listFlags != (listFlags{}) {
		return c.list()
	}
	return c.act("/v1/usage", admin.Request{}, usageRows)
}

func usageRows(answer admin.Answer) [][]string {
	rows := [][]string{{"RULE", "CALLER", "LIMIT", "FROM", "USED", "WHOLE IN", "STATUS"}}
	for _, u := range answer.Usage {
		used, whole, source := "-", "-", cmp.Or(u.Source, "-")
		if u.Capacity > 0 && !u.NoCount {
			limit, _ := weir.ParseLimit(u.Limit) // one that cannot be read gives plain numbers
			used = limit.Amount(u.Used) + " of " + limit.Amount(u.Capacity)
		}
		if u.ResetAfterMS > 0 {
			whole = roundup.Words(time.Duration(u.ResetAfterMS) * time.Millisecond)
		}
		if u.Override != nil && !u.Override.Expires.IsZero() && u.Override.Limit.String() == u.Limit {
			source += " until " + u.Override.Expires.Format(time.RFC3339)
		}
		rule, key, limit := cmp.Or(u.Rule, everyRule), cmp.Or(u.Key, "-"), cmp.Or(u.Limit, "-")
		rows = append(rows, []string{rule, key, limit, source, used, whole, u.Status})
	}
	return rows
}

type resetCommand struct{ operatorFlags }

func (c *resetCommand) Run() error {
	return c.act("/v1/reset", admin.Request{}, func(answer admin.Answer) (rows [][]string) {
		for _, who := range answer.Reset {
			rows = append(rows, []string{"Reset " + who.Key + " under " + who.Rule + "."})
		}
		return rows
	})
}
