package options

import (
	"maps"
	"slices"
	"strings"
)

const helpWidth = 100

// Help lists the flags of each kind, and the variables.
func (t Table) Help() string {
	text := Section("Honoured", spell(parseFlags(t.Honoured, "")))
	text += Section("Accepted, with no effect", spell(parseFlags(t.Accepted, "")))
	for _, refused := range t.Refused {
		text += Section("Refused, since "+refused.Reason, spell(parseFlags(refused.Flags, "")))
	}
	return text + Section("Variables", strings.Join(slices.Sorted(maps.Keys(t.Variables)), " "))
}

// spell returns some flags as they are typed, by their long names.
func spell(flags []flag) string {
	slices.SortFunc(flags, func(a, b flag) int { return strings.Compare(strings.ToLower(a.long), strings.ToLower(b.long)) })
	var words []string
	for _, f := range flags {
		word := "--" + f.long
		if f.short != "" {
			word = "-" + f.short + "|" + word
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

// Section returns a title with some words wrapped beneath it, or "" if there are none.
func Section(title, words string) string {
	if words == "" {
		return ""
	}
	text := title + ":\n"
	line := " "
	for _, word := range strings.Fields(words) {
		if len(line)+1+len(word) > helpWidth {
			text += line + "\n"
			line = " "
		}
		line += " " + word
	}
	return text + line + "\n"
}
