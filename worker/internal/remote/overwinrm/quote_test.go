package overwinrm

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// split follows Microsoft's rules for parsing the arguments of a C program.
func split(line string) (args []string) {
	var word []byte
	begun, quoted, slashes := false, false, 0
	for _, c := range []byte(line + " ") {
		switch {
		case c == '\\':
			word, begun, slashes = append(word, c), true, slashes+1
			continue
		case c == '"' && slashes%2 == 1:
			word = append(word[:len(word)-slashes/2-1], c)
		case c == '"':
			word, begun, quoted = word[:len(word)-slashes/2], true, !quoted
		case quoted || c != ' ' && c != '\t':
			word, begun = append(word, c), true
		case begun:
			args, word, begun = append(args, string(word)), nil, false
		}
		slashes = 0
	}
	return args
}

func TestArgumentsSurviveSplitting(t *testing.T) {
	if got := split(`a\\\b d"e f"g a\\\"b a\\\\"b c"`); !slices.Equal(got, []string{`a\\\b`, "de fg", `a\"b`, `a\\b c`}) {
		t.Fatalf("Microsoft's examples give %q", got)
	}
	random, alphabet := rand.New(rand.NewPCG(1, 2)), []rune("\\\\\"\" \t\n\vaé$1")
	for range 20_000 {
		args := make([]string, 1+random.IntN(3))
		for i := range args {
			for range random.IntN(7) {
				args[i] += string(alphabet[random.IntN(len(alphabet))])
			}
		}
		if _, line, err := commandLine("a.exe", args, "cmd.exe"); err != nil || !slices.Equal(split(line), args) {
			t.Fatalf("%q became %q, %v", args, line, err)
		}
	}
}

func TestBatchFiles(t *testing.T) {
	program, line, err := commandLine(`C:\Tools (x86)\a.BAT`, []string{`C:\out\`, "a b", "", "k=v,w"}, "cmd.exe")
	if want := `/d /v:off /s /c ""C:\Tools (x86)\a.BAT" C:\out\ "a b" "" "k=v,w""`; program != "cmd.exe" || line != want || err != nil {
		t.Errorf("got %s %s, %v", program, line, err)
	}
	for _, program := range []string{"a.bat", "a.Cmd", "a.bat. ."} {
		for _, arg := range []string{`"`, "%PATH%", "!a!", "^", "a&b", "|", "<", ">", "a\n", "\r", `a b\`} {
			if _, line, err := commandLine(program, []string{arg}, "cmd.exe"); err == nil {
				t.Errorf("%s with %q became %s", program, arg, line)
			}
		}
	}
	if _, line, err := commandLine(`C:\%a%\b.bat`, nil, "cmd.exe"); err == nil {
		t.Errorf("got %s", line)
	}
}

func TestLongCommandLines(t *testing.T) {
	for _, c := range []struct {
		program, arg string
		fits         bool
	}{
		{"a.exe", strings.Repeat("é", 32758), true},
		{"a.exe", strings.Repeat("é", 32759), false},
		{"a.exe", strings.Repeat("😀", 20000), false},
		{"a.bat", strings.Repeat("a", 8100), true},
		{"a.bat", strings.Repeat("a", 8190), false},
	} {
		if _, _, err := commandLine(c.program, []string{c.arg}, "cmd.exe"); c.fits == strings.Contains(fmt.Sprint(err), "Windows allows") {
			t.Errorf("%s with %d bytes: %v", c.program, len(c.arg), err)
		}
	}
}
