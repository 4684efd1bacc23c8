package placeholder

import (
	"regexp"
	"strings"
)

// operandRole says what an interpreter makes of the arguments that are not options.
type operandRole int

const (
	// scriptFile: the first names a file of code, and ends the interpreter's own options.
	scriptFile operandRole = iota
	// noCode: none is code, and options may follow them.
	noCode
	// firstIsCode: the first is the program, unless an option has given one.
	firstIsCode
	// restIsCode: the first names a host or a database, and the others are code.
	restIsCode
	// lockFile: the first names a file, and the second a program, which ends the interpreter's own options.
	lockFile
	// allIsCode: they are joined into one command line.
	allIsCode
)

// interpreter describes the command line of a program that runs code, and is no POSIX shell.
// Each pattern must match a whole word.
type interpreter struct {
	names string
	// codeOption's value is code. It is the next word, or is attached.
	codeOption string
	// fileOption's value names a file of code.
	fileOption string
	// valueOption takes the next word, and pairOption the next two.
	valueOption, pairOption string
	operands                operandRole
	// joinsRest is set if all the words after codeOption are code.
	joinsRest bool
}

var interpreters = []interpreter{
	{names: `i?python[\d.]*w?|pypy[\d.]*|py`, codeOption: `-[bBdEiIOPqsSuvx]*c`, valueOption: `-[WX]`},
	{names: `perl[\d.]*|raku`, codeOption: `-[acglnpstTuUwWX\d]*[eE]`, valueOption: `-I`},
	{names: `j?ruby[\d.]*`, codeOption: `-[acdlnpsvwW\d]*e`, valueOption: `-[CEIr]`},
	{
		names:       `node|nodejs|bun|tsx|ts-node`,
		codeOption:  `-pe|-[ep]|--eval|--print`,
		valueOption: `-[rC]|--require|--import|--input-type|--loader`,
	},
	{names: `deno`, codeOption: `eval`, joinsRest: true},
	{names: `php[\d.]*`, codeOption: `-[rBRE]`, valueOption: `-[cdz]`},
	{
		names:       `lua[\d.]*|luajit|julia|groovy|scala|racket|elixir|osascript|gnuplot`,
		codeOption:  `-[eE]|--eval`,
		valueOption: `-[ltpJ]|-cp`,
	},
	{names: `r|rscript`, codeOption: `-e`},
	{names: `fish|csh|tcsh|nu|xonsh|elvish|osh|ysh|expect|guile|sage`, codeOption: `-[efilx]*c|--commands?`},
	{
		names:       `powershell|pwsh`,
		codeOption:  `(?i:-c|-com\w*)`,
		fileOption:  `(?i:-f|-file)`,
		valueOption: `(?i:-ex\w*|-ep|-wd|-wo\w*)`,
		joinsRest:   true,
	},
	{names: `cmd`, codeOption: `(?i:/[ck])`, operands: noCode, joinsRest: true},
	{names: `flock`, codeOption: `-c|--command`, valueOption: `-[wE]`, operands: lockFile},
	{names: `su|runuser|sg|script`, codeOption: `-[a-z]*c|--command`, operands: noCode},
	{names: `env`, codeOption: `-S|--split-string`, operands: scriptFile},
	{names: `psql|duckdb`, codeOption: `-[AtXq]*c|--command`, fileOption: `-f|--file`, operands: noCode},
	{
		names:      `mysql|mariadb|mongo|mongosh|octave|octave-cli|emacs`,
		codeOption: `-[BNs]*e|--execute|--eval`,
		operands:   noCode,
	},
	{names: `matlab`, codeOption: `-r|-batch`, operands: noCode},
	{names: `gdb|vim?|nvim`, codeOption: `-c|-ex|--cmd|--eval-command`, operands: noCode},
	{names: `sbatch`, codeOption: `--wrap`, operands: noCode},
	{names: `nix-shell`, codeOption: `--run|--command`, operands: noCode},
	{
		names:       `[gmn]?awk`,
		codeOption:  `-e|--source`,
		fileOption:  `-f|--file`,
		valueOption: `-[Fv]`,
		operands:    firstIsCode,
	},
	{names: `g?sed`, codeOption: `-[Enrsuz]*e|--expression`, fileOption: `-[Enrsuz]*f|--file`, operands: firstIsCode},
	{
		names:       `jq`,
		fileOption:  `-[a-z]*f|--from-file`,
		valueOption: `--indent|-L`,
		pairOption:  `--arg|--argjson|--slurpfile|--rawfile`,
		operands:    firstIsCode,
	},
	{names: `ssh`, valueOption: `-[BbcDEeFIiJLlmOoPpRSWw]`, operands: restIsCode},
	{names: `sqlite3`, codeOption: `--?cmd`, valueOption: `--?(?:init|separator|nullvalue)`, operands: restIsCode},
	{names: `watch|eval|trap|alias|let`, operands: allIsCode},
}

// patterns holds each pattern of the table above, compiled to match the start of a word.
var patterns = compilePatterns()

func compilePatterns() map[string]*regexp.Regexp {
	compiled := map[string]*regexp.Regexp{}
	for _, i := range interpreters {
		for _, pattern := range []string{i.names, i.codeOption, i.fileOption, i.valueOption, i.pairOption} {
			compiled[pattern] = regexp.MustCompile(`^(?:` + pattern + `)`)
			compiled[pattern].Longest()
		}
	}
	return compiled
}

func matches(pattern, word string) bool {
	return word != "" && patterns[pattern].FindString(word) == word
}

// attached reports whether a word is an option together with its value.
func attached(pattern, word string) bool {
	return strings.HasPrefix(word, "-") && pattern != "" && patterns[pattern].FindString(word) != ""
}

// findCode returns the places of the arguments that are code, and whether the code comes from stdin instead.
func (i interpreter) findCode(args []string) (code []int, fromStdin bool) {
	var operands []int
	hasFile := false
	for place := 0; place < len(args); place++ {
		arg := args[place]
		switch {
		case i.operands == restIsCode && len(operands) > 1: // such as the options of ssh's command
			operands = append(operands, place)
		case matches(i.codeOption, arg) && i.joinsRest:
			return placesFrom(place+1, len(args)), false
		case matches(i.codeOption, arg) && place+1 < len(args):
			place++
			code = append(code, place)
		case matches(i.fileOption, arg) && i.operands == scriptFile:
			return code, false
		case matches(i.fileOption, arg):
			place++
			hasFile = true
		case matches(i.valueOption, arg):
			place++
		case matches(i.pairOption, arg):
			place += 2
		case attached(i.codeOption, arg) && !i.joinsRest:
			code = append(code, place)
		case arg == "-" && i.operands == scriptFile:
			return code, code == nil
		case strings.HasPrefix(arg, "-"):
		case i.operands == scriptFile, i.operands == lockFile && len(operands) == 1:
			return code, false
		default:
			operands = append(operands, place)
		}
	}
	hasProgram := hasFile || code != nil
	switch {
	case i.operands == firstIsCode && !hasProgram:
		return operands[:min(1, len(operands))], false
	case i.operands == firstIsCode:
		return code, false
	case i.operands == restIsCode && len(operands) > 1:
		return append(code, operands[1:]...), false
	case i.operands == allIsCode:
		return placesFrom(0, len(args)), false
	}
	return code, !hasProgram
}

func placesFrom(first, end int) []int {
	var places []int
	for place := first; place < end; place++ {
		places = append(places, place)
	}
	return places
}

// findScript is findCode for a POSIX shell.
func findScript(args []string) (code []int, fromStdin bool) {
	inline := false
	stdin := false
	for place := 0; place < len(args); place++ {
		arg := args[place]
		switch {
		case arg == "--rcfile" || arg == "--init-file":
			place++
		case strings.HasPrefix(arg, "--"):
		case strings.HasPrefix(arg, "-") || strings.HasPrefix(arg, "+"):
			inline = inline || strings.Contains(arg, "c")
			stdin = stdin || strings.Contains(arg, "s")
			place += strings.Count(strings.ToLower(arg), "o") // as in -euo pipefail
		case inline:
			return []int{place}, false
		default:
			return nil, stdin
		}
	}
	return nil, true
}
