package main

import "github.com/weir/weir/internal/server/admin"

type resetCommand struct{ operatorFlags }

func (c *resetCommand) Run() error {
	return c.act("/v1/reset", nil, func(answer admin.Answer) (rows [][]string) {
		for _, who := range answer.Reset {
			rows = append(rows, []string{"Reset " + who.Key + " under " + who.Rule + "."})
		}
		return rows
	})
}
