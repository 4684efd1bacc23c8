package placeholder

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
)

func TestAParameterStaysText(t *testing.T) {
	const value = `a  b; echo "$(echo run)" 'c' * {other}`
	for script, want := range map[string]string{
		`printf %s {v}`:                  value,
		`printf %s "<{v}>"`:              "<" + value + ">",
		`printf %s '<{v}>'`:              "<" + value + ">",
		"cat <<END\n{v}\nEND":            value + "\n",
		`v=own; printf %s {{v}}${v} {w}`: "{v}own{w}",
		`{command}`:                      "whole\n",
	} {
		filled, err := FillParams(Command{Program: "{shell}", Args: []string{"-c", script}},
			map[string]string{"v": value, "other": "x", "shell": "sh", "command": "echo whole"}, false)
		if err != nil {
			t.Fatal(script, err)
		}
		command := exec.Command(filled.Program, filled.Args...)
		for name, value := range filled.Variables {
			command.Env = append(command.Environ(), name+"="+value)
		}
		if got, err := command.Output(); string(got) != want {
			t.Errorf("%s became %q, which gave %q (%v)", script, filled.Args, got, err)
		}
	}
}

func TestParametersThatAreRefused(t *testing.T) {
	for _, c := range []struct {
		command, name, value string
		isArray              bool
		want                 string
	}{
		{"python3|-c|print('{v}')", "v", "1", false, "read as code"},
		{"sh|-c|eval echo {v}", "v", "1", false, "read as code"},
		{"echo|{v}", "v", "{item}", true, "would take for a placeholder"},
		{"echo|{v}", "v", `{"a": 1}`, true, "<nil>"},
		{"echo|{v}", "v", "\x00i", false, "NUL"},
		{"echo|" + strings.Repeat("{v}", 2000), "v", strings.Repeat("x", 1000), false, "larger than the limit"},
		{"echo|{v-w}", "v-w", "1", false, "needs a name"},
	} {
		words := strings.Split(c.command, "|")
		_, err := FillParams(Command{Program: words[0], Args: words[1:]}, map[string]string{c.name: c.value}, c.isArray)
		if !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%.100v: %v", c, err)
		}
	}
}
