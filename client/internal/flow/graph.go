package flow

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"google.golang.org/protobuf/proto"
)

// Flow is a file's steps, checked and ready to plan.
type Flow struct {
	file *File
	// Each of Steps comes after those that it needs. Otherwise they are in the order of the file.
	Steps     []*Step
	byName    map[string]*Step
	hostFiles hostFiles
}

// maxBytes is what one request can hold.
const maxBytes = 16 << 20

// Load checks a whole file. With only, the flow has just those steps and the steps that they need.
func Load(file *File, decode Decoder, only []string) (*Flow, error) {
	f := &Flow{file: file, byName: map[string]*Step{}}
	var all []string
	bytes := 0
	for place, table := range file.steps {
		step, err := file.newStep(table, decode)
		if err != nil {
			return nil, err
		}
		bytes += proto.Size(step.request)
		if bytes > maxBytes {
			return nil, file.errorIn(step, "", errors.New("with its items and variables, the steps pass the 16 MiB that one request can hold"))
		}
		step.place = place
		f.byName[step.Name] = step
		all = append(all, step.Name)
	}
	for _, name := range all {
		if err := f.checkNeeds(f.byName[name]); err != nil {
			return nil, err
		}
	}
	if err := f.sort(all); err != nil {
		return nil, err
	}
	if err := f.checkNames("--only", only); err != nil {
		return nil, err
	}
	if len(only) > 0 {
		if err := f.sort(only); err != nil {
			return nil, err
		}
	}
	f.hostFiles = newHostFiles(f.byName)
	return f, f.fingerprint()
}

func (f *Flow) checkNeeds(s *Step) error {
	awaited := s.awaited()
	for _, key := range slices.Sorted(maps.Keys(awaited)) {
		for _, name := range awaited[key] {
			if f.byName[name] == nil {
				return f.file.errorIn(s, key, fmt.Errorf("%s: %w", key, f.noSuchStep(name)))
			}
		}
	}
	return nil
}

// checkNames refuses a flag that names a step which the file lacks.
func (f *Flow) checkNames(flag string, names []string) error {
	for _, name := range names {
		if f.byName[name] == nil {
			return fmt.Errorf("%s: %w", flag, f.noSuchStep(name))
		}
	}
	return nil
}

func (f *Flow) noSuchStep(name string) error {
	names := slices.Sorted(maps.Keys(f.byName))
	if near := Nearest(name, names); near != "" {
		return fmt.Errorf("there is no step %.70q; did you mean %s?", name, near)
	}
	return fmt.Errorf("there is no step %.70q; there are %.300s", name, strings.Join(names, ", "))
}

// Nearest returns the first of some words that a typed one is a likely slip for, or "" if there is none.
func Nearest(typed string, words []string) (nearest string) {
	const longestWord = 100
	typed = strings.ToLower(fmt.Sprintf("%.*s", longestWord, typed))
	fewest := min(3, 1+len(typed)/2)
	for _, word := range words {
		edits := levenshtein.ComputeDistance(typed, strings.ToLower(word))
		if edits < fewest {
			nearest = word
			fewest = edits
		}
	}
	return nearest
}

// sort makes the flow's steps those with some names and all that they need, or refuses a cycle.
func (f *Flow) sort(names []string) error {
	f.Steps = nil
	s := sorter{flow: f, entered: map[string]bool{}, placed: map[string]bool{}}
	for _, name := range names {
		if err := s.place(f.byName[name]); err != nil {
			return err
		}
	}
	return nil
}

// sorter walks a flow depth first.
type sorter struct {
	flow *Flow
	// path has the steps that have been entered and not yet placed, in order.
	path    []string
	entered map[string]bool
	placed  map[string]bool
}

func (s *sorter) place(step *Step) error {
	switch {
	case s.placed[step.Name]:
		return nil
	case s.entered[step.Name]:
		return s.cycleTo(step.Name)
	}
	s.entered[step.Name] = true
	s.path = append(s.path, step.Name)
	for _, name := range step.Needs {
		needed := s.flow.byName[name]
		if err := s.place(needed); err != nil {
			return err
		}
		step.ancestors.Or(&step.ancestors, &needed.ancestors)
		step.ancestors.SetBit(&step.ancestors, needed.place, 1)
	}
	s.path = s.path[:len(s.path)-1]
	s.placed[step.Name] = true
	s.flow.Steps = append(s.flow.Steps, step)
	return nil
}

// cycleTo returns the error for the last step of the path, which needs a step that is on that path.
func (s *sorter) cycleTo(name string) error {
	last := s.flow.byName[s.path[len(s.path)-1]]
	cycle := append([]string{last.Name}, s.path[slices.Index(s.path, name):]...)
	awaited := last.awaited()
	keys := slices.Sorted(maps.Keys(awaited))
	key := keys[slices.IndexFunc(keys, func(key string) bool { return slices.Contains(awaited[key], name) })]
	return s.flow.file.errorIn(last, key, fmt.Errorf("it waits for itself, in a cycle: %.500s", strings.Join(cycle, " -> ")))
}
