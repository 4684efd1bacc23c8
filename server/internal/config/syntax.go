package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
)

// explainSyntax turns the parser's error into one that names the line's key, the cause and the fix.
// It quotes no value, since one may be a password.
func explainSyntax(text []byte, err error) error {
	bad, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return err
	}
	number, column := bad.Position()
	line := strings.Split(string(text), "\n")[number-1]
	cause := syntaxCause(line, min(column-1, len(line)))
	if cause == "" {
		cause = strings.TrimPrefix(bad.Error(), "toml: ")
	}
	if key := leadingKey.FindStringSubmatch(line); key != nil {
		cause = key[1] + ": " + cause
	}
	return &lineError{number, errors.New(cause)}
}

var (
	leadingKey = regexp.MustCompile(`^[\s\pZ\p{Cf}]*([\w.-]+)[\s\pZ\p{Cf}]*=`)
	// These match a name that is not in quotes, and that has a character which only quotes allow.
	unquotedHeader = regexp.MustCompile(`^\s*\[\s*(\w+)\.([^"'\]]*[^"'\]\w\s.-][^"'\]]*?)\s*\]`)
	unquotedKey    = regexp.MustCompile(`^\s*(?:users\.|groups\.)?([^"'\s=\[]*[^"'\w\s=.\[-][^"'\s=]*?)(?:\.\w+)?\s*=`)
	// unquotedValue matches up to the value, if that is not text in quotes, a list or a table.
	unquotedValue = regexp.MustCompile(`^[^=]*=\s*[^\s"'\[{#]`)
)

// syntaxCause recognises the common mistakes, in a line on which the parser stopped at offset.
func syntaxCause(line string, offset int) string {
	if cause := lookalike(line, offset); cause != "" {
		return cause
	}
	if found := unquotedHeader.FindStringSubmatch(line); found != nil {
		return fmt.Sprintf("a name with other than letters, digits, - and _ needs quotes; write [%s.%q]", found[1], found[2])
	}
	if found := unquotedKey.FindStringSubmatch(line); found != nil {
		return fmt.Sprintf("a name with other than letters, digits, - and _ needs quotes, as in %q", found[1])
	}
	start := unquotedValue.FindStringIndex(line)
	if start != nil && offset >= start[1]-1 {
		return `the value is neither a plain number nor true or false; put text, sizes and times in quotes, as in "30d"`
	}
	return ""
}

// lookalike names a character that a word processor or a web page puts in place of a plain one. The
// parser reports only its first byte, or the end of the line if it was meant to close a quote.
func lookalike(line string, offset int) string {
	code, _, _ := strings.Cut(line, " #")
	stoppedAt, _ := utf8.DecodeRuneInString(line[offset:])
	for _, r := range string(stoppedAt) + code {
		switch {
		case r < utf8.RuneSelf:
		case r == '\u00a0' || r == '\u202f':
			return fmt.Sprintf("the line has a no-break space (%U); type a plain space in its place", r)
		case unicode.IsSpace(r):
			return fmt.Sprintf("the line has a special space (%U); type a plain space in its place", r)
		case unicode.Is(unicode.Quotation_Mark, r):
			return fmt.Sprintf(`the line has a curly quote, %c (%[1]U); type a straight " in its place`, r)
		case unicode.Is(unicode.Dash, r):
			return fmt.Sprintf("the line has a dash, %c (%[1]U); type a plain - in its place", r)
		case unicode.Is(unicode.Cf, r):
			return fmt.Sprintf("the line has an invisible character (%U); type the line again", r)
		}
	}
	return ""
}
