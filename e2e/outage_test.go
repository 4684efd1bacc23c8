package e2e

import (
	"fmt"
	"io"
	"iter"
	"net"
	"os"
	"strings"
	"sync"
	"testing"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// muffle relays connections to a server. While silent is locked, it passes no answer on.
func muffle(t *testing.T, address string, silent *sync.Mutex) (relay string, cut func()) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	accepted := make(chan net.Conn, 1000)
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, err := net.Dial("tcp", address)
			if err != nil {
				near.Close()
				continue
			}
			accepted <- near
			go func() { io.Copy(far, near); far.Close() }()
			go func() { io.Copy(lockedWriter{near, silent}, far); near.Close() }()
		}
	}()
	return listener.Addr().String(), func() { (<-accepted).Close() }
}

type lockedWriter struct {
	to io.Writer
	mu *sync.Mutex
}

func (w lockedWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.to.Write(p)
}

func TestASubmitWhoseAnswerIsLostInACrashMakesOneJob(t *testing.T) {
	hostOnly(t)
	s, marks := serve(t), scratch(t)+"/marks"
	var silent sync.Mutex
	relay, cut := muffle(t, s.address, &silent)
	c := user{t: t, bundle: s.bundle, address: relay}.client()
	must(c.GetInfo(t.Context(), &jobv1.GetInfoRequest{}))

	silent.Lock()
	answer := make(chan *jobv1.RunJobResponse)
	go func() {
		answer <- must(c.Submit(t.Context(), &jobv1.RunJobRequest{Program: "sh", Args: []string{"-c", "echo $JOB_ID >>" + marks}}))
	}()
	eventually(t, func() string {
		return map[bool]string{false: "the job has not run"}[strings.Contains(s.jobc("list").stdout, "STOPPED")]
	})
	s.crash()
	cut()
	silent.Unlock()
	s.restart()
	id := (<-answer).GetId()
	s.jobc("list").want(0, "NUMBER.*\n1 +"+id[:8]+" +STOPPED 0 .*\n", "")
	if got := string(must(os.ReadFile(marks))); got != id+"\n" {
		t.Errorf("the marks are %q", got)
	}
}

func TestRunResumesBetweenAttempts(t *testing.T) {
	hostOnly(t)
	s, mark := serve(t), scratch(t)+"/mark"
	run := s.background("run", "--retries", "1", "--retry-delay", "1ms", "sh", "-c", `[ -e $0 ] && exec echo again; touch $0; `+gate+`exit 3`, mark).expect("ready\n")
	id := s.newest()
	s.jobc("pool", "pause", "default")
	s.open(id)
	run.awaitNotice()
	s.crash()
	s.restart()
	s.jobc("pool", "resume", "default")
	run.finish().want(0, "again\n", `jobc: job \w+: attempt 1 ended as STOPPED 3; attempt 2 follows\njobc: lost the connection.*\n`)
}

func TestStopCarriesOnAcrossACrash(t *testing.T) {
	hostOnly(t)
	s := serve(t)
	id := s.submit("sh", "-c", "trap 'echo TERM; "+gate+"exit 4' TERM; echo up; while :; do sleep 1 & wait; done")
	stream := s.background("stream", id).expect("up\n")
	stop := s.background("stop", "--grace", "1h", id)
	stream.expect("TERM\nready\n")
	s.crash()
	s.open(id)
	s.restart()
	stop.finish().want(0, `STOPPED 4 \(cancelled\)\n`, "jobc: lost the connection.*\n")
}

func TestAWatchResumesAcrossARestart(t *testing.T) {
	hostOnly(t)
	s := serve(t)
	next, stop := iter.Pull2(s.client().Watch(t.Context(), &jobv1.WatchJobsRequest{}))
	defer stop()
	next() // it has begun
	seen := map[string]string{}
	readUntil := func(id, last string) {
		for !strings.HasSuffix(seen[id], last) {
			change, err, _ := next()
			if must(change, err).GetRemoved() {
				seen[change.GetId()] += " removed"
			} else if change.GetId() != "" {
				seen[change.GetId()] += " " + strings.TrimPrefix(fmt.Sprint(change.GetState()), "JOB_STATE_")
			}
		}
	}
	first := s.gated()
	readUntil(first, "STARTED")
	s.crash()
	s.restart()
	// All of this happens before the watcher is back.
	s.open(first)
	second := s.submit("--after", first, "true")
	s.jobc("wait", second).want(0, "STOPPED 0\n", "")
	s.jobc("rm", first).want(0, "", "")
	readUntil(first, "removed")
	const life = " QUEUED CREATED STARTED STOPPED"
	if seen[first] != life+" removed" || seen[second] != life && seen[second] != " QUEUED CREATED STOPPED" { // if it was over at once
		t.Errorf("saw %q", seen)
	}
}
