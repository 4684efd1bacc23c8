package placeholder

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

const (
	// paramPrefix begins the name of the variable by which a shell's script gets a flow's parameter.
	paramPrefix = "FLOW_PARAM_"
	maxParams   = 256
	// maxParamBytes is as much as a job's arguments may be.
	maxParamBytes = 1 << 20
)

// likePlaceholder matches what an array could take for one of its own placeholders.
var likePlaceholder = regexp.MustCompile(`\{[\pL_][^{}]*\}`)

// Filled is a command whose parameters have been filled in.
type Filled struct {
	Program string
	Args    []string
	// Variables has those that its script now refers to.
	Variables map[string]string
}

// FillParams gives a command the values of a flow's parameters, by the rules for {item}. It leaves any other text in
// braces as it is, so an array's command can then go to [Compile].
func FillParams(c Command, params map[string]string, isArray bool) (Filled, error) {
	if len(params) > maxParams {
		return Filled{}, fmt.Errorf("the command has more parameters than the limit of %d", maxParams)
	}
	names := slices.Sorted(maps.Keys(params))
	var member Member
	known := fields{}
	var replacements []string
	for i, name := range names {
		if err := checkParam(name, params[name], isArray); err != nil {
			return Filled{}, err
		}
		f := columnField(names, i)
		f.variable = paramPrefix + name
		known[f.mark] = f
		member.Values = append(member.Values, params[name])
		braced := "{" + name + "}"
		replacements = append(replacements, "{"+braced+"}", braced, "$"+braced, "$"+braced, braced, f.mark)
	}
	words := append([]string{c.Program}, c.Args...)
	if slices.ContainsFunc(words, hasNUL) {
		return Filled{}, errNUL
	}
	words = replaceInEach(words, strings.NewReplacer(replacements...))
	if Template(words).Growth(member) > maxParamBytes {
		return Filled{}, fmt.Errorf("with its parameters filled in, the command is larger than the limit of %d MiB", maxParamBytes>>20)
	}
	words[0] = Template(words[:1]).Fill(member)[0] // so that it is known which of the arguments are code
	c.Program = words[0]

	template, err := c.compileWords(words, known)
	if err != nil {
		return Filled{}, err
	}
	filled := Filled{Program: c.Program, Args: template.Fill(member), Variables: map[string]string{}}
	for _, f := range known {
		if slices.ContainsFunc(template, func(arg string) bool { return strings.Contains(arg, f.reference()) }) {
			filled.Variables[f.variable] = params[f.name]
		}
	}
	return filled, nil
}

func checkParam(name, value string, isArray bool) error {
	switch {
	case !variableName.MatchString(name) || len(name) > MaxColumnName:
		return fmt.Errorf("the parameter %.110q needs a name of up to %d letters, digits and _, of which the first is no digit", name, MaxColumnName)
	case hasNUL(value):
		return errNUL
	case isArray && likePlaceholder.MatchString(value):
		return fmt.Errorf("the value of {%s} has %.60s, which an array would take for a placeholder", name, likePlaceholder.FindString(value))
	}
	return nil
}
