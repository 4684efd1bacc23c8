package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"
)

// savedFlags is a table of config.toml: job flags by their names, with _ for -.
type savedFlags map[string]any

// unsavedFlags make sense for one job only.
var unsavedFlags = []string{"key", "profile", "help"}

// applySavedFlags gives the job flags that were not typed their values from the profile that is named, if any, and
// then from the defaults, if the command submits a new job. Variables, labels and lists are joined.
func applySavedFlags(line *kong.Context, withDefaults bool) error {
	flags := line.Selected().Flags
	at := slices.IndexFunc(flags, func(flag *kong.Flag) bool { return flag.Name == "profile" })
	if at < 0 {
		return nil
	}
	saved, err := readConfig()
	if err != nil {
		return err
	}

	layers := flagLayers{flags: flags, settled: typedFlags(line), config: saved, partial: !withDefaults}
	if name := flags[at].Target.String(); name != "" {
		profile, found := saved.Profiles[name]
		if !found {
			names := cmp.Or(strings.Join(slices.Sorted(maps.Keys(saved.Profiles)), ", "), "none")
			return fmt.Errorf("%s has no [profiles.%s]; it has %s", saved.path, name, names)
		}
		if err := layers.add("profiles."+name, profile); err != nil {
			return err
		}
	}
	if !withDefaults {
		return nil
	}
	return layers.add("defaults", saved.Defaults)
}

// flagLayers lays tables of saved flags beneath a command line, from the top down.
type flagLayers struct {
	flags []*kong.Flag
	// settled has the flags that a higher layer has given.
	settled []*kong.Flag
	config  config
	// partial is set for a command that has only some of the job flags.
	partial bool
}

func (l *flagLayers) add(table string, saved savedFlags) error {
	var given []*kong.Flag
	for _, key := range slices.Sorted(maps.Keys(saved)) {
		flag, err := l.find(key)
		if err == nil && slices.Contains(given, flag) {
			err = errors.New("the table has this flag twice")
		}
		if err == nil {
			err = l.apply(flag, saved[key])
		}
		if err != nil {
			return fmt.Errorf("%s: %s in [%s]: %w", l.config.locate(table, key), key, table, err)
		}
		given = append(given, flag)
	}
	l.settled = append(l.settled, given...)
	return nil
}

func (l *flagLayers) find(key string) (*kong.Flag, error) {
	name := strings.ReplaceAll(strings.ToLower(key), "_", "-")
	at := slices.IndexFunc(l.flags, func(flag *kong.Flag) bool { return flag.Name == name })
	switch {
	case slices.Contains(unsavedFlags, name):
		return nil, errors.New("this flag cannot be saved")
	case at < 0 && l.partial:
		return nil, errors.New("this command has no such job flag")
	case at < 0:
		return nil, errors.New("there is no such job flag; the keys are the flags of jobc start --help, with _ for -")
	}
	return l.flags[at], nil
}

// apply checks a saved value even if a higher layer hides it.
func (l *flagLayers) apply(flag *kong.Flag, saved any) error {
	value := reflect.New(flag.Target.Type()).Elem()
	texts, err := textsOf(saved, value.Kind())
	if err != nil {
		return err
	}
	for _, text := range texts {
		scanner := kong.ScanFromTokens(kong.Token{Type: kong.FlagValueToken, Value: text})
		if err := flag.Mapper.Decode(&kong.DecodeContext{Value: flag.Value, Scan: scanner}, settable(value)); err != nil {
			return err
		}
	}

	switch {
	case l.excludes(flag):
	case !slices.Contains(l.settled, flag):
		flag.Target.Set(value)
	case value.Kind() == reflect.Slice: // of a variable that is given twice, the later counts
		flag.Target.Set(reflect.AppendSlice(value, flag.Target))
	case value.Kind() == reflect.Map && !value.IsNil():
		for key, higher := range flag.Target.Seq2() {
			value.SetMapIndex(key, higher)
		}
		flag.Target.Set(value)
	}
	return nil
}

// excludes reports whether a higher layer has a flag that cannot go with this one, as --rootfs cannot with --image.
func (l *flagLayers) excludes(flag *kong.Flag) bool {
	return slices.ContainsFunc(l.settled, func(other *kong.Flag) bool {
		return other != flag && slices.ContainsFunc(other.Xor, func(group string) bool { return slices.Contains(flag.Xor, group) })
	})
}

// settable gives a pointer something to point to, as kong does before it decodes a flag.
func settable(value reflect.Value) reflect.Value {
	if value.Kind() == reflect.Pointer && value.IsNil() {
		value.Set(reflect.New(value.Type().Elem()))
	}
	return value
}

// textsOf returns a saved value as it would be typed, once for each time that its flag would be given.
func textsOf(saved any, flagKind reflect.Kind) (texts []string, _ error) {
	repeatable := flagKind == reflect.Slice || flagKind == reflect.Map
	var items []any
	switch saved := saved.(type) {
	case []any:
		items = saved
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(saved)) {
			text, err := textOf(saved[name])
			if err != nil {
				return nil, err
			}
			items = append(items, name+"="+text)
		}
	default:
		text, err := textOf(saved)
		return []string{text}, err
	}
	if !repeatable {
		return nil, errors.New("the flag takes one value, and no list or table")
	}
	for _, item := range items {
		text, err := textOf(item)
		if err != nil {
			return nil, err
		}
		texts = append(texts, text)
	}
	return texts, nil
}

func textOf(value any) (string, error) {
	switch value := value.(type) {
	case []any, map[string]any:
		return "", errors.New("a list or a table cannot hold another")
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64), nil
	}
	return fmt.Sprint(value), nil
}
