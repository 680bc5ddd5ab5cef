// Package policyfile reads a [policy.Policy] from YAML.
package policyfile

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/weir/weir/policy"
)

// MaxSize is the size in bytes of the largest policy file.
const MaxSize = 8 << 20

// An Error is a fault in a policy file.
type Error struct {
	File string
	Line int // from 1; 0 if the fault is on no one line
	Err  error
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return fmt.Sprintf("%s: %v", e.File, e.Err)
	}
	return fmt.Sprintf("%s:%d: %v", e.File, e.Line, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// Load reads and compiles the policy in a file. A fault in its text is an [*Error].
func Load(path string, opts ...policy.Option) (*policy.Policy, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxSize+1))
	if err != nil {
		return nil, err
	}
	return Parse(path, data, opts...)
}

// Parse is [Load] for a policy in memory; name is the file name in errors.
func Parse(name string, data []byte, opts ...policy.Option) (*policy.Policy, error) {
	root, fault := parseYAML(data)
	if fault != nil {
		fault.File = name
		return nil, fault
	}
	d := decoder{lines: map[string]int{}}
	cfg := d.config(root)
	if d.fault != nil {
		d.fault.File = name
		return nil, d.fault
	}
	p, err := policy.New(cfg, opts...)
	if bad, ok := errors.AsType[*policy.ConfigError](err); ok {
		if bad.Unknown != "" {
			err = fmt.Errorf("%w; %s", err, suggest(bad.Unknown, bad.Known))
		}
		return nil, &Error{File: name, Line: d.lineOf(bad.Field), Err: err}
	}
	return p, err
}
