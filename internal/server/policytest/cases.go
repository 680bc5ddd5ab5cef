// Package policytest runs a file of cases against a policy, on a simulated clock.
package policytest

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/yamlfile"
	"github.com/weir/weir/policy"
)

const (
	maxRepeat = 1_000_000
	maxTakes  = 24 * time.Hour
)

// A Case is a series of steps that starts with every budget full.
type Case struct {
	Name  string
	steps []step
}

// A step moves the clock, sends requests, or does one and then the other.
type step struct {
	line int
	at   time.Time
	wait time.Duration

	request     *request // nil if it only moves the clock
	first, last int      // the numbers of its repeats
	every       time.Duration
	response    response
	expect      []expectation
}

type (
	value  = yamlfile.Value
	fields = yamlfile.Fields
)

// A parser reads the cases for one policy.
type parser struct {
	*yamlfile.Decoder
	rules, attributes []string // the policy's
}

// Parse reads the cases for pol in the file of that name. An error names the line.
func Parse(name string, data []byte, pol *policy.Policy) ([]Case, error) {
	root, fault := yamlfile.Parse(data, "file of cases", "a list of them, each with a name and steps")
	if fault != nil {
		fault.File = name
		return nil, fault
	}
	p := parser{Decoder: yamlfile.NewDecoder(name), rules: []string{}}
	for _, r := range pol.Rules() {
		p.rules = append(p.rules, r.Name)
	}
	for _, a := range pol.Attributes() {
		p.attributes = append(p.attributes, a.Name)
	}
	cases := nonEmptyList(p, p.At("", root.Line, root), p.oneCase)
	if p.Err != nil {
		return nil, p.Err
	}
	return cases, nil
}

func nonEmptyList[T any](p parser, v value, read func(value) T) []T {
	items := yamlfile.ListOf(p.Decoder, v, read)
	if len(items) == 0 {
		p.Failf(v, "the list is empty, so it tests nothing")
	}
	return items
}

func (p parser) oneCase(v value) (c Case) {
	p.Object(v, fields{
		"name":  func(v value) { c.Name = p.Text(v) },
		"steps": func(v value) { c.steps = nonEmptyList(p, v, p.step) },
	})
	if c.Name == "" || !slices.ContainsFunc(c.steps, func(s step) bool { return s.request != nil }) {
		p.Failf(v, "a case needs a name, and steps with at least one request")
	}
	return c
}

func (p parser) step(v value) step {
	s := step{line: p.LineOf(v.Field), first: 1, last: 1, response: response{status: 200}, expect: expectAllowed(true)}
	var forRequest value // the last field that is valid only with a request
	p.Object(v, fields{
		"at":       func(v value) { s.at = p.instant(v) },
		"wait":     func(v value) { s.wait = p.duration(v) },
		"request":  func(v value) { s.request = p.request(v) },
		"repeat":   func(v value) { s.first, s.last = p.repeat(v); forRequest = v },
		"every":    func(v value) { s.every, forRequest = p.duration(v), v },
		"response": func(v value) { s.response, forRequest = p.response(v), v },
		"expect":   func(v value) { s.expect, forRequest = p.expectations(v), v },
	})
	switch {
	case s.request == nil && forRequest.Node != nil:
		p.Failf(forRequest, "it goes with a request in the same step")
	case s.every > 0 && s.first == s.last:
		p.Failf(v, "every is the time between repeats; add repeat, or write wait")
	case s.wait > 0 && !s.at.IsZero():
		p.Failf(v, "give at or wait, not both")
	}
	return s
}

// repeat reads a count, or the first and last number.
func (p parser) repeat(v value) (first, last int) {
	from, to, isRange := strings.Cut(p.Text(v), "..")
	if !isRange {
		from, to = "1", from
	}
	start, startOK := wholeNumber(from)
	end, endOK := wholeNumber(to)
	if !startOK || !endOK || end < start || end-start >= maxRepeat || end >= math.MaxInt32 {
		p.Failf(v, "%.64q is not a count from 1 to %d, or a range such as 100..199", v.Node.Value, maxRepeat)
	}
	return int(start), int(end)
}

func wholeNumber(text string) (n int64, ok bool) {
	n, err := strconv.ParseInt(strings.ReplaceAll(strings.TrimSpace(text), "_", ""), 10, 64)
	return n, err == nil && n >= 0
}

func (p parser) duration(v value) time.Duration {
	span, err := weir.ParseDuration(p.Text(v))
	p.Check(v, err)
	if span < 0 {
		p.Failf(v, "%v is negative", span)
	}
	return span
}

func (p parser) instant(v value) time.Time {
	text := strings.Replace(p.Text(v), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05", time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil && t.Year() >= 2000 && t.Before(endOfTime) {
			return t
		}
	}
	p.Failf(v, "%.64q is not a time from 2000 to %d, such as 2030-01-31T23:59:00Z", v.Node.Value, endOfTime.Year()-1)
	return time.Time{}
}

func (p parser) status(v value) int {
	n, ok := wholeNumber(p.Text(v))
	if !ok || n < 200 || n > 599 {
		p.Failf(v, "%.64q is not a status from 200 to 599", v.Node.Value)
	}
	return int(n)
}

// known fails at v unless name is one of the policy's names of that kind, since a slip would test nothing.
func (p parser) known(v value, kind, name string, names []string) string {
	if !slices.Contains(names, name) {
		problem := fmt.Sprintf("the policy has no %s %.64q", kind, name)
		if len(names) > 0 {
			problem += "; " + yamlfile.Suggest(name, names)
		}
		p.Failf(v, "%s", problem)
	}
	return name
}
