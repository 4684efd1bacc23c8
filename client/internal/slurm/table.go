package slurm

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jobd/jobd/client/internal/escape"
	"github.com/jobd/jobd/client/internal/slurm/options"
)

// field is something that a table can show of each of its rows.
type field[Row any] struct {
	// letter names it after a %, and name in a list of fields. Either may be empty.
	letter, name string
	header       string
	// width is that of its column in the tables of sacct and sacctmgr, by default. It is negative for one that is set left.
	width int
	// uncut is set for a field whose values may overflow their column.
	uncut bool
	value func(Row) string
}

// column is a field with its layout, and the text that follows it.
type column[Row any] struct {
	field[Row]
	// size is 0 for a column that is as wide as each value.
	size    int
	toRight bool
	// fitted is set for a column that is to be as wide as its widest value.
	fitted bool
	suffix string
}

// table is what a format says.
type table[Row any] struct {
	prefix  string
	columns []column[Row]
	// cutMark ends a value that is too long for its column.
	cutMark string
	// delimiter, unless it is empty, is escaped in each value.
	delimiter string
	// underlined is set for a table that has a line of dashes beneath its header.
	underlined bool
}

func (t table[Row]) shows(name string) bool {
	return slices.ContainsFunc(t.columns, func(c column[Row]) bool { return c.name == name })
}

func (t table[Row]) write(out io.Writer, rows []Row, withHeader bool) {
	for i, c := range t.columns {
		if c.fitted {
			t.columns[i].size = c.widestOf(rows)
		}
	}
	if withHeader {
		t.writeLine(out, func(c column[Row]) string { return c.fit(c.header, "") })
	}
	if withHeader && t.underlined {
		t.writeLine(out, func(c column[Row]) string { return strings.Repeat("-", c.size) })
	}
	for _, row := range rows {
		t.writeLine(out, func(c column[Row]) string {
			value := escape.Printable(c.value(row))
			if t.delimiter != "" && !c.uncut {
				value = strings.ReplaceAll(value, t.delimiter, fmt.Sprintf(`\x%02x`, t.delimiter))
			}
			if c.uncut && len(value) > c.size {
				return value
			}
			return c.fit(value, t.cutMark)
		})
	}
}

func (t table[Row]) writeLine(out io.Writer, cell func(column[Row]) string) {
	line := t.prefix
	for _, c := range t.columns {
		line += cell(c) + c.suffix
	}
	fmt.Fprintln(out, line)
}

func (c column[Row]) widestOf(rows []Row) int {
	size := len(c.header)
	for _, row := range rows {
		size = max(size, len(c.value(row)))
	}
	return size
}

// fit pads or cuts a text to the column's size.
func (c column[Row]) fit(text, cutMark string) string {
	switch {
	case c.size == 0:
		return text
	case utf8.RuneCountInString(text) > c.size:
		return fmt.Sprintf("%.*s%s", c.size-len(cutMark), text, cutMark)
	case c.toRight:
		return fmt.Sprintf("%*s", c.size, text)
	}
	return fmt.Sprintf("%-*s", c.size, text)
}

// describeFields lists some for a command's help.
func describeFields[Row any](fields []field[Row]) string {
	var words []string
	for _, f := range fields {
		if f.letter == "" {
			words = append(words, f.name)
		} else {
			words = append(words, "%"+f.letter+"|"+f.name)
		}
	}
	return options.Section("Fields", strings.Join(words, " "))
}

// sortRows orders rows by a list of letters, each perhaps after a - or +. special has the orders that are not that of a field's text.
func sortRows[Row any](rows []Row, list string, fields []field[Row], special map[string]func(a, b Row) int) error {
	for _, key := range slices.Backward(options.Split(list)) {
		letter := strings.TrimLeft(key, "+-")
		i := slices.IndexFunc(fields, func(f field[Row]) bool { return f.letter == letter || strings.EqualFold(f.name, letter) })
		if i < 0 || letter == "" {
			return fmt.Errorf("cannot sort by %.20q; --help lists the fields", key)
		}
		compare := special[fields[i].letter]
		if compare == nil {
			compare = func(a, b Row) int { return compareTexts(fields[i].value(a), fields[i].value(b)) }
		}
		if key[0] == '-' {
			slices.SortStableFunc(rows, func(a, b Row) int { return compare(b, a) })
		} else {
			slices.SortStableFunc(rows, compare)
		}
	}
	return nil
}

// compareTexts puts the shorter first of two that begin with digits, which orders numbers and lengths of time.
func compareTexts(a, b string) int {
	isNumeric := func(text string) bool { return text != "" && text[0] >= '0' && text[0] <= '9' }
	if isNumeric(a) && isNumeric(b) && len(a) != len(b) {
		return cmp.Compare(len(a), len(b))
	}
	return strings.Compare(a, b)
}

// always returns the value of a field that is the same in each row.
func always[Row any](text string) func(Row) string { return func(Row) string { return text } }

// orNull returns what Slurm prints for a text that is not set.
func orNull(text string) string { return cmp.Or(text, "(null)") }
