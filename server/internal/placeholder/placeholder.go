// Package placeholder fills {index}, {item} and a sweep's {COLUMN}s into the arguments of an array's members.
//
// Admission compiles an array's command into a [Template] once, and the queue stores that and fills it in
// for each member. An item is somebody's data, so it must never be read as code:
//
//   - In a plain argument, {item} becomes the item itself.
//   - In the script of a shell, it becomes a reference to $JOB_ITEM, quoted to suit its place.
//   - In any other code, such as that of python -c, it is refused.
//
// Code that is only {item} is the exception: it asks for each item to be run. A sweep's values go by the same rules.
package placeholder

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"al.essio.dev/pkg/shellescape"
)

// These marks stand for a member's values in a template. They are stored, so they must not change.
// No argument can hold a NUL byte, so no user's text is taken for one.
const (
	indexMark      = "\x00i"
	itemMark       = "\x00t"
	quotedItemMark = "\x00q" // the item as one word of a shell's
	// These two are followed by a column's place, from 0, and a semicolon.
	valueMark       = "\x00v"
	quotedValueMark = "\x00w"
)

// anyMark matches each of those.
var anyMark = regexp.MustCompile(`\x00(?:[itq]|[vw]\d+;)`)

var errNUL = errors.New("an argument or a variable contains a NUL byte")

func hasNUL(text string) bool { return strings.ContainsRune(text, 0) }

// Member is what one member fills a template with.
type Member struct {
	Index int64
	Item  string
	// Values has one for each of a sweep's columns.
	Values []string
}

// textFor returns what a mark stands for, before any quoting.
func (m Member) textFor(mark string) string {
	switch mark {
	case indexMark:
		return strconv.FormatInt(m.Index, 10)
	case itemMark, quotedItemMark:
		return m.Item
	}
	place, _ := strconv.Atoi(mark[len(valueMark) : len(mark)-1]) // the pattern allows only digits
	return m.Values[place]
}

// Template is an array's arguments, with marks where its members differ.
type Template []string

// Fill returns one member's arguments.
func (t Template) Fill(m Member) []string {
	var filled []string
	for _, arg := range t {
		filled = append(filled, anyMark.ReplaceAllStringFunc(arg, func(mark string) string {
			if mark == quotedItemMark || strings.HasPrefix(mark, quotedValueMark) {
				return shellescape.Quote(m.textFor(mark))
			}
			return m.textFor(mark)
		}))
	}
	return filled
}

// Growth returns about how many bytes a member's data adds to the template, without making them.
func (t Template) Growth(m Member) (bytes int) {
	for _, arg := range t {
		for _, mark := range anyMark.FindAllString(arg, -1) {
			bytes += len(m.textFor(mark))
		}
	}
	return bytes
}

// Verbatim returns the template of an array that was stored without one, as in version 3 of the database.
// Each {index} and {item} in it stands for the value as it is.
func Verbatim(args []string) Template {
	return replaceInEach(args, strings.NewReplacer("{index}", indexMark, "{item}", itemMark))
}

func replaceInEach(args []string, replacer *strings.Replacer) []string {
	var replaced []string
	for _, arg := range args {
		replaced = append(replaced, replacer.Replace(arg))
	}
	return replaced
}

// marker turns the placeholders into marks. It undoubles {{item}}, and passes over a script's own ${item}.
var marker = strings.NewReplacer(
	"{{index}}", "{index}", "${index}", "${index}", "{index}", indexMark,
	"{{item}}", "{item}", "${item}", "${item}", "{item}", itemMark,
)

// Command is what an array runs.
type Command struct {
	Program string
	Args    []string
	// HasItems is false for an array that is a range of indexes.
	HasItems bool
	// Columns is set for a sweep.
	Columns []string
	// Shell, which may be empty, is the submitter's $SHELL. What follows its -c is code, whatever its name.
	Shell string
	// NoVariables is set where whoever runs the members may not give them $JOB_ITEM, as in an external pool.
	NoVariables bool
}

// Compile returns a command's template. Its errors are for the submitter, and say what to write instead.
func Compile(c Command) (Template, error) {
	words, err := c.markedWords()
	if err != nil {
		return nil, err
	}
	return c.compileWords(words, fieldsOf(c.Columns))
}

// compileWords takes the program and its arguments with their marks, and returns the template of the arguments.
func (c Command) compileWords(words []string, known fields) (Template, error) {
	call := c.findCall(words)
	if len(call.code) == 1 && isOneField(words[call.code[0]]) {
		return words[1:], nil
	}
	for _, place := range call.code {
		compiled, err := compileCode(words[place], call, known, c.NoVariables)
		if err != nil {
			return nil, err
		}
		words[place] = compiled
	}
	return words[1:], nil
}

func (c Command) findCall(words []string) call {
	found := findCall(words)
	runsUnknownShell := found.interpreter == "" && c.Program == c.Shell && len(words) > 2 && words[1] == "-c"
	if runsUnknownShell {
		return call{interpreter: programName(c.Shell), code: []int{2}}
	}
	return found
}

// markedWords returns the program and its arguments, with marks for the placeholders.
func (c Command) markedWords() ([]string, error) {
	if len(c.Columns) > 0 {
		words, err := CompileText(append([]string{c.Program}, c.Args...), c.Columns)
		if err != nil {
			return nil, err
		}
		if anyMark.MatchString(words[0]) {
			return nil, errors.New("the program's own name cannot have a placeholder; put env before it")
		}
		words[0] = c.Program
		return words, nil
	}

	if slices.ContainsFunc(c.Args, hasNUL) {
		return nil, errNUL
	}
	words := append([]string{c.Program}, replaceInEach(c.Args, marker)...)
	if !c.HasItems && slices.ContainsFunc(words[1:], hasField) {
		return nil, errors.New("the command has {item}, and an array of a range has no items; " +
			"write {index} for a member's number, or {{item}} for a literal {item}, or give items with --each-line")
	}
	return words, nil
}

func isOneField(code string) bool {
	code = strings.TrimSpace(code)
	return code != "" && fieldMark.FindString(code) == code
}

// compileCode takes one argument that an interpreter reads as code.
func compileCode(code string, call call, known fields, noVariables bool) (string, error) {
	if !call.isShell || !call.keepsVariables {
		return code, checkCode(code, call, known)
	}
	script, err := compileScript(code, call.interpreter, known)
	if err != nil || !noVariables {
		return script, err
	}
	var assignments string
	for _, mark := range slices.Compact(slices.Sorted(slices.Values(fieldMark.FindAllString(code, -1)))) {
		assignments += known[mark].variable + "=" + known[mark].quotedMark + "; "
	}
	return assignments + script, nil
}

// ownIndex matches code that has a variable called index, which Python and Ruby write as {index} within a string.
var ownIndex = regexp.MustCompile(`\bindex\s*(?:,[\w\s,]*)?(?::?=[^=]|\bin\b|[|:])|[,(|]\s*index\s*[)|]|\bas\s+index\b`)

// checkCode refuses the placeholders that cannot be filled into code that this package does not parse.
func checkCode(code string, call call, known fields) error {
	if f, found := known.first(code); found {
		return f.readAsCode("by " + call.interpreter)
	}
	if !call.isShell && strings.Contains(code, indexMark) && ownIndex.MatchString(code) {
		return fmt.Errorf("the code for %s has both {index} and a variable called index; "+
			"write {{index}} for that variable, and read the member's number from $JOB_INDEX", call.interpreter)
	}
	return nil
}
