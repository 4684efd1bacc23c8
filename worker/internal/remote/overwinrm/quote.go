package overwinrm

import (
	"fmt"
	"regexp"
	"strings"
	"unicode/utf16"
)

// The longest command lines, in UTF-16 units.
const (
	maxCommand      = 32766
	maxBatchCommand = 8191
)

var (
	// Windows drops the dots and spaces that end a name.
	batchFile = regexp.MustCompile(`(?i)\.(bat|cmd)[. ]*$`)
	// cmd.exe acts on these inside quotes too, or when the batch file uses the argument.
	batchSyntax = regexp.MustCompile(`[\x00-\x1f"%!^&|<>]`)
	batchPlain  = regexp.MustCompile(`^[\w.:/\\+-]+$`)
	// Backslashes are special only before a quote, which includes the closing one.
	beforeQuote = regexp.MustCompile(`(\\*)"`)
	atEnd       = regexp.MustCompile(`(\\+)$`)
)

// commandLine returns the program to start and the text that follows its name. cmd is the path of cmd.exe.
func commandLine(program string, args []string, cmd string) (_, arguments string, err error) {
	limit := maxCommand
	if batchFile.MatchString(program) {
		arguments, err = quoteBatch(program, args)
		if err != nil {
			return "", "", err
		}
		program = cmd
		limit = maxBatchCommand
	} else {
		words := make([]string, len(args))
		for i, arg := range args {
			words[i] = quote(arg)
		}
		arguments = strings.Join(words, " ")
	}
	if length := len(utf16.Encode([]rune(`"` + program + `" ` + arguments))); length > limit {
		return "", "", fmt.Errorf("its command line has %d characters, and Windows allows it %d; pass the rest in a file", length, limit)
	}
	return program, arguments, nil
}

// quote is the inverse of CommandLineToArgvW.
func quote(arg string) string {
	if arg != "" && !strings.ContainsAny(arg, " \t\n\v\r\"") {
		return arg
	}
	return `"` + atEnd.ReplaceAllString(beforeQuote.ReplaceAllString(arg, `$1$1\"`), `$1$1`) + `"`
}

// quoteBatch returns the arguments for cmd.exe, which has no way to escape everything.
func quoteBatch(program string, args []string) (string, error) {
	words := append([]string{program}, args...)
	for i, word := range words {
		found := batchSyntax.FindString(word)
		if found != "" {
			return "", fmt.Errorf("%.100q cannot be passed safely to a batch file, since cmd.exe acts on %q; use a variable or a file", word, found)
		}
		if i > 0 && batchPlain.MatchString(word) {
			continue
		}
		if strings.HasSuffix(word, `\`) { // a program that it is handed on to would miss the closing quote
			return "", fmt.Errorf("%.100q cannot be passed safely to a batch file, since it needs quotes and ends with a backslash; leave that out", word)
		}
		words[i] = `"` + word + `"`
	}
	return `/d /v:off /s /c "` + strings.Join(words, " ") + `"`, nil
}
