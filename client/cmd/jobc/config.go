package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/pelletier/go-toml/v2"

	"github.com/jobd/jobd/client/internal/tomlfile"
)

// config is what config.toml says.
type config struct {
	connection
	Defaults savedFlags            `toml:"defaults"`
	Profiles map[string]savedFlags `toml:"profiles"`

	file tomlfile.File
}

// locate returns the file's path, with the line of a key in a table.
func (c config) locate(table, key string) string { return c.file.Locate(table + "." + key) }

// readConfig returns what config.toml says, or nothing if there is no such file. It reads the file once.
var readConfig = sync.OnceValues(parseConfig)

func parseConfig() (c config, err error) {
	path := filepath.Join(configDir(), "config.toml")
	c.file, err = tomlfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	}
	if err != nil {
		return c, err
	}
	err = toml.NewDecoder(bytes.NewReader(c.file.Text)).DisallowUnknownFields().Decode(&c)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		return c, fmt.Errorf("%s:%d: unknown key %q; the keys are the connection flags of jobc --help, with _ for -, "+
			"and job flags go beneath [defaults] or [profiles.NAME]", path, line, unknown.Errors[0].Key()[0])
	}
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := bad.Position()
		return c, fmt.Errorf("%s:%d: %s", path, line, configMistake(c.file.Line(line), bad))
	}
	if err != nil {
		return c, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// configMistake says how to mend the line that the decoder refused. The decoder's own words name
// Go's types, and only the first byte of a character.
func configMistake(line string, bad *toml.DecodeError) string {
	if advice := tomlfile.Lookalike(line); advice != "" {
		return advice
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
