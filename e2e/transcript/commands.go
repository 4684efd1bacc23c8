package transcript

import (
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

// timeout bounds each wait. Only a test that fails waits that long.
const timeout = time.Minute

// commands are what a transcript can use besides testscript's own:
//
//	jobc ARG...                 runs jobc, which must succeed or, after a !, fail. jobd is the same
//	exits CODE PROGRAM ARG...   runs a program, which must exit with that code
//	await REGEXP PROGRAM ARG... runs a program again and again, until its stdout matches
//	save NAME [REGEXP]          keeps the last stdout, or the pattern's first group in it, as $NAME
//	need REGEXP                 skips the rest unless the last stdout matches; with CI=true it fails instead
//	serve [FLAG...]             starts jobd serve, and waits until it listens
//	signal NAME                 sends that server a signal and, unless it is HUP, waits until it ends
//	http METHOD PATH [BODY [HEADER...]]   calls the server; see [call]
var commands = map[string]func(ts *testscript.TestScript, negated bool, args []string){
	"jobc":   program("jobc"),
	"jobd":   program("jobd"),
	"exits":  positive(2, exits),
	"await":  positive(2, await),
	"save":   positive(1, save),
	"need":   positive(1, need),
	"serve":  positive(0, serve),
	"signal": positive(1, signal),
	"http":   positive(2, call),
}

// positive adapts a command that has no negation, and needs some arguments.
func positive(needed int, run func(*testscript.TestScript, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated || len(args) < needed {
			ts.Fatalf("this command takes no !, and needs %d arguments", needed)
		}
		run(ts, args)
	}
}

func program(name string) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		code := run(ts, append([]string{name}, args...))
		if failed := code != 0; failed != negated {
			ts.Fatalf("%s exited with %d", name, code)
		}
	}
}

// run runs a command line, and returns its exit code.
func run(ts *testscript.TestScript, words []string) int {
	err := ts.Exec(words[0], words[1:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	ts.Check(err)
	return 0
}

func exits(ts *testscript.TestScript, args []string) {
	if code := run(ts, args[1:]); strconv.Itoa(code) != args[0] {
		ts.Fatalf("%s exited with %d", args[1], code)
	}
}

func compile(ts *testscript.TestScript, pattern string) *regexp.Regexp {
	compiled, err := regexp.Compile("(?m)" + pattern)
	ts.Check(err)
	return compiled
}

// await polls, since a program that is seen from outside gives no event to wait for.
func await(ts *testscript.TestScript, args []string) {
	pattern := compile(ts, args[0])
	deadline := time.Now().Add(timeout)
	for {
		run(ts, args[1:])
		if pattern.MatchString(ts.ReadFile("stdout")) {
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("the output never matched %s", args[0])
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func save(ts *testscript.TestScript, args []string) {
	value := strings.TrimSpace(ts.ReadFile("stdout"))
	if len(args) > 1 {
		groups := compile(ts, args[1]).FindStringSubmatch(value)
		if len(groups) < 2 {
			ts.Fatalf("the output does not match %s", args[1])
		}
		value = groups[1]
	}
	ts.Setenv(args[0], value)
}

func need(ts *testscript.TestScript, args []string) {
	if compile(ts, args[0]).MatchString(ts.ReadFile("stdout")) {
		return
	}
	if os.Getenv("CI") == "true" {
		ts.Fatalf("this machine lacks what the transcript needs: no match for %q", args[0])
	}
	ts.Value(testKey{}).(testscript.T).Skip("this machine lacks what the transcript needs:", args[0])
}
