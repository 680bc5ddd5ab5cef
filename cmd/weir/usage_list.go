package main

import (
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/server/admin"
)

type listFlags struct {
	List  bool   `group:"History" env:"-" help:"List the fleet's callers by use or, if one is named, that caller's history."`
	Since string `group:"History" env:"-" placeholder:"WHEN" help:"From when: 36h, 30d, a date or an RFC 3339 time. By default, all that is kept."`
	Until string `group:"History" env:"-" placeholder:"WHEN" help:"Up to when, not counting that hour or day. By default, now."`
	By    string `group:"History" env:"-" placeholder:"hour|day" help:"A row for each hour or day, in UTC."`
	Order string `group:"History" env:"-" placeholder:"cost" help:"What to rank by: cost, requests, refused, shadowed, or quota for the nearest to their limit."`
	Top   int    `group:"History" env:"-" placeholder:"N" help:"How many callers to list. By default 100, and with --csv all."`
	CSV   bool   `group:"History" env:"-" name:"csv" help:"Print CSV."`
}

func (c *usageCommand) list() error {
	switch {
	case !c.List:
		return errors.New("--since, --until, --by, --order, --top and --csv are for the history; add --list")
	case c.CSV && c.JSON:
		return errors.New("give --csv or --json, not both")
	}
	var caller admin.Request
	if err := c.nameCaller(&caller); err != nil {
		return err
	}
	path, request := admin.HistoryPath, admin.HistoryRequest{
		Rule: caller.Rule, Key: caller.Key, ID: caller.ID, Attributes: caller.Attributes,
		Since: c.Since, Until: c.Until, By: c.By, Order: c.Order, Top: c.Top,
	}
	if c.namesCaller() {
		path = admin.CallerHistoryPath
	} else if c.CSV && c.Top == 0 {
		request.Top = -1
	}
	var answer admin.HistoryAnswer
	switch err := call(&c.adminClient, path, &request, &answer, 5*time.Minute); {
	case err != nil:
		return err
	case answer.Rules == nil:
		return errNotAdmin
	case len(answer.Rules) == 0:
		return errors.New("no rule keeps a history; add `history: 30d` to one in the policy")
	case c.namesCaller() && len(answer.Series) == 0:
		return fmt.Errorf("no rule that counts this caller keeps a history; those that do are %s", strings.Join(answer.Rules, ", "))
	}
	return c.printHistory(answer)
}

func (c *usageCommand) printHistory(answer admin.HistoryAnswer) error {
	if answer.Warning != "" {
		fmt.Fprintln(os.Stderr, "weir: warning:", printable(answer.Warning))
	}
	if answer.More > 0 {
		defer fmt.Fprintf(os.Stderr, "weir: there are %d more callers; raise --top to see them\n", answer.More)
	}
	if c.JSON {
		return json.MarshalEncode(jsontext.NewEncoder(os.Stdout), answer)
	}
	rows := answer.Callers
	for _, series := range answer.Series {
		for _, p := range series.Points {
			rows = append(rows, admin.HistoryRow{Caller: series.Caller, Start: p.Start, Use: p.Use, Unit: series.Unit})
		}
	}
	if c.CSV {
		return writeHistoryCSV(rows, answer.LeftOut)
	}
	return c.print(admin.Answer{}, func(admin.Answer) [][]string { return historyTable(rows, c.By != "" || c.namesCaller()) })
}

func historyTable(rows []admin.HistoryRow, overTime bool) [][]string {
	last := "USED"
	if overTime {
		last = "FROM"
	}
	table := [][]string{{"RULE", "CALLER", "ID", "ADMITTED", "REFUSED", "SHADOWED", "COST", last}}
	for _, r := range rows {
		switch last = "-"; {
		case overTime:
			last = timeCell(r.Start)
		case r.Limit > 0:
			last = amount(r.Used, r.Unit) + " of " + amount(r.Limit, r.Unit)
		}
		table = append(table, slices.Concat([]string{r.Rule, r.Key, r.ID}, requestCells(r.Use), []string{amount(r.Cost, r.Unit), last}))
	}
	return table
}

// writeHistoryCSV prints rows, and one with no id for what each rule left out.
func writeHistoryCSV(rows []admin.HistoryRow, leftOut []admin.LeftOut) error {
	for _, l := range leftOut {
		rows = append(rows, admin.HistoryRow{Caller: admin.Caller{Rule: l.Rule, Key: "(left out)"}, Use: l.Use, Unit: l.Unit})
	}
	w := csv.NewWriter(os.Stdout)
	_ = w.Write([]string{"start", "rule", "caller", "id", "admitted", "refused", "shadowed", "cost", "unit"}) // Error reports it
	for _, r := range rows {
		names := []string{timeCell(r.Start), textCell(r.Rule), textCell(r.Key), textCell(r.ID)}
		cost := strings.Replace(amount(r.Cost, r.Unit), "$", "", 1)
		_ = w.Write(slices.Concat(names, requestCells(r.Use), []string{cost, textCell(r.Unit)}))
	}
	w.Flush()
	return w.Error()
}

// textCell keeps a spreadsheet from taking text for a formula.
func textCell(text string) string {
	if strings.IndexAny(strings.TrimLeft(text, " "), "=+-@\t\r") == 0 {
		return "'" + text
	}
	return text
}

func timeCell(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Format(time.RFC3339)
}

func requestCells(u admin.Use) []string {
	return []string{strconv.FormatInt(u.Admitted, 10), strconv.FormatInt(u.Refused, 10), strconv.FormatInt(u.Shadowed, 10)}
}

var inDollars = weir.MustLimit("$1/day")

// amount returns a cost as people read it. One is negative if it refunds the charge of an earlier hour.
func amount(units int64, unit string) string {
	switch {
	case unit == "":
		return strconv.FormatInt(units, 10)
	case units < 0:
		return "-" + inDollars.Amount(-units)
	}
	return inDollars.Amount(units)
}
