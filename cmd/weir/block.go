package main

import "github.com/weir/weir"

type blockCommand struct{ overrideFlags }

func (c *blockCommand) Run() error { return c.run(weir.Blocked().String()) }
