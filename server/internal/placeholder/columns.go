package placeholder

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// MaxColumnName bounds the bytes of a column's name.
const MaxColumnName = 100

// longestTypo is the most edits by which a text in braces is taken for a misspelt column.
const longestTypo = 2

var (
	// braced matches a text in braces, with any $ or second pair of braces around it.
	braced = regexp.MustCompile(`(\$|\{)?\{([^{}]+)\}(\})?`)
	// plainWord matches a text that is more likely meant for a column than for a shell, awk or JSON.
	plainWord = regexp.MustCompile(`^[\pL_][\pL\pN_.-]*$`)
	// plainWords matches several of those.
	plainWords = regexp.MustCompile(`^\pL[\pL\pN_. -]*$`)
)

// columnMarker turns a sweep's placeholders into marks.
type columnMarker struct {
	columns []string
	// places remembers [columnMarker.find] for each text, since a long argument may repeat one many times.
	places map[string]int
}

// These are the places of the texts in braces that name no column.
const (
	forIndex = -1 - iota
	misspelt
	notPlaceholder
)

func newColumnMarker(columns []string) columnMarker {
	return columnMarker{columns: columns, places: map[string]int{}}
}

// mark undoubles {{name}}, passes over a script's own ${name}, and refuses a name that no column has.
func (m columnMarker) mark(text string) (string, error) {
	var failure error
	marked := braced.ReplaceAllStringFunc(text, func(found string) string {
		parts := braced.FindStringSubmatch(found)
		before, name, after := parts[1], parts[2], parts[3]
		place := m.placeOf(name)
		switch {
		case before == "$" || place == notPlaceholder:
			return found
		case before == "{" && after == "}":
			return "{" + name + "}"
		case place == forIndex:
			return before + indexMark + after
		case place != misspelt:
			return before + columnField(m.columns, place).mark + after
		}
		if failure == nil {
			failure = m.noSuchColumn(name)
		}
		return found
	})
	return marked, failure
}

func (m columnMarker) placeOf(name string) int {
	place, known := m.places[name]
	if !known {
		place = m.find(name)
		m.places[name] = place
	}
	return place
}

// find returns the place of the column that a text in braces means. A column of the same name hides {index}.
func (m columnMarker) find(name string) int {
	if exact := slices.Index(m.columns, name); exact >= 0 {
		return exact
	}
	if name == "index" {
		return forIndex
	}
	inOtherCase := func(column string) bool { return strings.EqualFold(column, name) }
	first := slices.IndexFunc(m.columns, inOtherCase)
	if first >= 0 && !slices.ContainsFunc(m.columns[first+1:], inOtherCase) {
		return first
	}
	if plainWord.MatchString(name) || m.looksLikeColumn(name) {
		return misspelt
	}
	if _, isNear := m.nearest(name); isNear {
		return misspelt
	}
	return notPlaceholder
}

// looksLikeColumn reports whether a text is a few words, where some columns' names are too, or is a column with a
// format, as in Python's {rate:.2f}.
func (m columnMarker) looksLikeColumn(text string) bool {
	return slices.ContainsFunc(m.columns, func(column string) bool {
		hasFormat := strings.HasPrefix(text, column+":") || strings.HasPrefix(text, column+"!")
		return hasFormat || (strings.Contains(column, " ") && plainWords.MatchString(text))
	})
}

// nearest returns the column that takes the fewest edits to turn into a name, and whether those are few.
func (m columnMarker) nearest(name string) (column string, isNear bool) {
	name = strings.ToLower(strings.TrimSpace(name))
	fewest := math.MaxInt
	for _, candidate := range m.columns {
		if max(len(candidate)-len(name), len(name)-len(candidate)) > longestTypo {
			continue
		}
		edits := levenshtein.ComputeDistance(name, strings.ToLower(candidate))
		if edits < fewest {
			column = candidate
			fewest = edits
		}
	}
	return column, fewest <= longestTypo && 2*fewest < len(column)
}

func (m columnMarker) noSuchColumn(name string) error {
	advice := fmt.Sprintf("the columns are %.300s", strings.Join(m.columns, ", "))
	if column, isNear := m.nearest(name); isNear {
		advice = fmt.Sprintf("did you mean {%s}? All of %s", column, advice)
	}
	return fmt.Errorf("{%.100s} names no column; %s; a literal {%.100[1]s} is written {{%.100[1]s}}", name, advice)
}

// CompileText returns a sweep's template for texts that are not code, such as the values of its variables.
func CompileText(texts, columns []string) (Template, error) {
	if slices.ContainsFunc(texts, hasNUL) {
		return nil, errNUL
	}
	marker := newColumnMarker(columns)
	var marked []string
	for _, text := range texts {
		next, err := marker.mark(text)
		if err != nil {
			return nil, err
		}
		marked = append(marked, next)
	}
	return marked, nil
}
