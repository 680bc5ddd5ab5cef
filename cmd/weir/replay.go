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
	"github.com/weir/weir/policy/policyfile"
)

type replayCommand struct {
	Logs      []string `arg:"" optional:"" name:"log" default:"-" help:"Access logs in Common, Combined or JSON Lines format; - or none is standard input."`
	Policy    string   `xor:"rules" required:"" placeholder:"FILE" help:"The policy file."`
	Limit     string   `xor:"rules" required:"" placeholder:"LIMIT" help:"One limit for each key, else each address, such as 100/min."`
	JSON      bool     `xor:"output" help:"Print the summary as JSON."`
	Decisions bool     `xor:"output" help:"Print the answer to each request, one a line, in time order."`
	Reorder   int      `placeholder:"LINES" help:"How far ahead to read to put lines in time order (default 250000)."`
}

func (c *replayCommand) Run() error {
	if c.Reorder < 0 || c.Reorder > 1e9 {
		return fmt.Errorf("--reorder is %d; give a number of lines up to a billion", c.Reorder)
	}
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
	report, err := replay.Run(context.Background(), c.loadPolicy, logs, opts)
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

func (c *replayCommand) loadPolicy(store weir.Store) (*policy.Policy, error) {
	if c.Policy != "" {
		return policyfile.Load(c.Policy, policy.WithStore(store))
	}
	limit, err := weir.ParseLimit(c.Limit)
	if err != nil {
		return nil, fmt.Errorf("--limit: %w", err)
	}
	return policy.New(policy.SingleLimit(limit), policy.WithStore(store))
}
