package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/pelletier/go-toml/v2"
	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// readConfig returns what config.toml says, or nothing if there is no such file.
func readConfig() (c connection, err error) {
	path := filepath.Join(configDir(), "config.toml")
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	}
	if err != nil {
		return c, err
	}
	text, _, err = transform.Bytes(encoding.BOMOverride(encoding.UTF8.NewDecoder()), text)
	if err == nil {
		err = toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&c)
	}
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		return c, fmt.Errorf("%s:%d: unknown key %q; the keys are the connection flags of jobc --help, with _ for -", path, line, unknown.Errors[0].Key()[0])
	}
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := bad.Position()
		lines := strings.Split(string(text), "\n")
		return c, fmt.Errorf("%s:%d: %s", path, line, configMistake(lines[line-1], bad))
	}
	if err != nil {
		return c, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// configMistake says how to mend the line that the decoder refused. The decoder's own words name
// Go's types, and only the first byte of a character.
func configMistake(line string, bad *toml.DecodeError) string {
	line, _, _ = strings.Cut(line, " #")
	for _, r := range line {
		switch {
		case r <= unicode.MaxASCII:
		case unicode.Is(unicode.Quotation_Mark, r):
			return fmt.Sprintf(`the line has a curly quote, %c; type a straight " in its place`, r)
		case unicode.In(r, unicode.Zs, unicode.Cf):
			return fmt.Sprintf("the line has a no-break space or the like (%U); type the line again", r)
		}
	}
	key, _, hasValue := strings.Cut(line, "=")
	key = strings.TrimSpace(key)
	validAlone := toml.Unmarshal([]byte(line), new(connection)) == nil
	switch {
	case !hasValue || validAlone:
		return strings.TrimPrefix(bad.Error(), "toml: ")
	case strings.EqualFold(key, "server_port"):
		return key + " must be a whole number up to 65535, with no quotes"
	default:
		return key + ` must be text in quotes; single ones keep backslashes, as in 'C:\certs'`
	}
}
