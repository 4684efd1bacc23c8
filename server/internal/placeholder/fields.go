package placeholder

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// fieldMark matches the mark of any field, in its plain form.
var fieldMark = regexp.MustCompile(itemMark + `|` + valueMark + `\d+;`)

// field is a piece of a member's data: its item, or its value for one of a sweep's columns.
type field struct {
	// name is what the user writes in braces.
	name     string
	variable string
	// mark stands for the text as it is, and quotedMark for the text as one word of a shell's.
	mark, quotedMark string
}

var itemField = field{name: "item", variable: "JOB_ITEM", mark: itemMark, quotedMark: quotedItemMark}

func columnField(columns []string, i int) field {
	return field{
		name:       columns[i],
		variable:   "JOB_" + Variable(columns, i),
		mark:       valueMark + strconv.Itoa(i) + ";",
		quotedMark: quotedValueMark + strconv.Itoa(i) + ";",
	}
}

var variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// Variable returns the name, without its JOB_, of the variable that holds a member's value for one of some columns.
func Variable(columns []string, i int) string {
	if variableName.MatchString(columns[i]) {
		return "VALUE_" + columns[i]
	}
	return "VALUE_" + strconv.Itoa(i+1)
}

// reference makes a script fail, rather than go on with an empty text, if the variable has been lost.
func (f field) reference() string { return "${" + f.variable + "?}" }

// errorf returns an error in whose format %[1]s is the field's name, and %[2]s its variable. Further arguments follow.
func (f field) errorf(format string, more ...any) error {
	return fmt.Errorf(format, append([]any{f.name, f.variable}, more...)...)
}

// readAsCode returns the refusal of a placeholder in a place where it would not stay text.
func (f field) readAsCode(where string) error {
	return f.errorf("{%[1]s} would be read as code %[3]s; read the variable $%[2]s there instead, "+
		"or pass {%[1]s} as an argument after the code; a literal {%[1]s} is written {{%[1]s}}", where)
}

// fields are those that one array's members have, by their marks.
type fields map[string]field

func fieldsOf(columns []string) fields {
	all := fields{itemMark: itemField}
	for i := range columns {
		f := columnField(columns, i)
		all[f.mark] = f
	}
	return all
}

// first returns the first field whose mark is in a text, and whether there is any.
func (fs fields) first(text string) (field, bool) {
	f, found := fs[fieldMark.FindString(text)]
	return f, found
}

// restore returns a text with the placeholders that its marks stand for.
func (fs fields) restore(text string) string {
	text = fieldMark.ReplaceAllStringFunc(text, func(mark string) string { return "{" + fs[mark].name + "}" })
	return strings.ReplaceAll(text, indexMark, "{index}")
}

func hasField(text string) bool { return fieldMark.MatchString(text) }
