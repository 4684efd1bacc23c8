package placeholder

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// These methods find the places in a script where even a quoted value is evaluated again.

const (
	inArithmetic = "in the shell's arithmetic"
	asName       = "as a variable's name"
)

// evaluatorOf says what evaluates the value of a node, if its parent does.
func (s *script) evaluatorOf(node, parent syntax.Node) string {
	arithmetic := false
	switch parent := parent.(type) {
	case *syntax.ArithmExp, *syntax.ArithmCmd, *syntax.LetClause, *syntax.CStyleLoop:
		arithmetic = true
	case *syntax.ParamExp:
		arithmetic = node == parent.Index || (parent.Slice != nil && (node == parent.Slice.Offset || node == parent.Slice.Length))
	case *syntax.Assign:
		arithmetic = node == parent.Index
	case *syntax.ArrayElem:
		arithmetic = node == parent.Index
	case *syntax.BinaryTest:
		arithmetic = slices.Contains([]syntax.BinTestOperator{syntax.TsEql, syntax.TsNeq, syntax.TsLeq, syntax.TsGeq, syntax.TsLss, syntax.TsGtr}, parent.Op)
	case *syntax.UnaryTest:
		if parent.Op == syntax.TsVarSet || parent.Op == syntax.TsRefVar {
			return asName
		}
	case *syntax.DeclClause:
		assign, ok := node.(*syntax.Assign)
		if ok && (assign.Name == nil || reinterprets(parent)) {
			return "by " + parent.Variant.Value
		}
	case *syntax.Redirect:
		if node == parent.Word && (parent.Op == syntax.Hdoc || parent.Op == syntax.DashHdoc) {
			return "as the end of a here-document"
		}
	}
	if arithmetic {
		return inArithmetic
	}
	return ""
}

// reinterprets reports whether a declaration has an option that makes its values numbers, names or arrays.
func reinterprets(clause *syntax.DeclClause) bool {
	return slices.ContainsFunc(clause.Args, func(arg *syntax.Assign) bool {
		if arg.Name != nil || arg.Value == nil {
			return false
		}
		return strings.HasPrefix(arg.Value.Lit(), "-") && strings.ContainsAny(arg.Value.Lit(), "inaA")
	})
}

// readerOf names the interpreter that reads, as its code, a here-document or what a command prints.
func (s *script) readerOf(node, parent syntax.Node) string {
	var reader *syntax.Stmt
	switch parent := parent.(type) {
	case *syntax.BinaryCmd:
		if node == parent.X && (parent.Op == syntax.Pipe || parent.Op == syntax.PipeAll) {
			reader = parent.Y
		}
	case *syntax.Stmt:
		redirect, ok := node.(*syntax.Redirect)
		if ok && (redirect.Hdoc != nil || redirect.Op == syntax.WordHdoc) {
			reader = parent
		}
	}
	if reader == nil {
		return ""
	}
	command, ok := reader.Cmd.(*syntax.CallExpr)
	if !ok || len(command.Args) == 0 {
		return ""
	}
	if found := findCall(s.wordsOf(command)); found.readsStdin {
		return found.interpreter
	}
	return ""
}

// checkCall refuses a command of the script that passes an item on as code, or as a variable's name.
func (s *script) checkCall(command *syntax.CallExpr) error {
	words := s.wordsOf(command)
	if len(words) == 0 {
		return nil
	}
	found := findCall(words)
	for _, place := range found.code {
		if err := checkCode(words[place], found, s.fields); err != nil {
			return err
		}
	}
	for place, word := range words[1:] {
		f, isField := s.fields.first(word)
		if isField && takesName(words[0], words[place]) {
			return f.readAsCode(asName)
		}
	}
	return nil
}

// takesName reports whether a built-in command takes its next word for a variable's name, in which bash evaluates a subscript.
func takesName(builtin, previous string) bool {
	switch builtin {
	case "read", "unset":
		return true
	case "printf", "test", "[":
		return previous == "-v"
	}
	return false
}

// wordsOf returns a command's words without their quotes, and with marks for the placeholders. An expansion is left
// as $, or as sh if it names a shell.
func (s *script) wordsOf(command *syntax.CallExpr) []string {
	var words []string
	for _, word := range command.Args {
		var text strings.Builder
		syntax.Walk(word, func(node syntax.Node) bool {
			switch node := node.(type) {
			case *syntax.Lit:
				text.WriteString(node.Value)
			case *syntax.SglQuoted:
				text.WriteString(node.Value)
			case *syntax.ParamExp:
				if node.Param != nil && slices.Contains([]string{"SHELL", "BASH"}, node.Param.Value) {
					text.WriteString("sh")
					return false
				}
				text.WriteString("$")
			case *syntax.CmdSubst, *syntax.ProcSubst:
				text.WriteString("$")
				return false
			}
			return true
		})
		words = append(words, s.marked(text.String()))
	}
	return words
}
