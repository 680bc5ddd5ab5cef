package main

import (
	"fmt"
	"strings"
)

// A table is a Markdown table that is printed once it is whole.
type table struct {
	title, note string
	columns     []string
	rows        [][]string
}

func (t *table) add(cells ...string) { t.rows = append(t.rows, cells) }

// print writes the tables that have rows.
func (h *harness) print(tables ...*table) {
	line := func(cells []string) { fmt.Fprintf(h.out, "| %s |\n", strings.Join(cells, " | ")) }
	for _, t := range tables {
		if len(t.rows) == 0 {
			continue
		}
		fmt.Fprintf(h.out, "\n### %s\n\n", t.title)
		if t.note != "" {
			fmt.Fprintf(h.out, "%s\n\n", t.note)
		}
		line(t.columns)
		fmt.Fprintf(h.out, "|%s\n", strings.Repeat("---|", len(t.columns)))
		for _, row := range t.rows {
			line(row)
		}
	}
}

func (t timing) nsCell() string     { return fmt.Sprintf("%.0f", t.ns) }
func (t timing) rateCell() string   { return fmt.Sprintf("%.0fk", 1e6/t.ns) }
func (t timing) allocsCell() string { return fmt.Sprintf("%.2f", t.allocs) }

// allocationFree allows for the harness's own few allocations a round.
func (t timing) allocationFree() bool { return t.allocs < 0.005 }

func ratioCell(r float64) string { return fmt.Sprintf("%.2fx", r) }

func metCell(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}
