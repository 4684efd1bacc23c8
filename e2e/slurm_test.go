package e2e

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// slurmLab is a lab in which bob has Slurm's commands, which are jobd's or else the real ones.
type slurmLab struct {
	*lab
	// prelude comes before each script.
	prelude string
}

// newSlurmLab starts root's server on a host named lab, which has 2 CPUs and 4 GiB for jobs.
func newSlurmLab(t *testing.T, s *server) slurmLab {
	l := newLab(t, "")
	s.args = append(s.args, "--total-cpus", "2", "--total-memory", "4G")
	s.wrapper = []string{"unshare", "--uts", "sh", "-ec", `hostname lab; exec "$@"`, "-"}
	l.serve(s)
	return withSlurmCommands(l)
}

func withSlurmCommands(l *lab) slurmLab {
	l.as("root", "jobc slurm install "+l.programs()).want(0, "", "")
	return slurmLab{lab: l}
}

// script returns a command of bob's that goes on after a failure, with the functions of slurm/session.sh.
func (l slurmLab) script(text string) *exec.Cmd {
	return l.command("bob", "set +euo pipefail; export USER=bob\n"+string(must(os.ReadFile("slurm/session.sh")))+l.prelude+text)
}

func (l slurmLab) run(text string) result {
	l.t.Helper()
	return execute(l.t, l.script(text))
}

const (
	sessionFile = "slurm/session.txt"
	// firstSessionID gives each id five digits, by which the session's masks know it.
	firstSessionID = 70001
)

var sessionMasks = [][2]string{
	{`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d`, "YYYY-MM-DDTHH:MM:SS"},
	{`(^|\D|00)70\d\d\d\b`, "${1}NNNNN"},
	{`70\d\d\d_`, "NNNNN_"},
	{` [01]:\d\d( +(10:00 +)?1 )`, " M:SS$1"},
}

// playSession runs the commands of the session, and returns that with the answers which they got.
func (l slurmLab) playSession() string {
	var script strings.Builder
	var lines []string
	for line := range strings.Lines(string(must(os.ReadFile(sessionFile)))) {
		command, isCommand := strings.CutPrefix(line, "$ ")
		switch {
		case isCommand:
			fmt.Fprintf(&script, "{ %s} </dev/null || echo \"[exit code $?]\"\n", command)
		case line[0] != '#':
			continue
		}
		lines = append(lines, line)
		script.WriteString("printf '\\0'\n")
	}
	answers := l.run("mkdir session; cd session\n"+script.String()).want(0, anything, anything).stdout
	for _, mask := range sessionMasks {
		answers = regexp.MustCompile("(?m)"+mask[0]).ReplaceAllString(answers, mask[1])
	}
	session := ""
	for i, answer := range strings.Split(strings.TrimSuffix(answers, "\x00"), "\x00") {
		session += lines[i] + answer
	}
	return session
}

// wantSession compares the answer to each command with the one that is recorded.
func wantSession(t *testing.T, played string) {
	got := strings.Split(played, "\n$ ")
	want := strings.Split(string(must(os.ReadFile(sessionFile))), "\n$ ")
	if len(got) != len(want) {
		t.Fatalf("of %d commands, %d ran:\n%s", len(want), len(got), played)
	}
	for i := range want {
		if got[i] != want[i] {
			t.Errorf("got:\n$ %s\nwant:\n$ %s", got[i], want[i])
		}
	}
}

func TestJobdAnswersAsSlurmDoes(t *testing.T) {
	hostOnly(t)
	s := &server{config: `
		pools = {main = {}, gpu = {}}
		users."unix:bob".pools = ["main", "gpu"]`}
	l := newSlurmLab(t, s)
	s.stop()
	db := must(sql.Open("sqlite", s.state+"/jobd.db"))
	must(db.Exec(`UPDATE totals SET last_number = $1`, firstSessionID-1))
	must(0, db.Close())
	s.restart()
	wantSession(t, l.playSession())
}
