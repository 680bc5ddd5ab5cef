package replay

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// WriteJSON writes the report as one line of JSON.
func (r *Report) WriteJSON(w io.Writer) error {
	return json.MarshalEncode(jsontext.NewEncoder(w, jsontext.AllowInvalidUTF8(true)), r)
}

// Summary returns the totals and a table of the rules, for people.
func (r *Report) Summary() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s from %s to %s UTC\n", plural(r.Requests, "request"), r.From.Format(time.DateTime), r.To.Format(time.DateTime))
	fmt.Fprintf(&b, "%s allowed, %s refused", share(r.Allowed, r.Requests), share(r.Refused, r.Requests))
	if r.Delayed > 0 {
		fmt.Fprintf(&b, "; %s allowed after a delay", humanize.Comma(r.Delayed))
	}
	b.WriteString("\n\n")
	table := tabwriter.NewWriter(&b, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "RULE\tLIMIT\tREQUESTS\tREFUSED")
	for _, rule := range r.Rules {
		refused := share(rule.Refused, rule.Requests)
		if rule.NotJudged != "" {
			refused = "not judged"
		}
		fmt.Fprintf(table, "%s\t%v\t%s\t%s\n", rule.Rule, rule.Limit, humanize.Comma(rule.Requests), refused)
	}
	table.Flush()
	return b.String()
}

// Caveats returns lines of text on all that the totals leave out, or "".
func (r *Report) Caveats() string {
	var b strings.Builder
	for _, rule := range r.Rules {
		if rule.NotJudged != "" {
			fmt.Fprintf(&b, "Rule %s was not judged: %s.\n", rule.Rule, rule.NotJudged)
		}
		if rule.Exempt > 0 {
			fmt.Fprintf(&b, "Rule %s exempted %s for lack of its key.\n", rule.Rule, plural(rule.Exempt, "request"))
		}
	}
	if len(r.AbsentAttributes) > 0 {
		fmt.Fprintf(&b, "No line has %s. Where a rule reads that, live traffic may fare differently.\n",
			strings.Join(r.AbsentAttributes, " or "))
	}
	if r.ShedIgnored {
		b.WriteString("Replay does not shed load, since a log does not show how the service would have coped.\n")
	}
	r.Unreadable.describe(&b, "that could not be read")
	r.Late.describe(&b, "too far out of order (raise --reorder, or give each server's log as a file of its own)")
	r.Invalid.describe(&b, "that the policy would answer with 400")
	return b.String()
}

func (s Skipped) describe(b *strings.Builder, why string) {
	if s.Count == 0 {
		return
	}
	fmt.Fprintf(b, "Skipped %s %s:\n", plural(s.Count, "line"), why)
	for _, line := range s.First {
		fmt.Fprintf(b, "  %v\n", line)
	}
	if more := s.Count - int64(len(s.First)); more > 0 {
		fmt.Fprintf(b, "  and %s more\n", humanize.Comma(more))
	}
}

func plural(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(n) + " " + noun
}

func share(part, whole int64) string {
	if whole == 0 {
		return "0"
	}
	return fmt.Sprintf("%s (%.1f%%)", humanize.Comma(part), 100*float64(part)/float64(whole))
}
