package options

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
)

// Header is the comments at the top of a batch script.
type Header struct {
	// Flags are those of its #SBATCH lines.
	Flags Values
	// ForeignLine is the number of its first #PBS or #BSUB line, or 0.
	ForeignLine int
}

// ReadHeader reads a script up to its first line that is neither blank nor a comment.
func (t Table) ReadHeader(script []byte) (Header, error) {
	var header Header
	number := 0
	for line := range bytes.Lines(script) {
		number++
		text := string(line)
		trimmed := strings.TrimSpace(text)
		if trimmed != "" && trimmed[0] != '#' {
			break
		}
		isForeign := strings.HasPrefix(text, "#PBS") || strings.HasPrefix(text, "#BSUB")
		if isForeign && header.ForeignLine == 0 {
			header.ForeignLine = number
		}
		directive, isDirective := strings.CutPrefix(text, "#SBATCH")
		if strings.HasPrefix(text, "#SLURM -") { // an old spelling
			directive, isDirective = strings.CutPrefix(text, "#SLURM")
		}
		if !isDirective {
			continue
		}
		flags, err := t.parseDirective(directive)
		if err != nil {
			return header, errorf("line %d of the script: %v", number, err)
		}
		header.Flags = append(header.Flags, flags...)
	}
	return header, nil
}

func (t Table) parseDirective(text string) (Values, error) {
	words, err := splitWords(text)
	if err != nil {
		return nil, err
	}
	flags, operands, err := t.Parse(words)
	switch {
	case err != nil || len(operands) == 0:
		return flags, err
	case strings.EqualFold(operands[0], "hetjob") || strings.EqualFold(operands[0], "packjob"):
		return nil, errors.New("heterogeneous jobs are not supported")
	}
	return nil, fmt.Errorf("%+.60q is neither a flag nor a flag's value", operands[0])
}

// splitWords takes quotes and backslashes as a shell does, and expands nothing. Outside quotes, a # begins a comment
// even within a word.
func splitWords(text string) (words []string, _ error) {
	var word []byte
	var quote byte
	var inWord, escaped bool
	for _, c := range []byte(strings.TrimSpace(text) + " ") {
		switch {
		case escaped:
			word = append(word, c)
			escaped = false
		case c == '\\':
			escaped = true
			inWord = true
		case quote != 0 && c == quote:
			quote = 0
		case quote != 0:
			word = append(word, c)
		case c == '"' || c == '\'':
			quote = c
			inWord = true
		case c != ' ' && c != '\t' && c != '#':
			word = append(word, c)
			inWord = true
		default:
			if inWord {
				words = append(words, string(word))
			}
			if c == '#' {
				return words, nil
			}
			word = nil
			inWord = false
		}
	}
	if inWord {
		return nil, errors.New("a quote is not closed, or the line ends in a backslash")
	}
	return words, nil
}
