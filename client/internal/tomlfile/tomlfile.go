// Package tomlfile reads the TOML files that jobc's users write, however their editor saves them, and finds the lines of keys.
package tomlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/pelletier/go-toml/v2/unstable"
	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxSize = 4 << 20

// File is a file's text, in UTF-8 and with LF for each CRLF.
type File struct {
	Path string
	Text []byte
}

// Read reads a file of up to 4 MiB.
func Read(path string) (File, error) {
	f := File{Path: path}
	opened, err := os.Open(path)
	if err != nil {
		return f, err
	}
	defer opened.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(opened, encoding.BOMOverride(transform.Nop)), maxSize+1))
	if err == nil && len(text) > maxSize {
		err = errors.New(path + " is larger than the limit of 4 MiB")
	}
	// TOML keeps a CRLF within a string of several lines, where a shell would take the CR for a part of a word.
	f.Text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	if err != nil {
		return f, err
	}
	return f, f.checkLimits()
}

// Key is the whole path of a table's header or of a key, as it is typed.
type Key struct {
	Path   []string
	offset int
	// value is nil for a header. It is valid only until the next key is yielded.
	value *unstable.Node
}

// keyOf returns the key of a header, or of a key with its value, without the table that it is in.
func keyOf(node *unstable.Node) (key Key) {
	for parts := node.Key(); parts.Next(); {
		key.Path = append(key.Path, string(parts.Node().Data))
		key.offset = int(parts.Node().Raw.Offset)
	}
	if node.Kind == unstable.KeyValue {
		key.value = node.Value()
	}
	return key
}

// Keys yields the headers and keys in the order of the text, up to the first mistake in its syntax. It leaves out those within
// inline tables.
func (f File) Keys(yield func(Key) bool) {
	var parser unstable.Parser
	parser.Reset(f.Text)
	var table []string
	for parser.NextExpression() {
		key := keyOf(parser.Expression())
		if key.value != nil {
			key.Path = slices.Concat(table, key.Path)
		} else {
			table = key.Path
		}
		if !yield(key) {
			return
		}
	}
}

// WithFloatsAsText returns the file with quotes around each number that has a fraction or an exponent, so that a version such
// as 3.10 is not decoded as 3.1. Each key stays on its line.
func (f File) WithFloatsAsText() File {
	var parser unstable.Parser
	parser.Reset(f.Text)
	var quoted []byte
	copied := 0
	var visit func(*unstable.Node)
	visit = func(node *unstable.Node) {
		if node.Kind == unstable.Float {
			at := parser.Range(node.Data)
			quoted = fmt.Appendf(quoted, "%s'%s'", f.Text[copied:at.Offset], bytes.ReplaceAll(node.Data, []byte("_"), nil))
			copied = int(at.Offset + at.Length)
		}
		for children := node.Children(); children.Next(); {
			visit(children.Node())
		}
	}
	for parser.NextExpression() {
		visit(parser.Expression())
	}
	return File{Path: f.Path, Text: append(quoted, f.Text[copied:]...)}
}

// Locate returns the file's path with the line of a key, whose parts have dots between them. For a key that has no line
// of its own, that is the line of the nearest table that has it.
func (f File) Locate(dotted string) string {
	var nearest Key
	longest := 0
	for key := range f.Keys {
		typed := strings.Join(key.Path, ".") + "."
		if strings.HasPrefix(typed, dotted+".") {
			return f.at(key)
		}
		if strings.HasPrefix(strings.ToLower(dotted+"."), strings.ToLower(typed)) && len(typed) > longest {
			nearest = key
			longest = len(typed)
		}
	}
	if longest == 0 {
		return f.Path
	}
	return f.at(nearest)
}

func (f File) at(key Key) string {
	return fmt.Sprint(f.Path, ":", 1+bytes.Count(f.Text[:key.offset], []byte("\n")))
}

// Line returns the text of a line, by its number from 1, without any comment.
func (f File) Line(number int) string {
	lines := strings.Split(string(f.Text), "\n")
	line, _, _ := strings.Cut(lines[min(max(number, 1), len(lines))-1], " #")
	return line
}

// Lookalike says how to mend a line that has a character which only looks like one of TOML's. It returns "" if there is none.
func Lookalike(line string) string {
	for _, r := range line {
		switch {
		case r == '\r':
			return "its lines end in CR alone; save it with LF or CRLF"
		case r <= unicode.MaxASCII:
		case unicode.Is(unicode.Quotation_Mark, r):
			return fmt.Sprintf(`the line has a curly quote, %c; type a straight " in its place`, r)
		case unicode.In(r, unicode.Zs, unicode.Cf):
			return fmt.Sprintf("the line has a no-break space or the like (%U); type the line again", r)
		}
	}
	return ""
}
