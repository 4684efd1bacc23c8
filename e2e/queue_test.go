package e2e

import (
	"fmt"
	"os"
	"testing"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// scratch makes a directory that jobs can write to.
func scratch(t *testing.T) string {
	dir := openDir(t)
	must(0, os.Chmod(dir, 0o777))
	return dir
}

// gated submits a job that is running when this returns, and goes on when it is opened.
func (u user) gated(flags ...string) string {
	u.t.Helper()
	id := u.submit(append(flags, "sh", "-c", gate)...)
	u.background("stream", id).expect("ready\n").Process.Kill()
	return id
}

func (u user) queried(id string) *jobv1.Job {
	return must(u.client().QueryJob(u.t.Context(), &jobv1.QueryJobRequest{Id: id})).GetJob()
}

func (u user) wantWaiting(id, why string) {
	u.t.Helper()
	u.jobc("describe", id).want(0, holding("Status: +QUEUED\nWaiting: .*"+why), "")
}

func (r *running) awaitNotice() {
	r.t.Helper()
	eventually(r.t, func() string { return map[bool]string{true: "jobc says nothing"}[r.stderr.String() == ""] })
}

func TestPoolsPauseResumeAndResize(t *testing.T) {
	hostOnly(t)
	s := (&server{config: "[users.op]\nrole = 'operator'\n[pools.builds]\nslots = 1\ncpus = 2\nmemory = '1G'"}).start(t)
	s.jobc("pool").want(0, `NAME +STATE.*\nbuilds +active +process +1 +0 +0 +0/2 +0B/1GiB .*\ndefault .*\n`, "")
	s.jobc("pool", "pause", "builds").want(0, "NAME.*\nbuilds +paused .*\n", "")
	first, second := s.submit("--pool", "builds", "sh", "-c", gate), s.submit("--pool", "builds", "echo", "second")
	s.crash()
	s.restart()
	s.wantWaiting(first, "paused")

	s.jobc("pool", "resume", "builds").want(0, "NAME.*\nbuilds +active .*\n", "")
	s.background("stream", first).expect("ready\n")
	s.jobc("pool", "list").want(0, holding("builds +active +process +1 +1 +1 "), "")
	s.wantWaiting(second, "slot")
	s.jobc("pool", "resize", "builds", "2").want(0, "NAME.*\nbuilds +active +process +2 .*\n", "")
	s.jobc("stream", second).want(0, "second\n", "")
	s.jobc("status", first).want(0, "STARTED\n", "")

	s.jobc("pool", "pause", "nowhere").refused("nowhere")
	s.issue("op").jobc("pool", "pause", "builds").refused("")
}

func TestPriorityThenFirstInFirstOut(t *testing.T) {
	hostOnly(t)
	s, order := (&server{config: "[pools.default]\nslots = 1"}).start(t), scratch(t)+"/order"
	s.jobc("pool", "pause", "default")
	wait := []string{"wait"}
	for i, priority := range []string{"0", "-5", "7", "0", "7"} {
		wait = append(wait, s.submit("--priority", priority, "sh", "-c", fmt.Sprint("printf ", i, " >>", order)))
	}
	s.jobc("describe", wait[2]).want(0, holding("Priority: +-5\n"), "")
	s.jobc("pool", "resume", "default")
	s.jobc(wait...).want(0, anything, "")
	if got := string(must(os.ReadFile(order))); got != "24031" {
		t.Errorf("they ran in the order %s", got)
	}
}

func TestReservations(t *testing.T) {
	hostOnly(t)
	s := (&server{config: "[pools.default]\nslots = 9\ncpus = 2\nmemory = '1G'"}).start(t)
	s.jobc("start", "--cpus", "2.5", "true").refused("never")
	s.jobc("start", "--memory", "2G", "true").refused("never")

	holder := s.gated("--cpus", "1", "--memory", "768M")
	s.jobc("pool").want(0, holding("1/2 +768MiB/1GiB"), "")
	s.jobc("describe", holder).want(0, holding("Reserves: +cpus 1, memory 768MiB\n"), "")
	large, small := s.submit("--cpus", "2", "true"), s.submit("--cpus", "0.5", "true")
	s.wantWaiting(large, "(?i:cpu)")
	s.wantWaiting(small, "") // it would fit, but must not starve the large one
	s.open(holder)
	s.jobc("wait", large, small).want(0, anything, "")
}

func TestAUsersCaps(t *testing.T) {
	hostOnly(t)
	s := serve(t)
	s.jobc("user", "set", "op", "--role", "operator", "--max-running", "1", "--max-priority", "-1").want(0, holding("max_running=1 max_priority=-1"), "")
	op := s.issue("op")
	op.jobc("start", "--priority", "1", "true").refused("priority")
	first := op.gated("--priority", "-1")
	run := op.background("run", "--priority", "-1", "echo", "my turn")
	run.awaitNotice()
	s.jobc("run", "echo", "not held up").want(0, "not held up\n", "")
	s.open(first)
	run.finish().want(0, "my turn\n", "jobc: job .* is queued: its owner .*\n")
}

func TestDependencies(t *testing.T) {
	hostOnly(t)
	s := serve(t)
	good := s.gated()
	trapping := s.submit("sh", "-c", "trap 'exit 0' TERM; echo ready; while :; do sleep 1 & wait; done")
	s.background("stream", trapping).expect("ready\n")
	next, both := s.submit("--after", good[:8], "echo", "next"), s.submit("--after", good+","+trapping, "echo", "never")
	chained, anyway := s.submit("--after", both, "--after", good, "echo", "never"), s.submit("--after-any", trapping, "echo", "anyway")
	s.wantWaiting(next, good[:8])
	s.jobc("describe", both).want(0, holding("After: +"+good[:8]+" "+trapping[:8]+"\n"), "")
	s.open(good)
	s.jobc("stream", next).want(0, "next\n", "")
	s.jobc("status", both).want(0, "QUEUED\n", "")

	// It exits with 0, but not of its own accord.
	s.jobc("stop", trapping).want(0, `STOPPED 0 \(cancelled\)\n`, "")
	for _, id := range []string{both, chained} {
		s.jobc("wait", id).want(125, `FAILED \(dependency-failed\)\n`, `jobc: job .*\(dependency-failed\).*\n`)
		s.jobc("stream", id).want(0, "", anything)
	}
	s.jobc("stream", anyway).want(0, "anyway\n", "")
	s.jobc("run", "--after", trapping, "true").want(125, "", holding("dependency-failed"))
	s.jobc("start", "--after", "12345678", "true").refused("no such job")
	s.jobc("start", "--after", "", "true").refused("an id is empty")
}

func TestRetries(t *testing.T) {
	hostOnly(t)
	s, tries := serve(t), scratch(t)+"/tries"
	mark := `jobc: job \w{8}: attempt %d ended as STOPPED 3; attempt %d follows\n`
	s.jobc("run", "--retries", "5", "--retry-delay", "1ms", "sh", "-c", `echo >>$0; n=$(wc -l <$0); echo try $n; [ $n = 3 ] || exit 3`, tries).
		want(0, "try 1\ntry 2\ntry 3\n", fmt.Sprintf(mark+mark, 1, 2, 2, 3))
	id := s.newest()
	s.jobc("stream", id).want(0, "try 3\n", "")
	s.jobc("stream", "--attempt", "2", id).want(0, "try 2\n", "")
	s.jobc("trace", "--attempt", "1", id).want(0, holding("sh: code 3\n"), "")
	s.jobc("describe", id).want(0, holding("Retries: +5, the first after 1ms\n", "Attempt 1: +STOPPED 3", "Attempt 2: +STOPPED 3", "Attempt 3: +STOPPED 0"), "")
	s.jobc("run", "--retries", "1", "--retry-delay", "1ms", "sh", "-c", "exit 3").want(3, "", fmt.Sprintf(mark, 1, 2))

	id = s.gated("--retries", "5", "--on-lost", "rerun")
	s.jobc("stop", id).want(0, `STOPPED 143 \(cancelled\)\n`, "")
	s.jobc("describe", id).want(0, holding("If lost: +rerun\n"), "")
}

func TestAFollowerGoesOnToARerunAfterAShutdown(t *testing.T) {
	hostOnly(t)
	s, mark := serve(t), scratch(t)+"/mark"
	run := s.background("run", "--on-lost", "rerun", "sh", "-c", `[ -e $0 ] && exec echo again; touch $0; echo first; sleep 600`, mark).expect("first\n")
	s.stop()
	s.restart()
	run.finish().want(0, "again\n", holding(`attempt 1 ended as STOPPED 143 \(shutdown\); attempt 2 follows`))
}

func TestDelays(t *testing.T) {
	hostOnly(t)
	s := serve(t)
	s.wantWaiting(s.submit("--delay", "1d", "true"), "")
	at := fmt.Sprint(time.Now().Year()+2, "-01-31 18:30")
	s.jobc("describe", s.submit("--at", at, "true")).want(0, holding("QUEUED\nWaiting: ", "Not before: +"+at+":00\n"), "")
	s.jobc("run", "--at", "2001-01-01", "echo", "overdue").want(0, "overdue\n", holding("has passed"))
	id := s.submit("--delay", "300ms", "true")
	s.jobc("wait", id).want(0, "STOPPED 0\n", "")
	if job := s.queried(id); job.GetStatus().GetStartedAt().AsTime().Before(job.GetCreatedAt().AsTime().Add(300 * time.Millisecond)) {
		t.Errorf("it started early: %v", job)
	}
	s.jobc("start", "--at", "noon", "true").refused("not a time; write one")
}

func TestKeys(t *testing.T) {
	hostOnly(t)
	s := (&server{config: "[users.op]\nrole = 'operator'"}).start(t)
	id := s.submit("--key", "nightly", "echo", "a")
	s.crash()
	s.restart()
	s.jobc("start", "--key", "nightly", "echo", "a").want(0, id+"\n", "jobc: job "+id[:8]+" already has the key nightly.*\n")
	s.jobc("start", "--key", "nightly", "echo", "b").refused("key")
	if s.issue("op").submit("--key", "nightly", "echo", "a") == id {
		t.Error("two users share a key")
	}
	s.jobc("wait", id)
	s.jobc("rm", id).want(0, "", "")
	s.submit("--key", "nightly", "echo", "b")

	first := s.jobc("run", "--key", "once", "sh", "-c", "echo $JOB_ID; exit 3").want(3, ".{36}\n", "")
	s.jobc("run", "--key", "once", "sh", "-c", "echo $JOB_ID; exit 3").want(3, first.stdout, ".* already has the key .*\n")
}
