package e2e

import (
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// counter keeps its count in memory, and checks it against a file of each kind.
const counter = `i=0; while :; do i=$((i + 1)); echo $i >/tmp/count; echo $i >>counted; sleep 0.05
[ "$(cat /tmp/count) $(wc -l <counted)" = "$i $i" ] && echo $i || exit 9; done`

// countAcrossACheckpoint returns the server, and the ids of the job that was saved and of the one that goes on.
func countAcrossACheckpoint(t *testing.T, runtime string) (s *server, old, restored string) {
	r := newRegistry(t)
	image := r.push("counter:1", busyboxImage(v1.Config{Cmd: []string{"sh", "-c", counter}}, nil))
	s = r.serve(t, "")
	run := s.background("run", "--runtime", runtime, "--image", image).expect(sequence(3))
	old = s.newest()
	s.jobc("restore", old).refused("checkpoint")
	s.jobc("checkpoint", old).want(0, `STOPPED \(checkpointed\)\n`, "")
	if t.Failed() {
		t.FailNow()
	}
	before := sequence(3) + run.finish().want(125, anything, fetching+"jobc: .*was checkpointed; jobc restore "+old[:8]+".*\n").stdout

	r.Close() // the image comes from the cache
	s.crash()
	s.restart()
	restored = strings.TrimSpace(s.jobc("restore", "--key", "once", old[:8]).want(0, `[0-9a-f-]{36}\n`, "").stdout)
	s.jobc("restore", "--key", "once", old).want(0, restored+"\n", "")
	after := strings.TrimPrefix(sequence(strings.Count(before, "\n")+3), before)
	s.background("stream", restored).expect(after).Process.Kill()
	s.jobc("describe", restored).want(0, holding("Status: +STARTED", "Restored from: +"+old[:8], "Runtime: +"+runtime), "")
	s.jobc("wait", old).want(125, `STOPPED \(checkpointed\)\n`, anything)
	return s, old, restored
}

func TestCheckpointInGVisor(t *testing.T) {
	needContainers(t)
	s, old, restored := countAcrossACheckpoint(t, "gvisor")
	s.jobc("retry", "--failed").want(0, "", holding("no failed job"))
	s.jobc("rm", old).refused(restored)
	s.jobc("exec", restored, "cat", "counted").want(0, sequence(4)+anything, "")
	s.jobc("stop", restored).want(0, `STOPPED 143 \(cancelled\)\n`, "")
	s.jobc("rm", old).want(0, "", "")
	s.jobc("retry", restored).refused("removed")
	s.stopClean()
}

func TestAJobOutlivesAFailedCheckpoint(t *testing.T) {
	needContainers(t)
	needPrograms(t, "criu")
	s, rootfs := serve(t), busyboxDir(t)
	plain := s.submit("sh", "-c", latch)
	s.jobc("checkpoint", plain).refused(`lacks the capability "checkpoint"`)
	// Even where CRIU works, it refuses an open TCP connection.
	const connect = "httpd -p 8000; sleep 600 | nc 127.0.0.1 8000 & until netstat -tn 2>&1 | grep -q ESTABLISHED; do sleep 0.05; done; "
	id := s.submit(in("runc", rootfs, "sh", "-c", connect+latch)...)
	s.background("stream", id).expect("ready\n").Process.Kill()
	s.jobc("checkpoint", id).refused("runs on")
	for _, id := range []string{plain, id} {
		s.release(id)
		s.jobc("wait", id).want(0, "STOPPED 0\n", "(jobc: .*left idle.*\n)?")
	}
	s.stopClean()
}
