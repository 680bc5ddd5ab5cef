package main

import (
	"errors"
	"os"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/policy/policyfile"
)

// A checkReport is the output of weir check --json.
type checkReport struct {
	File     string         `json:"file"`
	Valid    bool           `json:"valid"`
	Error    *checkFault    `json:"error,omitempty"`
	Warnings []checkWarning `json:"warnings"`
}

type checkFault struct {
	File    string `json:"file"` // the policy, or a file that it names
	Line    int    `json:"line,omitzero"`
	Message string `json:"message"`
}

type checkWarning struct {
	Field   string `json:"field"`
	Message string `json:"message"`
}

// printCheckReport prints the warnings of a policy, or why it did not load.
func printCheckReport(file string, pol *policy.Policy, loadErr error) error {
	report := checkReport{File: file, Valid: loadErr == nil, Warnings: []checkWarning{}}
	switch fault, inText := errors.AsType[*policyfile.Error](loadErr); {
	case inText:
		report.Error = &checkFault{fault.File, fault.Line, fault.Err.Error()}
	case loadErr != nil:
		report.Error = &checkFault{File: file, Message: loadErr.Error()}
	default:
		for _, w := range pol.Warnings() {
			report.Warnings = append(report.Warnings, checkWarning(w))
		}
	}
	return json.MarshalEncode(jsontext.NewEncoder(os.Stdout, jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true)), report)
}
