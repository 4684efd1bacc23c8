package placeholder

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestAValueStaysTextWhereverAnItemDoes(t *testing.T) {
	columns := []string{"other", "two words"}
	for script, want := range quotings {
		script = strings.ReplaceAll(script, "{item}", "{two words}")
		if strings.Contains(script, "${two") || strings.Contains(script, "{{two") {
			continue
		}
		for _, noVariables := range []bool{false, true} {
			template, err := Compile(Command{Program: "bash", Args: []string{"-c", ": {other}; " + script}, Columns: columns, NoVariables: noVariables})
			if err != nil {
				t.Fatalf("%q: %v", script, err)
			}
			member := exec.Command("bash", template.Fill(Member{Index: 7, Values: []string{"; exit 1", hostile}})...)
			member.Dir = t.TempDir()
			member.Env = []string{"PATH=" + os.Getenv("PATH")}
			if !noVariables {
				member.Env = append(member.Env, "JOB_VALUE_other=; exit 1", "JOB_VALUE_2="+hostile)
			}
			output, err := member.CombinedOutput()
			if err != nil || string(output) != strings.ReplaceAll(want, "@", hostile) {
				t.Errorf("%q printed %q: %v", member.Args, output, err)
			}
		}
	}
}

func TestTwoValuesInAQuotedHereDocument(t *testing.T) {
	template, err := Compile(Command{Program: "sh", Args: []string{"-c", "cat <<'END'\n$x {a} {b}\nEND"}, Columns: []string{"a", "b"}})
	if want := "cat <<END\n\\$x ${JOB_VALUE_a?} ${JOB_VALUE_b?}\nEND"; err != nil || template[1] != want {
		t.Errorf("got %q, %v", template, err)
	}
}

func TestWhatBracesMeanInASweep(t *testing.T) {
	columns := []string{"lr", "Batch size", "item", "x", "X"}
	member := Member{Index: 7, Values: []string{"0.1", "{lr}", "i", "small", "large"}}
	for text, want := range map[string]string{
		"--lr={lr}":                              "--lr=0.1",
		"{LR}/{batch size}/{index}":              "0.1/{lr}/7",
		"{item}{x}{X}":                           "ismalllarge",
		"{{lr}} {{print}} ${lr} ${y}":            "{lr} {print} ${lr} ${y}",
		`{"lr":{lr}}`:                            `{"lr":0.1}`,
		"{} {1..3} {a,b} {print $1} {{.Id}} {3}": "{} {1..3} {a,b} {print $1} {{.Id}} {3}",
		"{rate}":                                 "{rate} names no column; the columns are lr, Batch size, item, x, X; a literal {rate} is written {{rate}}",
		"{batch sise}":                           "{batch sise} names no column; did you mean {Batch size}?",
		"{batch_size}":                           "{batch_size} names no column; did you mean {Batch size}?",
		"{size of batch}":                        "{size of batch} names no column",
		"{lr:.2f}":                               "{lr:.2f} names no column",
		"{ lr }":                                 "{ lr } names no column; did you mean {lr}?",
	} {
		template, err := Compile(Command{Program: "echo", Args: []string{text}, Columns: columns})
		if err != nil && !strings.HasPrefix(err.Error(), want) || err == nil && !slices.Equal(template.Fill(member), []string{want}) {
			t.Errorf("%q gave %q, %v; want %q", text, template.Fill(member), err, want)
		}
	}
}

func TestAValueIsNeverReadAsCode(t *testing.T) {
	for want, words := range map[string][]string{
		"{lr} would be read as code by python3; read the variable $JOB_VALUE_lr":                {"python3", "-c", "print({lr})"},
		"{a b} would be read as code in the shell's arithmetic; read the variable $JOB_VALUE_2": {"sh", "-c", "echo {lr} $(( {a b} ))"},
		"{lr} would be read as code by sh;":                                                     {"sh", "-c", `"$SHELL" -c "echo {lr}"`},
		"{lr} would be read as code by jobc":                                                    {"sh", "-c", `jobc add --name x "echo {lr}"`},
		"{lr} would be read as code by oddshell":                                                {"/opt/oddshell", "-c", "echo {lr}"},
		"the program's own name cannot have a placeholder":                                      {"./train-{lr}"},
	} {
		_, err := Compile(Command{Program: words[0], Args: words[1:], Columns: []string{"lr", "a b"}, Shell: "/opt/oddshell"})
		if err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q gave %v", words, err)
		}
	}
}

func TestAShellIsKnownInAnyBuild(t *testing.T) {
	for _, shell := range []string{"/bin/zsh-5.9", "bash-static", "ksh93", "yash"} {
		template, err := Compile(Command{Program: shell, Args: []string{"-c", "$CC -c {v}; jobc add ls {v}"}, Columns: []string{"v"}})
		if want := `$CC -c "${JOB_VALUE_v?}"; jobc add ls "${JOB_VALUE_v?}"`; err != nil || template[1] != want {
			t.Errorf("%s: got %q, %v", shell, template, err)
		}
	}
}
