package placeholder

import (
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// place is what the syntax around a node means for a placeholder in it. A command substitution starts afresh.
type place struct {
	node, parent syntax.Node
	// inQuotes is set within double quotes or a here-document, and inExpansion within a ${...} there.
	inQuotes, inExpansion bool
	inBackquotes          bool
	// hereDocument is set for the body of one, and for its direct parts.
	hereDocument *syntax.Redirect
	// evaluator says what would evaluate a value here, such as "in arithmetic".
	evaluator string
	// pipedInto names the interpreter that runs what the commands here print. A command substitution keeps it.
	pipedInto string
}

// visit decides what each token of a parsed script becomes.
func (s *script) visit(file *syntax.File) (err error) {
	stack := []place{{}}
	syntax.Walk(file, func(node syntax.Node) bool {
		if node == nil {
			stack = stack[:len(stack)-1]
			return true
		}
		if err != nil {
			return false
		}
		here := s.enter(stack[len(stack)-1], node)
		stack = append(stack, here)
		switch node := node.(type) {
		case *syntax.Lit:
			err = s.replaceIn(node.Value, here)
		case *syntax.SglQuoted:
			err = s.replaceIn(node.Value, here)
		case *syntax.CallExpr:
			err = s.checkCall(node)
		}
		return true
	})
	return err
}

// enter returns the place of a node whose parent is at outer.
func (s *script) enter(outer place, node syntax.Node) place {
	here := outer
	here.node = node
	here.parent = outer.node
	if _, isPart := node.(*syntax.Lit); !isPart {
		here.hereDocument = nil
	}
	if evaluator := s.evaluatorOf(node, outer.node); evaluator != "" {
		here.evaluator = evaluator
	}
	if interpreter := s.readerOf(node, outer.node); interpreter != "" {
		here.pipedInto = interpreter
	}
	redirect, ok := outer.node.(*syntax.Redirect)
	if ok && node == redirect.Hdoc {
		here.hereDocument = redirect
		here.inQuotes = true
	}
	switch node := node.(type) {
	case *syntax.DblQuoted:
		here.inQuotes = true
	case *syntax.ParamExp:
		here.inExpansion = here.inQuotes
	case *syntax.CmdSubst:
		return place{node: node, inBackquotes: outer.inBackquotes || node.Backquotes, pipedInto: here.pipedInto}
	case *syntax.ProcSubst:
		return place{node: node, inBackquotes: outer.inBackquotes, pipedInto: here.pipedInto}
	}
	return here
}

// replaceIn takes the text of a literal or of a single-quoted string.
func (s *script) replaceIn(text string, here place) error {
	references := map[string]string{} // by mark
	for _, span := range s.token.FindAllStringIndex(text, -1) {
		number := s.numberOf(text[span[0]:span[1]])
		if s.marks[number] == indexMark {
			// Without a space, echo {index}>file would redirect a descriptor.
			if span[1] == len(text) && isBare(here) && s.beforeRedirect(here.node) {
				s.replacements[number] = indexMark + " "
			}
			continue
		}
		f := s.fields[s.marks[number]]
		if references[f.mark] == "" {
			var err error
			references[f.mark], err = s.referenceAt(here, f)
			if err != nil {
				return err
			}
		}
		if escapes(here) && endsInEscape(text[:span[0]]) {
			return f.errorf(`{%[1]s} comes after a backslash; write "$%[2]s" for its text, or {{%[1]s}} for a literal {%[1]s}`)
		}
		s.replacements[number] = references[f.mark]
	}
	return nil
}

// isBare reports whether a place is outside all quotes.
func isBare(here place) bool {
	_, isLiteral := here.node.(*syntax.Lit)
	return isLiteral && !here.inQuotes
}

func (s *script) beforeRedirect(node syntax.Node) bool {
	return strings.IndexAny(s.text[min(int(node.End().Offset()), len(s.text)):], "<>") == 0
}

// escapes reports whether a backslash has a meaning at a place.
func escapes(here place) bool {
	if quoted, ok := here.node.(*syntax.SglQuoted); ok {
		return quoted.Dollar
	}
	if here.hereDocument == nil {
		return true
	}
	delimiter := here.hereDocument.Word.Lit() // empty if any of it is quoted
	return delimiter != "" && !strings.Contains(delimiter, `\`)
}

func endsInEscape(text string) bool {
	backslashes := len(text) - len(strings.TrimRight(text, `\`))
	return backslashes%2 == 1
}

// referenceAt returns what gives a field as one piece of text at a place.
func (s *script) referenceAt(here place, f field) (string, error) {
	if here.evaluator != "" {
		return "", f.readAsCode(here.evaluator)
	}
	if here.pipedInto != "" {
		return "", f.readAsCode("by " + here.pipedInto + ", from its stdin")
	}
	if quoted, ok := here.node.(*syntax.SglQuoted); ok {
		return referenceInSingleQuotes(quoted, here, f)
	}
	if here.hereDocument != nil && !escapes(here) {
		return f.reference(), s.unquote(here, f)
	}
	if here.hereDocument != nil {
		return f.reference(), nil
	}
	switch here.parent.(type) {
	case *syntax.DblQuoted:
		return f.reference(), nil
	case *syntax.Word, *syntax.ExtGlob:
		return `"` + f.reference() + `"`, nil
	}
	return "", f.readAsCode("as part of a name")
}

func referenceInSingleQuotes(quoted *syntax.SglQuoted, here place, f field) (string, error) {
	switch {
	case here.inExpansion:
		return "", f.errorf(`{%[1]s} is in single quotes within "${...}", which shells read differently; write $%[2]s there instead`)
	case quoted.Dollar:
		return `'"` + f.reference() + `"$'`, nil
	}
	return `'"` + f.reference() + `"'`, nil
}

var (
	quotedDelimiter = regexp.MustCompile(`^(?:'\w+'|"\w+"|\\\w+)$`)
	documentEscaper = strings.NewReplacer(`\`, `\\`, `$`, `\$`, "`", "\\`")
)

// unquote turns a quoted here-document, which expands nothing, into one that expands only the fields.
func (s *script) unquote(here place, f field) error {
	word := here.hereDocument.Word
	body := here.node.(*syntax.Lit)
	from := int(word.Pos().Offset())
	to := int(word.End().Offset())
	start := int(body.Pos().Offset())
	if here.inBackquotes || !quotedDelimiter.MatchString(s.text[from:to]) || !strings.HasPrefix(s.text[start:], body.Value) {
		return f.errorf("{%[1]s} is in a quoted here-document that cannot be rewritten; leave its delimiter unquoted, and write $%[2]s in it")
	}
	if slices.ContainsFunc(s.edits, func(e edit) bool { return e.from == from }) { // for an earlier field
		return nil
	}
	s.edits = append(s.edits,
		edit{from, to, strings.Trim(s.text[from:to], `'"\`)},
		edit{start, start + len(body.Value), documentEscaper.Replace(body.Value)},
	)
	return nil
}
