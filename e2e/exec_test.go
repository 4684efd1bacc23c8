package e2e

import (
	"os"
	"strings"
	"testing"
)

func TestExec(t *testing.T) {
	needContainers(t)
	s, rootfs := serve(t), busyboxDir(t)
	var ids []string
	for _, runtime := range runtimes {
		id := s.submit(in(runtime, rootfs, "--env", "A=job's", "sh", "-c", "echo private >/tmp/file; "+latch)...)
		s.background("stream", id).expect("ready\n").Process.Kill()
		ids = append(ids, id)
		uid := "0" // the image's user
		if runtime == "process" {
			uid = "65534"
		}
		s.jobc("exec", "-e", "MINE", "--workdir", "/tmp", id[:8], "--", "sh", "-c", `cat file; echo "$A|$MINE|$(id -u)" >&2; exit 3`).want(3, "private\n", `job's\|passed on\|`+uid+"\n")
		s.jobc("exec", id, "no-such-program").want(127, "", `jobc: the command \(start-failed\): .*no-such-program.*\n`)

		piped := s.command("exec", "-i", id, "cat")
		piped.Stdin = strings.NewReader(sequence(100_000))
		if got := execute(t, piped); got.stdout != sequence(100_000) || got.code != 0 {
			t.Errorf("%s: %d bytes came back, with exit code %d: %s", runtime, len(got.stdout), got.code, got.stderr)
		}

		term := newTerminal(t, 30, 100)
		shell := term.start(s.command("exec", "-t", id, "sh", "-c", `stty size; while [ "$(stty size)" != "40 120" ]; do sleep 0.05; done; echo resized; read code; exit $code`))
		term.await("30 100\r\n")
		term.resize(40, 120)
		term.await("resized\r\n")
		term.press("7\r")
		term.finish(shell, 7)

		interrupted := s.background("exec", id, "sh", "-c", "echo $$ >/tmp/pid; echo ready; exec sleep 600").expect("ready\n")
		interrupted.Process.Signal(os.Interrupt)
		interrupted.finish()
		s.jobc("exec", id, "sh", "-c", "while kill -0 $(cat /tmp/pid) 2>/dev/null; do sleep 0.05; done").want(0, "", "")
	}

	endless := s.command("exec", "-i", ids[0], "head", "-c", "1")
	endless.Stdin = must(os.Open("/dev/zero"))
	execute(t, endless).want(0, "\x00", "")
	closed := s.background("exec", ids[0], "yes").expect("y\n")
	closed.pipe.Close()
	closed.finish().want(141, anything, "")

	cut := s.background("exec", ids[0], "sh", "-c", "echo once >>ran; echo ready; sleep 600").expect("ready\n")
	s.crash()
	s.restart()
	cut.finish().refused("lost the connection.*not run again")
	s.jobc("exec", ids[0], "cat", "ran").want(0, "once\n", "")
	for _, id := range ids {
		s.release(id)
		s.jobc("stream", id).want(0, "ready\n", "")
		s.jobc("exec", id, "true").refused("(ended|STOPPED|stopped|not running)")
	}
	s.stopClean()
}

func TestExecIsUnderTheSamePolicy(t *testing.T) {
	hostOnly(t)
	s := (&server{config: team + `users.narrow = {role = "operator", allow = ["/usr/bin/sleep", "/usr/bin/echo"]}`}).start(t)
	narrow := s.issue("narrow")
	id := narrow.submit("sleep", "600")
	narrow.jobc("exec", id, "echo", "hi").want(0, "hi\n", "")
	for _, args := range [][]string{{id, "sh"}, {"-e", "LD_PRELOAD=/tmp/x", id, "echo"}} {
		if got := narrow.jobc(append([]string{"exec"}, args...)...); got.code < 125 || !strings.Contains(got.stderr, "is not allowed") {
			t.Errorf("got %+v", got)
		}
	}
	s.issue("op").jobc("exec", id, "echo").refused("no such job")
	s.issue("lead").jobc("exec", id, "echo").refused("owner")
	s.jobc("exec", id, "echo", "admin").want(0, "admin\n", "")
	if log := string(must(os.ReadFile(s.state + "/audit.log"))); !strings.Contains(log, `"action":"exec"`) {
		t.Errorf("the audit log is %s", log)
	}
}
