package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const defaultPath = "/etc/jobd/jobd.toml"

// Source is where a configuration comes from.
type Source struct {
	Path  string   // of the file; if empty, the usual one is read if it exists
	Flags Settings // from the command line, the environment and the defaults
	Given []string // the keys of those that are not defaults
}

// File returns the path of the file, which may not exist.
func (s Source) File() string { return cmp.Or(s.Path, defaultPath) }

// Load reads the file, and lays the given flags over it.
func (s Source) Load() (*Config, error) {
	c := &Config{Settings: s.Flags, Users: map[string]Entry{}}
	for _, value := range reflect.ValueOf(&c.Settings).Elem().Fields() {
		if value.Kind() == reflect.Slice || value.Kind() == reflect.Pointer {
			value.SetZero() // the decoder would otherwise write the file's value through to the flag's
		}
	}
	err := decodeFile(s.File(), c)
	noDefaultFile := s.Path == "" && errors.Is(err, fs.ErrNotExist)
	if err != nil && !noDefaultFile {
		return nil, err
	}
	if c.Database != s.Flags.Database && hasPassword(c.Database) && isPublic(s.File()) {
		return nil, fmt.Errorf("%s has the database's password, and any account can read it; run chmod 600 on it", s.File())
	}
	if c.hasDestinationCredential() && isPublic(s.File()) {
		c.Warnings = append(c.Warnings, s.File()+" has a destination's URL or password, and any account can read it; run chmod 600 on it")
	}
	for field, flag := range reflect.ValueOf(s.Flags).Fields() {
		if slices.Contains(s.Given, field.Tag.Get("toml")) {
			reflect.ValueOf(&c.Settings).Elem().FieldByIndex(field.Index).Set(flag)
		}
	}
	return c, c.complete()
}

// isPublic reports whether a file's mode lets any account read it.
func isPublic(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&0o004 != 0
}

// NeedRestart returns the keys that differ from those of a running server, and that it cannot change.
func (c *Config) NeedRestart(running *Config) (keys []string) {
	for field, value := range reflect.ValueOf(c.Settings).Fields() {
		_, fixed := field.Tag.Lookup("restart")
		inForce := reflect.ValueOf(running.Settings).FieldByIndex(field.Index)
		if fixed && !reflect.DeepEqual(value.Interface(), inForce.Interface()) {
			keys = append(keys, field.Tag.Get("toml"))
		}
	}
	return keys
}

// decodeFile lays a file over c. Its errors name the file and, where there is one, the line.
func decodeFile(path string, c *Config) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	text, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), text)
	if err == nil {
		err = decode(text, c)
	}
	if located, ok := errors.AsType[*lineError](err); ok {
		return fmt.Errorf("%s:%d: %w", path, located.line, located.cause)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func decode(text []byte, c *Config) error {
	var plain map[string]any
	if err := toml.Unmarshal(text, &plain); err != nil {
		return explainSyntax(text, err)
	}
	lines, badSchema := checkSchema(text)
	if err := cmp.Or(checkCase(plain), badSchema); err != nil {
		return err
	}
	if err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(c); err != nil {
		return err
	}
	return c.completeDestinations(lines)
}

// lineError is a mistake on one line of the file.
type lineError struct {
	line  int
	cause error
}

func (e *lineError) Error() string { return fmt.Sprintf("line %d: %v", e.line, e.cause) }

// checkCase refuses keys that differ only in letter case, since the decoder takes them for one.
func checkCase(table map[string]any) error {
	seen := map[string]string{}
	for key, value := range table {
		if other, twice := seen[strings.ToLower(key)]; twice {
			return fmt.Errorf("the keys %q and %q differ only in letter case", min(key, other), max(key, other))
		}
		seen[strings.ToLower(key)] = key
		if inner, ok := value.(map[string]any); ok {
			if err := checkCase(inner); err != nil {
				return err
			}
		}
	}
	return nil
}
