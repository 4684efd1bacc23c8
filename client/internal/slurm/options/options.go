// Package options reads the command lines of Slurm's commands, and the directives in a batch script. Package slurm calls it.
//
// The grammar is that of GNU's getopt_long: short flags can be bundled, a long one can be abbreviated, and an optional
// value must be attached to its flag. Each flag of a command is honoured, accepted with no effect, or refused with a
// reason. Any other flag is an error, so none is dropped in silence.
package options

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
)

// Table has one command's flags.
//
// A list of flags is separated by spaces. Each is LONG or S,LONG, followed by = if it needs a value and by [= if it may have one.
type Table struct {
	Honoured string
	// Accepted are those that cannot change a result.
	Accepted string
	Refused  []Refusal
	// Variables has the flag that each environment variable stands for.
	Variables map[string]string
	// EndsAtOperand is set for a command whose first operand is followed by arguments of its own.
	EndsAtOperand bool
}

// Refusal is some flags, and why they cannot be honoured.
type Refusal struct{ Flags, Reason string }

// Error is a flag that is unknown, is refused, or lacks its value.
type Error struct{ text string }

func (e *Error) Error() string { return e.text }

func errorf(format string, args ...any) error { return &Error{fmt.Sprintf(format, args...)} }

type arity int

const (
	noValue arity = iota
	needsValue
	mayHaveValue
)

type flag struct {
	long    string
	short   string
	arity   arity
	refusal string
}

func parseFlags(list, refusal string) (flags []flag) {
	for _, spec := range strings.Fields(list) {
		f := flag{long: strings.TrimRight(spec, "[="), refusal: refusal}
		if short, long, hasShort := strings.Cut(f.long, ","); hasShort {
			f.short = short
			f.long = long
		}
		switch {
		case strings.HasSuffix(spec, "[="):
			f.arity = mayHaveValue
		case strings.HasSuffix(spec, "="):
			f.arity = needsValue
		}
		flags = append(flags, f)
	}
	return flags
}

func (t Table) flags() []flag {
	all := parseFlags(t.Honoured+" "+t.Accepted, "")
	for _, refused := range t.Refused {
		all = append(all, parseFlags(refused.Flags, refused.Reason)...)
	}
	return all
}

// Parse returns the flags and the operands of a command line.
func (t Table) Parse(args []string) (given Values, operands []string, _ error) {
	p := parser{flags: t.flags(), rest: args}
	for len(p.rest) > 0 {
		arg := p.rest[0]
		isOperand := arg == "-" || !strings.HasPrefix(arg, "-")
		if isOperand && t.EndsAtOperand {
			break
		}
		p.rest = p.rest[1:]
		if arg == "--" {
			break
		}
		var err error
		switch {
		case isOperand:
			operands = append(operands, arg)
		case strings.HasPrefix(arg, "--"):
			err = p.readLong(arg[2:])
		default:
			err = p.readShort(arg[1:])
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return p.given, append(operands, p.rest...), nil
}

// FromEnvironment returns the flags that this process's variables stand for.
func (t Table) FromEnvironment() (Values, error) {
	p := parser{flags: t.flags()}
	for _, name := range slices.Sorted(maps.Keys(t.Variables)) {
		value, isSet := os.LookupEnv(name)
		f, err := p.findLong(t.Variables[name])
		isOff := f.arity == noValue && (value == "0" || strings.EqualFold(value, "no"))
		isBlank := f.arity == needsValue && value == ""
		if err == nil && isSet && !isOff && !isBlank {
			err = p.add(f, value)
		}
		if err != nil {
			return nil, errorf("$%s: %v", name, err)
		}
	}
	return p.given, nil
}

// parser is one command line's way through its flags.
type parser struct {
	flags []flag
	rest  []string
	given Values
}

func (p *parser) findLong(name string) (flag, error) {
	var matches []flag
	for _, f := range p.flags {
		if f.long == name {
			return f, nil
		}
		if strings.HasPrefix(f.long, name) {
			matches = append(matches, f)
		}
	}
	switch len(matches) {
	case 0:
		return flag{}, errorf("unrecognized option '--%.60s'", name)
	case 1:
		return matches[0], nil
	}
	return flag{}, errorf("option '--%s' is ambiguous; it could be %s", name, spell(matches))
}

func (p *parser) readLong(text string) error {
	name, value, hasValue := strings.Cut(text, "=")
	f, err := p.findLong(name)
	switch {
	case err != nil:
		return err
	case hasValue && f.arity == noValue:
		return errorf("option '--%s' takes no value", f.long)
	case !hasValue && f.arity == needsValue:
		return p.addWithNext(f)
	}
	return p.add(f, value)
}

func (p *parser) readShort(bundle string) error {
	for at, letter := range bundle {
		i := slices.IndexFunc(p.flags, func(f flag) bool { return f.short == string(letter) })
		if i < 0 {
			return errorf("invalid option -- '%c'", letter)
		}
		f := p.flags[i]
		attached := bundle[at+1:]
		switch {
		case f.arity == needsValue && attached == "":
			return p.addWithNext(f)
		case f.arity != noValue:
			return p.add(f, attached)
		}
		if err := p.add(f, ""); err != nil {
			return err
		}
	}
	return nil
}

func (p *parser) addWithNext(f flag) error {
	if len(p.rest) == 0 {
		return errorf("option '--%s' requires an argument", f.long)
	}
	value := p.rest[0]
	p.rest = p.rest[1:]
	return p.add(f, value)
}

func (p *parser) add(f flag, value string) error {
	if f.refusal != "" {
		return errorf("--%s is refused: %s", f.long, f.refusal)
	}
	p.given = append(p.given, Value{Flag: f.long, Text: value})
	return nil
}
