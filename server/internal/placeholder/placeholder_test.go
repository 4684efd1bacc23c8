package placeholder

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// hostile has all that a shell or its quoting could act on.
const hostile = "a; touch x $(touch x) `touch x` 'q' \"d\" \\ * -n  {index} {item} &\nEOF\ntouch x"

// run compiles a command and runs one member of it. It fails the test if that leaves a file called x.
func run(t *testing.T, c Command, item string) string {
	t.Helper()
	c.HasItems = true
	template, err := Compile(c)
	if err != nil {
		t.Fatalf("%q: %v", c.Args, err)
	}
	member := exec.Command(c.Program, template.Fill(Member{Index: 7, Item: item})...)
	member.Dir, member.Env = t.TempDir(), []string{"PATH=" + os.Getenv("PATH")}
	if !c.NoVariables {
		member.Env = append(member.Env, "JOB_ITEM="+item)
	}
	output, err := member.CombinedOutput()
	if err != nil {
		t.Errorf("%q: %v: %s", member.Args, err, output)
	}
	if _, err := os.Stat(member.Dir + "/x"); err == nil {
		t.Errorf("%q ran its item", member.Args)
	}
	return string(output)
}

// quotings are scripts, and what they print. In that, @ stands for the item.
var quotings = map[string]string{
	`printf '<%s>' {item}`:                                    `<@>`,
	`printf '<%s>' "{item}"`:                                  `<@>`,
	`printf '<%s>' '{item}'`:                                  `<@>`,
	`printf '<%s>' a{item}b "c {item} d" 'e {item} f'`:        `<a@b><c @ d><e @ f>`,
	`printf '<%s>' {item}{item} {index}-{item}`:               `<@@><7-@>`,
	`v={item}; printf '<%s>' "$v" "$v{item}"`:                 `<@><@@>`,
	`export v={item}; printf '<%s>' "$v"`:                     `<@>`,
	`printf '<%s>' "$(printf %s {item})"`:                     `<@>`,
	`printf '<%s>' "$(printf %s "'{item}'")"`:                 `<'@'>`,
	"v=`printf %s {item}`; printf '<%s>' \"$v\"":              `<@>`,
	`printf '<%s>' "${unset:-{item}}" ${unset:-{item}}`:       `<@><@>`,
	`for v in {item}; do printf '<%s>' "$v"; done`:            `<@>`,
	`f() { printf '<%s>' "$1" {item}; }; f 1`:                 `<1><@>`,
	`case {item} in {item}) echo same;; esac`:                 "same\n",
	`case zzz in {item}) echo same;; *) echo other;; esac`:    "other\n",
	`printf '<%s>' '\{item}' "\\{item}" \\{item}`:             `<\@><\@><\@>`,
	"cat <<EOF\n<{item}> '{item}' \"{item}\" $((1+1))\nEOF":   "<@> '@' \"@\" 2\n",
	"cat <<'EOF'\n$HOME `id` \\{item} {index}> {item}\\\nEOF": "$HOME `id` \\@ 7> @\\\n",
	"cat <<-\\EOF\n\t$a {item}\n\tEOF\necho end":              "$a @\nend\n",
	"# it's about {item}\nprintf '<%s>' {item} # and {item}":  `<@>`,
	`printf %s {item} | awk 'END { print "read" }'`:           "read\n",
	`sh -c 'printf "<%s>" "$1"' - {item}`:                     `<@>`,
	`item=a; index=b; echo "out/${item}" ${index} {{item}}`:   "out/a b {item}\n",
	`echo {index}>f; cat f; echo "{index}>" $(({index}<8))`:   "7\n7> 1\n",
}

func TestAnItemStaysTextInAShell(t *testing.T) {
	for _, shell := range []string{"sh", "bash"} {
		for script, want := range quotings {
			for _, noVariables := range []bool{false, true} {
				got := run(t, Command{Program: shell, Args: []string{"-c", script}, NoVariables: noVariables}, hostile)
				if want := strings.ReplaceAll(want, "@", hostile); got != want {
					t.Errorf("%s -c %q printed\n%s\nand not\n%s", shell, script, got, want)
				}
			}
		}
	}
}

func TestAnItemStaysTextInBash(t *testing.T) {
	for script, want := range map[string]string{
		`printf '<%s>' $'\t{item}\t'`:                   "<\t@\t>",
		`cat <<<{item}; cat <(printf %s {item})`:        "@\n@",
		`a=({item} b); printf '<%s>' "${a[@]}"`:         `<@><b>`,
		`[[ {item} == {item} && x != {item} ]] && echo`: "\n",
		`printf '<%s>' {a,{item}} {1..{index}}`:         `<a><@><1><2><3><4><5><6><7>`,
		`f() { local -r v={item}; printf %s "$v"; }; f`: `@`,
		`echo $(( $(printf %s {item} | wc -l) + 1 ))`:   "3\n",
	} {
		got := run(t, Command{Program: "bash", Args: []string{"-c", script}}, hostile)
		if want := strings.ReplaceAll(want, "@", hostile); got != want {
			t.Errorf("%q printed\n%s\nand not\n%s", script, got, want)
		}
	}
}

func TestTheScriptIsFoundBehindOptionsAndWrappers(t *testing.T) {
	for _, line := range []string{
		"/bin/sh -ec", "bash -euo pipefail -c", "bash --noprofile --norc -c -e", "bash -c --", "env A=b timeout -s KILL 5 nice -n 1 sh -c", "flock lock sh -c",
	} {
		words := append(strings.Fields(line), "printf %s {item}")
		if got := run(t, Command{Program: words[0], Args: words[1:]}, hostile); got != hostile {
			t.Errorf("%s printed %q", line, got)
		}
	}
}

func TestRandomItemsStayText(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"'", `"`, `\`, "$", "`", "(", ")", ";", " ", "\n", "touch x", "*", "{", "}", "é", "#", "!", "~", "EOF", "\t", "|"}
	const script = "printf '<%s>' {item} \"{item}\" '{item}'; cat <<'EOF'\n{item}\nEOF"
	for i := range 60 {
		item := ""
		for range 1 + random.IntN(12) {
			item += pieces[random.IntN(len(pieces))]
		}
		got := run(t, Command{Program: []string{"sh", "bash"}[i%2], Args: []string{"-c", script}, NoVariables: i%3 == 0}, item)
		if want := strings.Repeat("<"+item+">", 3) + item + "\n"; got != want {
			t.Errorf("the item %q gave %q", item, got)
		}
	}
}

// words splits a command line at each |.
func words(line string) Command {
	all := strings.Split(line, " | ")
	return Command{Program: all[0], Args: all[1:], HasItems: true}
}

func TestAnItemInCodeIsRefused(t *testing.T) {
	var commands []Command
	for _, line := range []string{
		`python3 | -c | print("{item}")`, `/usr/bin/python3.11 | -W | ignore | -uc | print("{item}")`, `python | -cprint("{item}")`,
		`perl | -lne | print "{item}"`, `perl | -MData::Dumper | -e | 1 | -e | print "{item}"`, `ruby | -e | puts "{item}"`,
		`node | --eval=f("{item}")`, `node | -pe | "{item}"`, `php | -r | echo "{item}";`, `Rscript | -e | f("{item}")`,
		`awk | -F | , | /{item}/ | file`, `sed | -i | s/a/{item}/ | file`, `sed | -n | -e | /{item}/p`, `jq | --arg | a | b | .{item}`,
		`psql | db | -c | select '{item}'`, `sqlite3 | db | select '{item}'`, `ssh | -p | 22 | host | ls | -l | {item}`,
		`fish | -c | echo {item}`, `su | alice | -c | echo {item}`, `flock | lock | -c | echo {item}`, `watch | ls | {item}`,
		`C:\Windows\System32\CMD.EXE | /C | echo | {item}`, `powershell | -NoProfile | -Command | echo | {item}`,
		`timeout | 5 | python | -c | f("{item}")`, `uv | run | python | -c | f("{item}")`, `-c | print("{item}")`,
		`env | -i | sh | -c | echo {item}`, `sudo | sh | -c | echo {item}`, `docker | run | alpine | sh | -c | echo {item}`,
	} {
		commands = append(commands, words(line))
	}
	for _, script := range []string{
		`eval echo {item}`, `eval {item}`, `trap 'rm {item}' EXIT`, `sh -c "echo {item}"`, `python3 -c "print('{item}')"`, `ssh host ls {item}`,
		`x=$(timeout 1 awk '/{item}/' f)`, `find . -exec sh -c 'echo {item}' \;`, `eval "${x:-{item}}"`,
		`echo $(({item} + 1))`, `(( {item} ))`, `let x={item}`, `[[ {item} -gt 1 ]]`, `[[ -v {item} ]]`, `echo ${x:{item}}`, `echo ${a[{item}]}`,
		`a[{item}]=1`, `declare -i n={item}`, `export {item}`, `printf -v {item} a`, `read {item}`,
		`echo {item} | sh`, `echo {item} | tr a b | bash -s a`, `bash <<<{item}`, "python3 - <<'E'\nprint('{item}')\nE", "cat <<E | psql db\n{item}\nE",
		"cat <<{item}\n{item}", `echo \{item}`, `echo "${x:-'{item}'}"`, `echo {item} (`, `{item}() { :; }`,
	} {
		commands = append(commands, Command{Program: "bash", Args: []string{"-c", script}, HasItems: true})
	}
	for _, c := range commands {
		if template, err := Compile(c); err == nil || !strings.Contains(err.Error(), "$JOB_ITEM") {
			t.Errorf("%s %q became %q: %v", c.Program, c.Args, template, err)
		}
	}
}

func TestAnItemOutsideCodeIsFilledIn(t *testing.T) {
	for _, line := range []string{
		`convert | in/{item} | out/{index}.png`, `sh | -c | {item}`, `python | -c | {item}`, `ssh | host | {item}`, `sh | run.sh | -c | a {item}`,
		`sh | -c | echo "$1" | - | a {item}`, `python | -c | import sys | a {item}`, `python | -u | run.py | -c | a {item}`, `python | -m | tool | -c | {item}.ini`,
		`awk | -v | n={item} | 1 | {item}.csv`, `awk | -f | a.awk | {item}.csv`, `sed | -e | 1d | {item}.csv`, `jq | --arg | a | a{item} | . | {item}.json`,
		`tool | --mode | watch | --in | a{item}`, `echo | sed | a{item}`, `ssh | {item} | uptime`, `python | -c | print({index}, a.index(1))`,
		`pwsh | -File | a.ps1 | -c | a{item}`, `env | A={item} | make | -e | B={item}`,
	} {
		c := words(line)
		template, err := Compile(c)
		want := Verbatim(c.Args).Fill(Member{Index: 7, Item: hostile})
		if got := template.Fill(Member{Index: 7, Item: hostile}); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s became %q: %v", line, got, err)
		}
	}
}

func TestAScriptsOwnVariablesAreNotRewritten(t *testing.T) {
	template, err := Compile(Command{Program: "python", Args: []string{"-c", `print(f"{{item}} {{index}}")`, "${item} ${index} {index}"}})
	if got := template.Fill(Member{Index: 7, Item: "7"}); err != nil || !slices.Equal(got, []string{"-c", `print(f"{item} {index}")`, "${item} ${index} 7"}) {
		t.Errorf("%q: %v", got, err)
	}
	for line, want := range map[string]string{
		`python | -c | for index, x in enumerate(a): print(f"{index}")`: "{{index}}",
		`ruby | -e | index = 1; puts "#{index}"`:                        "{{index}}",
		`sh | -c | python -c 'for index in a: print(f"{index}")'`:       "{{index}}",
		`sh | -c | echo $prefix{index}`:                                 "${prefix}",
		"echo | a\x00t":                                                 "NUL",
	} {
		if _, err := Compile(words(line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", line, err)
		}
	}
}

func TestARangeHasNoItems(t *testing.T) {
	if _, err := Compile(Command{Program: "echo", Args: []string{"{item}"}}); err == nil || !strings.Contains(err.Error(), "{index}") {
		t.Error(err)
	}
}

func BenchmarkADeepScript(b *testing.B) {
	const depth = 12_000
	script := strings.Repeat("a $(", depth) + "b {item}" + strings.Repeat(")", depth)
	for b.Loop() {
		if _, err := Compile(Command{Program: "sh", Args: []string{"-c", script}, HasItems: true}); err != nil {
			b.Log(err)
		}
	}
}
