package e2e

import (
	"context"
	"os"
	"sync"
	"testing"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

func TestABackupOfABusyServerOpensWhole(t *testing.T) {
	hostOnly(t)
	s := serve(t)
	ann, client := s.issue("ann", "--role", "operator"), s.client()
	ended := ann.submit("--array", "1-2", "sh", "-c", "echo {index} | tee file; chmod 600 file")
	ann.jobc("wait", ended).want(0, anything, "")
	running := s.submit("sh", "-c", gate)
	waiting := s.submit("--after-any", running, "--input", writeFile(t, t.TempDir()+"/in", "sent\n"), "cat", "in")
	s.awaitOutput("STARTED", "status", running)

	ctx, rest := context.WithCancel(t.Context())
	var busy sync.WaitGroup
	begun := make(chan bool)
	for range 3 {
		busy.Go(func() {
			for before := ""; ctx.Err() == nil; {
				job := must(client.Submit(t.Context(), &jobv1.RunJobRequest{Name: "churn", Program: "sh", Args: []string{"-c", "echo $JOB_ID | tee file"}}))
				must(client.Wait(t.Context(), job.GetId()))
				client.RemoveJob(t.Context(), &jobv1.RemoveJobRequest{Id: before})
				before = job.GetId()
				select {
				case begun <- true:
				default:
				}
			}
		})
	}
	<-begun
	copied := t.TempDir() + "/copy"
	jobd(t, "backup", copied, "--state-dir", s.state).want(0, `Copied \d+ jobs to .*\n`, "")
	rest()
	busy.Wait()
	jobd(t, "backup", copied, "--state-dir", s.state).want(1, "", holding("exists already"))
	if mode := must(os.Stat(copied)).Mode().Perm(); mode != 0o700 {
		t.Errorf("its mode is %v", mode)
	}

	restored := (&server{state: copied}).start(t)
	ann.address = restored.address
	restored.jobc("pool", "resume", "default").want(0, anything, anything)
	ann.jobc("stream", ended).want(0, "1\n2\n", anything)
	ann.jobc("run", "--input-from", ended, "sh", "-c", "cat $JOB_INPUTS/*/*/file").want(0, "1\n2\n", "")
	restored.jobc("wait", running).want(125, `.*FAILED \(lost\)\n`, anything)
	restored.jobc("stream", waiting).want(0, "sent\n", anything)
	churned := 0
	for _, job := range must(restored.client().ListJobs(t.Context(), &jobv1.ListJobsRequest{Search: "churn"})).GetJobs() {
		if id := job.GetId(); job.GetStatus().GetSucceeded() {
			churned++
			restored.jobc("stream", id).want(0, id+"\n", "")
			restored.jobc("cp", id+":file", "-").want(0, id+"\n", "")
		}
	}
	if churned == 0 {
		t.Error("none of the jobs that came and went is in it")
	}
	s.open(running) // which the copy has not touched
	s.jobc("wait", running).want(0, anything, "")
}
