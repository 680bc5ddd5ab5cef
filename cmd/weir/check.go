package main

import (
	"fmt"

	"github.com/weir/weir/internal/server/describe"
	"github.com/weir/weir/policy/policyfile"
)

type checkCommand struct {
	File string `arg:"" help:"The policy file."`
}

func (c *checkCommand) Run() error {
	pol, err := policyfile.Load(c.File)
	if err != nil {
		return err
	}
	_, err = fmt.Printf("%s is valid.\n%s", c.File, describe.Rules(pol))
	return err
}
