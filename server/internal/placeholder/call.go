package placeholder

import (
	"slices"
	"strings"
)

// call is the interpreter that a command line starts, if it starts one.
type call struct {
	interpreter string
	isShell     bool
	// code holds the places of the words that the interpreter reads as code.
	code []int
	// readsStdin is set if it reads its code from there.
	readsStdin bool
	// keepsVariables is set if it is known to get the job's variables.
	keepsVariables bool
}

// wrappers run the command line that follows their own arguments.
var wrappers = []string{
	"builtin", "busybox", "chroot", "chrt", "command", "doas", "dumb-init", "env", "exec", "flock", "ionice", "nice", "nohup",
	"numactl", "prlimit", "setpriv", "setsid", "stdbuf", "strace", "sudo", "taskset", "time", "timeout", "tini", "unshare", "xargs",
}

// findCall looks for an interpreter among a command's words: as its program, behind wrappers, or among the
// arguments of a program that may run them, such as conda or find.
func findCall(words []string) call {
	if words[0] == "-c" || words[0] == "-e" {
		return call{interpreter: "the image's entrypoint", code: placesFrom(1, min(2, len(words)))}
	}
	isProgram := true
	keepsVariables := true
	wrapper := ""
	for place, word := range words {
		name := programName(word)
		found, known := callOf(name, words[place+1:], isProgram)
		isWrapper := slices.Contains(wrappers, name)
		if found.code != nil || (known && isProgram && !isWrapper) {
			for i := range found.code {
				found.code[i] += place + 1
			}
			found.keepsVariables = isProgram && keepsVariables
			return found
		}
		if isWrapper {
			wrapper = name
		} else {
			isProgram = isProgram && place > 0 && belongsToWrapper(word, words[place-1])
		}
		keepsVariables = keepsVariables && !clearsVariables(wrapper, word)
	}
	return call{}
}

// callOf reports whether a name is an interpreter's. Unless the name is known to be the program's, only an option
// can bring code in, since a word such as watch or sed may be any program's argument.
func callOf(name string, args []string, isProgram bool) (call, bool) {
	found := call{interpreter: name}
	shell := buildSuffix.ReplaceAllString(name, "")
	if _, isShell := dialects[shell]; isShell {
		found.interpreter = shell
		found.isShell = true
		found.code, found.readsStdin = findScript(args)
		return found, true
	}
	if name == "jobc" && len(args) > 0 && args[0] == "add" {
		found.code = findAddedLine(args)
		return found, true
	}
	for _, i := range interpreters {
		if matches(i.names, name) && (isProgram || i.operands == scriptFile) {
			found.code, found.readsStdin = i.findCode(args)
			return found, true
		}
	}
	return call{}, false
}

// findAddedLine returns the place of the command of jobc add, if that may be one word, which is a line for a shell.
func findAddedLine(args []string) []int {
	last := len(args) - 1
	for place := 1; place < last; place++ {
		switch {
		case args[place] == "--" && place == last-1:
		case args[place] == "--" || !belongsToWrapper(args[place], args[place-1]):
			return nil
		}
	}
	return []int{last}
}

// programName returns python for /usr/bin/python, and also for C:\Python\Python.exe.
func programName(word string) string {
	base := word[strings.LastIndexAny(word, `/\`)+1:]
	return strings.TrimSuffix(strings.ToLower(base), ".exe")
}

// belongsToWrapper reports whether a word is one of a wrapper's own arguments, and not the program that it runs.
func belongsToWrapper(word, previous string) bool {
	isOptionOrValue := strings.HasPrefix(word, "-") || strings.HasPrefix(previous, "-")
	isNumber := strings.IndexAny(word, "0123456789") == 0
	isPath := programName(previous) == "flock" || programName(previous) == "chroot"
	return isOptionOrValue || isNumber || isPath || strings.Contains(word, "=")
}

func clearsVariables(wrapper, word string) bool {
	switch wrapper {
	case "sudo", "doas":
		return true
	case "env":
		return word == "-" || strings.HasPrefix(word, "-i") || word == "--ignore-environment"
	case "setpriv":
		return word == "--reset-env"
	}
	return false
}
