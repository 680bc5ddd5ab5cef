package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir/internal/server/admin"
)

// operatorFlags name a caller, and the server through which to act on them. The caller's flags have no
// environment variables: a forgotten one would silently change whom a command is about.
type operatorFlags struct {
	Attributes []string `arg:"" optional:"" name:"name=value" sep:"none" help:"The caller's attributes, such as user=42 plan=pro or ip=203.0.113.9."`
	Rule       string   `env:"-" placeholder:"NAME" help:"Only this rule. By default, all for which the attributes make a key; for a block, every rule."`
	Key        []string `env:"-" placeholder:"VALUE" sep:"none" help:"With --rule, its key in place of attributes; once for each part."`
	ID         string   `env:"-" name:"id" placeholder:"ID" help:"An id from a listing, in place of attributes. For usage and reset, add --rule."`
	JSON       bool     `env:"-" name:"json" help:"Print the server's answer as JSON."`

	adminClient
}

func (f *operatorFlags) namesCaller() bool { return len(f.Attributes)+len(f.Key) > 0 || f.ID != "" }

func (f *operatorFlags) nameCaller(r *admin.Request) error {
	r.Rule, r.Key, r.ID, r.Attributes = f.Rule, f.Key, f.ID, map[string]string{}
	if !utf8.ValidString(strings.Join(f.Attributes, " ") + " " + strings.Join(f.Key, " ")) {
		return errors.New("the caller is not named in UTF-8")
	}
	for i, text := range f.Attributes {
		if strings.TrimSpace(text) == "" { // or an unset shell variable would widen the command
			return fmt.Errorf("argument %d is empty, and not name=value", i+1)
		}
		if err := admin.ParseCaller(r.Attributes, text, ""); err != nil {
			return fmt.Errorf("argument %d: %w", i+1, err)
		}
	}
	return nil
}

// act adds the caller to request, sends that to a path, and prints the answer.
func (f *operatorFlags) act(path string, request admin.Request, rows func(admin.Answer) [][]string) error {
	if err := f.nameCaller(&request); err != nil {
		return err
	}
	answer, err := f.ask(path, &request)
	if err != nil {
		return err
	}
	return f.print(answer, rows)
}

func (f *operatorFlags) print(answer admin.Answer, rows func(admin.Answer) [][]string) error {
	if answer.Warning != "" {
		fmt.Fprintln(os.Stderr, "weir: warning:", printable(answer.Warning))
	}
	if f.JSON {
		return json.MarshalEncode(jsontext.NewEncoder(os.Stdout), answer)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows(answer) {
		for i := range row {
			row[i] = printable(row[i])
		}
		_, _ = io.WriteString(table, strings.Join(row, "\t")+"\n") // Flush reports it
	}
	return table.Flush()
}

// printable replaces what a terminal could act on.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return utf8.RuneError
		}
		return r
	}, text)
}
