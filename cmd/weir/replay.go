package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/replay"
	"github.com/weir/weir/policy"
)

type replayCommand struct {
	policyFlags

	Logs      []string `arg:"" optional:"" name:"log" default:"-" help:"Access logs in Common, Combined or JSON Lines format; - or none is standard input."`
	JSON      bool     `xor:"output" help:"Print the summary as JSON."`
	Decisions bool     `xor:"output" help:"Print the answer to each request, one a line, in time order."`
	Reorder   int      `placeholder:"LINES" help:"How far ahead to read to put lines in time order (default 250000)."`
}

// Validate refuses flags that are missing, contradictory or out of range.
func (c *replayCommand) Validate() error {
	if c.Reorder < 0 || c.Reorder > 1e9 {
		return fmt.Errorf("--reorder is %d; give a number of lines up to a billion", c.Reorder)
	}
	return c.exactlyOne()
}

func (c *replayCommand) Run() error {
	logs := make([]replay.Log, len(c.Logs))
	for i, name := range c.Logs {
		if name == "-" {
			if slices.Contains(c.Logs[:i], name) {
				return errors.New("standard input (-) can be read only once")
			}
			logs[i] = replay.Log{Name: "standard input", Reader: os.Stdin}
			continue
		}
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		logs[i] = replay.Log{Name: name, Reader: file}
	}
	opts := replay.Options{Reorder: c.Reorder}
	if c.Decisions {
		opts.Decisions = os.Stdout
	}
	load := func(store weir.Store) (*policy.Policy, error) { return c.load(nil, policy.WithStore(store)) }
	report, err := replay.Run(context.Background(), load, logs, opts)
	if err != nil {
		return err
	}
	if c.Policy == "" {
		report.AbsentAttributes = nil // --limit expects most logs to have no key or cost
	}
	switch {
	case c.JSON:
		err = report.WriteJSON(os.Stdout)
	case !c.Decisions:
		_, err = fmt.Print(report.Summary())
	}
	fmt.Fprint(os.Stderr, report.Caveats())
	return err
}
