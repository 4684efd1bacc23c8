package main

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/alecthomas/kong"
)

// pathMapper decodes the flags and arguments that have the tag type:"filename". A file's name is bytes, which kong's
// own decoders would turn into UTF-8.
type pathMapper struct{ taken []string }

func (m *pathMapper) Decode(ctx *kong.DecodeContext, target reflect.Value) error {
	token, err := ctx.Scan.PopValue("path")
	if err != nil {
		return err
	}
	path := token.String()
	m.taken = append(m.taken, path)
	switch {
	case target.Kind() == reflect.Slice:
		target.Set(reflect.Append(target, reflect.ValueOf(path)))
	case target.Type() == reflect.TypeFor[nonEmpty]() && path == "":
		return errors.New("it is empty; name a file, or leave the flag out")
	default:
		target.SetString(path)
	}
	return nil
}

// checkText refuses an argument that is not UTF-8, unless it was taken as a file's name.
func (m *pathMapper) checkText(args []string) error {
	paths := slices.Clone(m.taken)
	for _, arg := range args {
		if utf8.ValidString(arg) {
			continue
		}
		_, value, _ := strings.Cut(arg, "=")
		i := slices.IndexFunc(paths, func(path string) bool { return path == arg || path == value })
		if i < 0 {
			return fmt.Errorf("the argument %q is not UTF-8, which the API requires of all but the files to send and fetch; in a command, have sh -c match it with a pattern or make it with printf", arg)
		}
		paths = slices.Delete(paths, i, i+1)
	}
	return nil
}
