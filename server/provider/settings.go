package provider

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"
	"strings"
)

// Decode reads Config into the struct that v points to. It refuses a key that has no field, and its
// errors quote no value.
func (s Settings) Decode(v any) error {
	if len(s.Config) == 0 {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(s.Config))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(v)
	if err == nil {
		return nil
	}
	wrong, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if ok && wrong.Field != "" {
		return fmt.Errorf("fleet.config: %s must be %s", wrong.Field, describe(wrong.Type))
	}
	key, ok := strings.CutPrefix(err.Error(), "json: unknown field ")
	if ok {
		return fmt.Errorf("fleet.config: there is no key %s; check its spelling", key)
	}
	_, ok = errors.AsType[*json.SyntaxError](err)
	if ok || wrong != nil {
		return errors.New("fleet.config is not a table")
	}
	return fmt.Errorf("fleet.config: %w", err)
}

func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "text in quotes"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice, reflect.Array:
		return "an array"
	case reflect.Map, reflect.Struct:
		return "a table"
	}
	return "a number that fits " + t.Kind().String()
}

// buildVersion is that of the program's module.
func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return ""
}
