package flow

import (
	"errors"
	"fmt"
	"maps"
	"math/big"
	"path/filepath"
	"slices"
	"strings"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// Decoder returns the request for a command and some tables of job flags, of which the first outranks the second.
// It also returns the paths of the job's inputs. Unless an error of its is a [*KeyError], it gets the line of the step.
type Decoder func(command []string, own, defaults Table) (request *jobv1.RunJobRequest, inputs []string, _ error)

// OwnKeys are those of a step that are not job flags.
var OwnKeys = []string{"run", "reads", "writes"}

// keysOfOtherTools has our key for each that a user is likely to bring along.
var keysOfOtherTools = map[string]string{"needs": "after", "depends": "after", "depends_on": "after", "cmd": "run", "command": "run", "script": "run"}

// KeyError is an error that begins with its line already.
type KeyError struct{ Err error }

func (e *KeyError) Error() string { return e.Err.Error() }

// Step is one job of a flow.
type Step struct {
	Name string
	// Needs has the names of the steps that it waits for, in order.
	Needs []string

	request *jobv1.RunJobRequest
	params  params
	inputs  []string
	// listsReads is whether the step has the key reads, which may list nothing. Its paths and those of writes are absolute.
	listsReads  bool
	reads       []string
	writes      []string
	fingerprint map[string]string

	// place is the step's own among the file's. ancestors has a bit for the place of each that it needs, directly or not.
	place     int
	ancestors big.Int

	// tables are where its keys come from: its own, and the defaults.
	tables [2]Table
}

func (s *Step) comesAfter(other *Step) bool { return s.ancestors.Bit(other.place) == 1 }

// readsAnything reports whether a step may read files that its fingerprint does not cover.
func (s *Step) readsAnything() bool { return !s.listsReads && s.reachesFiles() }

// reachesFiles reports whether a step is given files other than its inputs and its image.
func (s *Step) reachesFiles() bool {
	r := s.request
	inHostDirectory := r.GetWorkdir() != "" && r.GetImage() == ""
	return r.GetHere() != nil || len(r.GetMounts()) > 0 || r.GetRootfs() != "" || inHostDirectory
}

// awaited returns the steps that each of its keys names.
func (s *Step) awaited() map[string][]string {
	r := s.request
	return map[string][]string{
		"after":         r.GetAfter(),
		"after_any":     r.GetAfterAny(),
		"after_failure": r.GetAfterFailure(),
		"after_start":   r.GetAfterStart(),
		"input_from":    r.GetInputFrom(),
	}
}

// errorIn returns an error that begins with the line where a step gets a key, or else with the step's own line.
func (f *File) errorIn(s *Step, key string, err error) error {
	if _, hasLine := errors.AsType[*KeyError](err); hasLine {
		return err
	}
	for _, table := range s.tables {
		for typed := range table.Values {
			if CanonicalKey(typed) == key {
				return f.errorAt(table, typed, "step %s: %w", s.Name, err)
			}
		}
	}
	return f.errorAt(s.tables[0], "", "step %s: %w", s.Name, err)
}

// newStep decodes one of the file's steps.
func (f *File) newStep(from stepTable, decode Decoder) (*Step, error) {
	s := &Step{Name: from.name, tables: [2]Table{from.Table, f.defaults}}
	for typed := range from.Values {
		if ours := keysOfOtherTools[CanonicalKey(typed)]; ours != "" {
			return nil, f.errorAt(from.Table, typed, "step %s: there is no key %s; write %s", s.Name, typed, ours)
		}
	}
	own := Table{Name: from.Name, Values: maps.Clone(from.Values)}
	defaults := Table{Name: f.defaults.Name, Values: maps.Clone(f.defaults.Values)}
	_, ownRun := own.Take("run")
	_, defaultRun := defaults.Take("run")
	command, err := commandOf(ownRun, defaultRun)
	if err != nil {
		return nil, f.errorIn(s, "run", err)
	}
	s.params = f.params.usedIn(command)

	own = f.params.fillTable(own)
	defaults = f.params.fillTable(defaults)
	s.reads, s.listsReads, err = takePaths("reads", defaults, own)
	if err != nil {
		return nil, f.errorIn(s, "reads", err)
	}
	s.writes, _, err = takePaths("writes", defaults, own)
	if err != nil {
		return nil, f.errorIn(s, "writes", err)
	}
	s.request, s.inputs, err = decode(command, own, defaults)
	if err != nil {
		return nil, f.errorIn(s, keyNamedIn(err), err)
	}
	for _, names := range s.awaited() {
		s.Needs = append(s.Needs, names...)
	}
	s.Needs = slices.Compact(slices.Sorted(slices.Values(s.Needs)))
	return s, f.checkStep(s)
}

// keyNamedIn returns the key of the flag with which an error begins, as in "--each-line: no such file", if there is one.
func keyNamedIn(err error) string {
	flag, isFlag := strings.CutPrefix(err.Error(), "--")
	if !isFlag {
		return ""
	}
	return CanonicalKey(flag[:strings.IndexAny(flag+" ", " :")])
}

func (f *File) checkStep(s *Step) error {
	if s.request.GetProgram() == "" && s.request.GetImage() == "" {
		return f.errorIn(s, "", errors.New(`it needs a command, such as run = "make", or an image that has one`))
	}
	for _, column := range s.request.GetArray().GetColumns() {
		if _, isParam := f.params[column]; isParam {
			return f.errorIn(s, "", fmt.Errorf("{%s} is both a parameter and a column; rename one", column))
		}
		for name, value := range f.params {
			hasValue := func(text string) bool { return strings.Contains(text, value) }
			looksLikeColumn := strings.Contains(strings.ToLower(value), "{"+strings.ToLower(column)+"}")
			if looksLikeColumn && slices.ContainsFunc(slices.Collect(maps.Values(s.request.GetEnv())), hasValue) {
				return f.errorIn(s, "env", fmt.Errorf("the value of {%s} has {%s}, which the sweep would take for a placeholder", name, column))
			}
		}
	}
	return nil
}

// commandOf returns the program and arguments for the key run, which the step or the defaults may have.
func commandOf(own, byDefault any) ([]string, error) {
	run := own
	if own == nil {
		run = byDefault
	}
	line, isLine := run.(string)
	list, isList := run.([]any)
	switch {
	case run == nil:
		return nil, nil
	case strings.Contains(strings.TrimSpace(line), "\n"): // without -e, only the last line's failure would count
		return []string{"sh", "-e", "-c", line}, nil
	case isLine && strings.TrimSpace(line) != "":
		return []string{"sh", "-c", line}, nil
	case !isList || len(list) == 0:
		return nil, errors.New(`run must be a line for the shell, or a program and its arguments, as in ["make", "all"]`)
	}
	return textsOf(list)
}

func textsOf(list []any) ([]string, error) {
	texts := make([]string, len(list))
	for i, item := range list {
		var err error
		texts[i], err = Text(item)
		if err != nil {
			return nil, err
		}
	}
	return texts, nil
}

// takePaths removes a key from some tables, and returns all its paths, made absolute. It reports whether any had the key.
func takePaths(key string, tables ...Table) (paths []string, found bool, _ error) {
	for _, table := range tables {
		typed, value := table.Take(key)
		if typed == "" {
			continue
		}
		found = true
		list, isList := value.([]any)
		if !isList {
			list = []any{value}
		}
		texts, err := textsOf(list)
		if err != nil || slices.Contains(texts, "") {
			return nil, true, fmt.Errorf(`%s must be a list of paths, as in ["src", "Makefile"]`, key)
		}
		for _, text := range texts {
			path, err := filepath.Abs(text)
			if err != nil {
				return nil, true, err
			}
			paths = append(paths, path)
		}
	}
	return paths, found, nil
}
