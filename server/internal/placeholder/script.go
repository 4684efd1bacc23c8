package placeholder

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// maxScript is the most that Linux passes in one argument. It also bounds how deep the parser can recurse.
const maxScript = 128 << 10

// dialects holds the shells whose scripts can be parsed. On many systems sh is bash.
var dialects = map[string]syntax.LangVariant{
	"sh":    syntax.LangBash,
	"ash":   syntax.LangBash,
	"dash":  syntax.LangBash,
	"bash":  syntax.LangBash,
	"rbash": syntax.LangBash,
	"ksh":   syntax.LangBash,
	"oksh":  syntax.LangBash,
	"loksh": syntax.LangBash,
	"lksh":  syntax.LangMirBSDKorn,
	"posh":  syntax.LangBash,
	"yash":  syntax.LangBash,
	"mksh":  syntax.LangMirBSDKorn,
	"zsh":   syntax.LangZsh,
}

// buildSuffix matches what tells one build of a shell from another, as in zsh-5.9, ksh93 and bash-static.
var buildSuffix = regexp.MustCompile(`-?[\d.]*(?:-static)?$`)

// script is a shell's script that is being compiled.
//
// For the parser, each mark that depends on its place is replaced by a token: its number between two copies of
// a character that the script does not have. The script is never printed from its syntax tree, so all else stays as typed.
type script struct {
	text   string
	fields fields
	// delimiter is that character, and token matches any token.
	delimiter string
	token     *regexp.Regexp
	// marks holds what each token stands for, and replacements what it becomes, by its number.
	marks, replacements []string
	// edits are the other changes to the text.
	edits []edit
}

// edit replaces the text from one offset up to another.
type edit struct {
	from, to int
	text     string
}

var (
	// afterName matches an index whose digits would become part of a variable's name.
	afterName = regexp.MustCompile(`(?:^|[^\\$])(\$[A-Za-z_]\w*)` + indexMark)
	// placedMark matches each mark that depends on its place: a field, or an index that could become the number of a redirected descriptor.
	placedMark = regexp.MustCompile(fieldMark.String() + `|` + indexMark + `[<>]?`)
)

// compileScript returns a script whose fields have become references to their variables.
func compileScript(text, shell string, known fields) (string, error) {
	if found := afterName.FindStringSubmatch(text); found != nil {
		return "", fmt.Errorf("{index} would become part of the name %.60s; write that as ${%.60s}", found[1], found[1][1:])
	}
	beforeRedirect := strings.Contains(text, indexMark+">") || strings.Contains(text, indexMark+"<")
	mayHaveOwnIndex := strings.Contains(text, indexMark) && ownIndex.MatchString(text)
	first, anyField := known.first(text)
	if !anyField && !beforeRedirect && !mayHaveOwnIndex {
		return text, nil
	}
	if len(text) > maxScript {
		return "", fmt.Errorf("the script is over the %d KiB that an argument can hold; send it with --input", maxScript>>10)
	}
	s := newScript(text, known)
	file, err := syntax.NewParser(syntax.Variant(dialects[shell])).Parse(strings.NewReader(s.text), "")
	if err != nil && !anyField {
		return text, nil // an index is only digits, and the shell says what is wrong
	}
	if err != nil {
		return "", first.errorf("the script cannot be parsed (%.200[3]s), so {%[1]s} might be read as code; "+
			`mend the script, or write "$%[2]s" in it instead`, known.restore(s.marked(err.Error())))
	}
	if err := s.visit(file); err != nil {
		return "", err
	}
	return s.result(), nil
}

// newScript replaces each mark that depends on its place with a token.
func newScript(text string, known fields) *script {
	s := &script{fields: known, delimiter: string(unusedRune(text))}
	s.token = regexp.MustCompile(s.delimiter + `(\d+)` + s.delimiter)
	s.text = placedMark.ReplaceAllStringFunc(text, func(found string) string {
		mark := strings.TrimRight(found, "<>")
		redirect := found[len(mark):]
		token := s.delimiter + strconv.Itoa(len(s.marks)) + s.delimiter
		s.marks = append(s.marks, mark)
		s.replacements = append(s.replacements, mark)
		if f, isField := known[mark]; isField { // the parser passes over comments, where it stays as typed
			s.replacements[len(s.marks)-1] = "{" + f.name + "}"
		}
		return token + redirect
	})
	return s
}

// unusedRune returns a character that a text does not have.
func unusedRune(text string) rune {
	used := map[rune]bool{}
	for _, r := range text {
		used[r] = true
	}
	candidate := '\U000F0000' // the first of a plane for private use
	for used[candidate] {
		candidate++
	}
	return candidate
}

// numberOf returns a token's number.
func (s *script) numberOf(token string) int {
	number, _ := strconv.Atoi(strings.Trim(token, s.delimiter)) // the pattern allows only digits
	return number
}

// marked returns a part of the text with marks for its tokens.
func (s *script) marked(text string) string {
	return s.token.ReplaceAllStringFunc(text, func(token string) string { return s.marks[s.numberOf(token)] })
}

func (s *script) result() string {
	slices.SortFunc(s.edits, func(a, b edit) int { return a.from - b.from })
	var edited strings.Builder
	done := 0
	for _, e := range s.edits {
		edited.WriteString(s.text[done:e.from])
		edited.WriteString(e.text)
		done = e.to
	}
	edited.WriteString(s.text[done:])
	return s.token.ReplaceAllStringFunc(edited.String(), func(token string) string { return s.replacements[s.numberOf(token)] })
}
