package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
)

// newTable returns a writer that lines up tab-separated columns. It must be flushed.
func newTable(out io.Writer) *tabwriter.Writer {
	return tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
}

// writeRow adds a row to a table. The cells must be printable.
func writeRow(table *tabwriter.Writer, cells ...any) {
	for i, cell := range cells {
		if i > 0 {
			fmt.Fprint(table, "\t")
		}
		fmt.Fprint(table, cell)
	}
	fmt.Fprintln(table)
}

// cell returns a printable cell that lists some values, or "-" for none.
func cell(values ...string) string { return printable(cmp.Or(strings.Join(values, ","), "-")) }

// columns lines rows up, and returns them as lines.
func columns(rows ...[]string) []string {
	var text strings.Builder
	table := newTable(&text)
	for _, row := range rows {
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	_ = table.Flush() // writing to a Builder cannot fail
	return strings.Split(strings.TrimSuffix(text.String(), "\n"), "\n")
}

// sheet prints one labelled value to a line, with the values lined up. It must be flushed.
type sheet struct{ *tabwriter.Writer }

func newSheet() sheet { return sheet{newTable(os.Stdout)} }

// add writes a row for each value that is not empty.
func (s sheet) add(label string, values ...string) {
	for _, value := range values {
		if value != "" {
			fmt.Fprintf(s, "%s:\t%s\n", label, printable(value))
		}
	}
}

// pairs returns labels as KEY=VALUE, in order.
func pairs(labels map[string]string) (all []string) {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		all = append(all, key+"="+labels[key])
	}
	return all
}
