package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// config is what config.toml says.
type config struct {
	connection
	Defaults savedFlags            `toml:"defaults"`
	Profiles map[string]savedFlags `toml:"profiles"`

	path string
	text []byte
}

// locate returns the file's path, with the line of a key in a table if that has a line of its own.
func (c config) locate(table, key string) string {
	var parser unstable.Parser
	parser.Reset(c.text)
	var current []string
	for parser.NextExpression() {
		expression := parser.Expression()
		var path []string
		line := 0
		for parts := expression.Key(); parts.Next(); {
			path = append(path, string(parts.Node().Data))
			line = parser.Shape(parts.Node().Raw).Start.Line
		}
		if expression.Kind == unstable.KeyValue {
			path = slices.Concat(current, path)
		} else {
			current = path
		}
		if strings.HasPrefix(strings.ToLower(strings.Join(path, ".")+"."), strings.ToLower(table+"."+key+".")) {
			return fmt.Sprint(c.path, ":", line)
		}
	}
	return c.path
}

// readConfig returns what config.toml says, or nothing if there is no such file. It reads the file once.
var readConfig = sync.OnceValues(parseConfig)

func parseConfig() (c config, err error) {
	path := filepath.Join(configDir(), "config.toml")
	c.path = path
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	}
	if err != nil {
		return c, err
	}
	text, _, err = transform.Bytes(encoding.BOMOverride(encoding.UTF8.NewDecoder()), text)
	c.text = text
	if err == nil {
		err = toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&c)
	}
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		return c, fmt.Errorf("%s:%d: unknown key %q; the keys are the connection flags of jobc --help, with _ for -, "+
			"and job flags go beneath [defaults] or [profiles.NAME]", path, line, unknown.Errors[0].Key()[0])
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
	validAlone := toml.Unmarshal([]byte(line), new(config)) == nil
	switch {
	case !hasValue || validAlone:
		return strings.TrimPrefix(bad.Error(), "toml: ")
	case strings.EqualFold(key, "server_port"):
		return key + " must be a whole number up to 65535, with no quotes"
	case toml.Unmarshal([]byte(line), new(map[string]any)) == nil && !isConnectionKey(key):
		return key + " must be a table, such as [defaults] or [profiles.NAME]"
	default:
		return key + ` must be text in quotes; single ones keep backslashes, as in 'C:\certs'`
	}
}

func isConnectionKey(key string) bool {
	return slices.ContainsFunc(reflect.VisibleFields(reflect.TypeFor[connection]()), func(field reflect.StructField) bool {
		return strings.EqualFold(field.Tag.Get("toml"), key)
	})
}
