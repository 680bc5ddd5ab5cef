package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/weir/weir/internal/server/describe"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/policy/policyfile"
)

type checkCommand struct {
	File       string   `arg:"" help:"The policy file."`
	Attributes []string `arg:"" optional:"" name:"name=value" help:"With --explain, the request's attributes, such as ip=203.0.113.9 method=POST path=/login."`
	Explain    bool     `xor:"output" help:"Show what the request with these attributes would meet."`
	JSON       bool     `xor:"output" help:"Print the fault or the warnings as JSON."`
	Strict     bool     `help:"Fail if there is a warning."`
	Offline    bool     `help:"Read no secret, key or country database, and ask no service."`
}

func (c *checkCommand) Run() error {
	request, err := c.request()
	if err != nil {
		return err
	}
	load := policyfile.Load
	if c.Offline {
		load = policyfile.LoadOffline
	}
	pol, err := load(c.File)
	switch {
	case c.JSON:
		err = cmp.Or(printCheckReport(c.File, pol, err), err)
	case err != nil:
	case c.Explain:
		err = explainRequest(pol, request)
	default:
		_, err = fmt.Printf("%s is valid.\n%s", c.File, describe.Policy(pol))
	}
	if err == nil && c.Strict && len(pol.Warnings()) > 0 {
		return fmt.Errorf("%s has warnings, which --strict does not allow; the first is %v", c.File, pol.Warnings()[0])
	}
	return err
}

func explainRequest(pol *policy.Policy, request policy.Map) error {
	explanation, err := pol.Explain(context.Background(), request, policy.Request{})
	if err != nil {
		return err
	}
	_, err = fmt.Print(describe.Explanation(explanation))
	return err
}

// request returns the request to explain.
func (c *checkCommand) request() (policy.Map, error) {
	if c.Explain != (len(c.Attributes) > 0) {
		return nil, errors.New("give one file and, to explain a request, its attributes: " +
			"--explain ip=203.0.113.9 method=POST path=/login")
	}
	request := policy.Map{}
	for _, text := range c.Attributes {
		name, value, ok := strings.Cut(text, "=")
		name = policy.CanonicalName(strings.TrimSpace(name))
		if !ok || name == "" {
			return nil, fmt.Errorf("%q is not an attribute; write name=value, such as path=/login", text)
		}
		if _, repeated := request[name]; repeated {
			return nil, fmt.Errorf("the attribute %s is given twice", name)
		}
		request[name] = value
	}
	return request, nil
}
