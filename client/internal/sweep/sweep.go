// Package sweep makes the rows of a sweep from what a user gives jobc: a file of rows, and lists of values to combine.
//
// A file is read as people and spreadsheets really save one. It gives the same rows as a clean file would, or an error
// that names the cause and the line. Values stay text: nothing is trimmed, converted or dropped, but for blank rows.
package sweep

import (
	"encoding/csv"
	"fmt"
	"slices"
	"strings"
)

// MaxRows is the most members that an array may have.
const MaxRows = 100_000

// Table is a sweep's rows. Each has one value for each column.
type Table struct {
	Columns []string
	Rows    [][]string
}

// Vary returns the table of one column that a text such as "lr=0.1,0.01" describes. A value with a comma is written
// in double quotes.
func Vary(text string) (Table, error) {
	name, list, hasList := strings.Cut(text, "=")
	name = strings.TrimSpace(name)
	if !hasList || name == "" || strings.TrimSpace(list) == "" {
		return Table{}, fmt.Errorf("%q is not a name with its values; write one such as lr=0.1,0.01", text)
	}
	reader := csv.NewReader(strings.NewReader(list))
	reader.TrimLeadingSpace = true
	reader.FieldsPerRecord = -1
	lines, err := reader.ReadAll()
	if err != nil {
		return Table{}, fmt.Errorf(`the values of %s have a stray quote; put a value that has a comma or a quote in quotes, as in "a,b" or "5"" disk"`, name)
	}

	table := Table{Columns: []string{name}}
	for _, value := range slices.Concat(lines...) {
		table.Rows = append(table.Rows, []string{value})
	}
	// An unset shell variable, or a comma too many, must not add a member.
	unquotedEmpty := slices.ContainsFunc(table.Rows, func(row []string) bool { return row[0] == "" }) && !strings.Contains(list, `""`)
	if unquotedEmpty {
		return Table{}, fmt.Errorf(`one of the values of %s is empty; if that is meant, write it as ""`, name)
	}
	return table, nil
}

// Combine returns each combination of one row from each table. The last table's rows change fastest.
func Combine(tables []Table) (Table, error) {
	var combined Table
	count := 1
	for _, table := range tables {
		for _, column := range table.Columns {
			if slices.Contains(combined.Columns, column) {
				return Table{}, fmt.Errorf("%s is given twice; list all its values in one place", column)
			}
			combined.Columns = append(combined.Columns, column)
		}
		count *= len(table.Rows)
		if count > MaxRows {
			return Table{}, fmt.Errorf("the combinations are more than the 100,000 members that an array may have")
		}
	}

	combined.Rows = [][]string{nil}
	for _, table := range tables {
		var longer [][]string
		for _, start := range combined.Rows {
			for _, rest := range table.Rows {
				longer = append(longer, slices.Concat(start, rest))
			}
		}
		combined.Rows = longer
	}
	return combined, nil
}
