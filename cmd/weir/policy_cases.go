package main

import (
	"context"
	"fmt"
	"os"

	"github.com/weir/weir/internal/server/policytest"
	"github.com/weir/weir/policy/policyfile"
)

type testCommand struct {
	Policy string   `arg:"" help:"The policy file."`
	Cases  []string `arg:"" help:"Files of cases: requests, times and the answers to expect."`
}

func (c *testCommand) Run() error {
	pol, err := policyfile.LoadOffline(c.Policy)
	if err != nil {
		return err
	}
	var all, failed int
	for _, path := range c.Cases {
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		cases, err := policytest.Parse(path, data, pol)
		if err != nil {
			return err
		}
		for _, one := range cases {
			misses, err := one.Run(context.Background(), pol)
			if err != nil {
				return err
			}
			all++
			if len(misses) == 0 {
				fmt.Printf("ok    %s\n", one.Name)
				continue
			}
			failed++
			fmt.Printf("FAIL  %s\n", one.Name)
			for _, miss := range misses {
				fmt.Printf("      %s:%d: %s\n", path, miss.Line, miss.Message)
			}
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d cases failed", failed, all)
	}
	_, err = fmt.Printf("%d of %d cases passed.\n", all, all)
	return err
}
