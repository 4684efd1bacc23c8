// Package placeholder fills {index} and {item} into the arguments of an array's members.
//
// Admission compiles an array's command into a [Template] once, and the queue stores that and fills it in
// for each member. An item is somebody's data, so it must never be read as code:
//
//   - In a plain argument, {item} becomes the item itself.
//   - In the script of a shell, it becomes a reference to $JOB_ITEM, quoted to suit its place.
//   - In any other code, such as that of python -c, it is refused.
//
// Code that is only {item} is the exception: it asks for each item to be run.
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
)

// Template is an array's arguments, with marks where its members differ.
type Template []string

// Fill returns one member's arguments.
func (t Template) Fill(index int64, item string) []string {
	values := strings.NewReplacer(indexMark, strconv.FormatInt(index, 10), itemMark, item, quotedItemMark, shellescape.Quote(item))
	return replaceInEach(t, values)
}

// ItemUses returns how many copies of its item a member's arguments hold.
func (t Template) ItemUses() int {
	uses := 0
	for _, arg := range t {
		uses += strings.Count(arg, itemMark) + strings.Count(arg, quotedItemMark)
	}
	return uses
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
	// NoVariables is set where whoever runs the members may not give them $JOB_ITEM, as in an external pool.
	NoVariables bool
}

// Compile returns a command's template. Its errors are for the submitter, and say what to write instead.
func Compile(c Command) (Template, error) {
	if slices.ContainsFunc(c.Args, func(arg string) bool { return strings.ContainsRune(arg, 0) }) {
		return nil, errors.New("an argument contains a NUL byte")
	}
	words := append([]string{c.Program}, replaceInEach(c.Args, marker)...)
	if !c.HasItems && slices.ContainsFunc(words[1:], hasItem) {
		return nil, errors.New("the command has {item}, and an array of a range has no items; " +
			"write {index} for a member's number, or {{item}} for a literal {item}, or give items with --each-line")
	}
	call := findCall(words)
	if len(call.code) == 1 && strings.TrimSpace(words[call.code[0]]) == itemMark {
		return words[1:], nil
	}
	for _, place := range call.code {
		compiled, err := compileCode(words[place], call, c.NoVariables)
		if err != nil {
			return nil, err
		}
		words[place] = compiled
	}
	return words[1:], nil
}

// compileCode takes one argument that an interpreter reads as code.
func compileCode(code string, call call, noVariables bool) (string, error) {
	if !call.isShell || !call.keepsVariables {
		return code, checkCode(code, call)
	}
	script, err := compileScript(code, call.interpreter)
	if err != nil {
		return "", err
	}
	if noVariables && hasItem(code) {
		script = itemVariable + "=" + quotedItemMark + "; " + script
	}
	return script, nil
}

// ownIndex matches code that has a variable called index, which Python and Ruby write as {index} within a string.
var ownIndex = regexp.MustCompile(`\bindex\s*(?:,[\w\s,]*)?(?::?=[^=]|\bin\b|[|:])|[,(|]\s*index\s*[)|]|\bas\s+index\b`)

// checkCode refuses the placeholders that cannot be filled into code that this package does not parse.
func checkCode(code string, call call) error {
	if hasItem(code) {
		return readAsCode("by " + call.interpreter)
	}
	if !call.isShell && strings.Contains(code, indexMark) && ownIndex.MatchString(code) {
		return fmt.Errorf("the code for %s has both {index} and a variable called index; "+
			"write {{index}} for that variable, and read the member's number from $JOB_INDEX", call.interpreter)
	}
	return nil
}

func hasItem(text string) bool { return strings.Contains(text, itemMark) }

// readAsCode returns the refusal of an {item} in a place where it would not stay text.
func readAsCode(where string) error {
	return fmt.Errorf("{item} would be read as code %s; read the variable $JOB_ITEM there instead, "+
		"or pass {item} as an argument after the code; a literal {item} is written {{item}}", where)
}
