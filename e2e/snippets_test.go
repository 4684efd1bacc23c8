package e2e

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

var snippetCount = flag.Int("snippets", 48, "how many TestBadSnippets sends")

// snippet is a badly behaved shell script, and its right verdict.
type snippet struct {
	script string
	// verdict is the reason, the exit code, and whether stdout was cut.
	verdict string
	// runsOut says which limit of time it is to reach. All others get more than they need, however busy the machine is.
	runsOut string
	stderr  string
}

// timedOut allows for any exit code: on a busy machine the time can be over before a trap is set, or before the script begins.
const timedOut = `TIMED_OUT \d+`

var snippets = []snippet{
	{script: "while :; do :; done", runsOut: "timeout", verdict: timedOut},
	{script: "exec >&- 2>&-; sleep 600", runsOut: "timeout", verdict: timedOut},
	{script: "kill -STOP $$", runsOut: "timeout", verdict: timedOut},
	{script: "trap '' TERM INT HUP XCPU; while :; do sleep 600; done", runsOut: "grace", verdict: timedOut},
	{script: "exec perl -e 'fork while 1'", runsOut: "timeout", verdict: timedOut},
	{script: "exec perl -MPOSIX -e 'while (1) { setsid unless fork }'", runsOut: "grace", verdict: timedOut},
	{script: "while :; do :; done", runsOut: "cpu", verdict: "OUT_OF_CPU_TIME 137"},
	{script: "while :; do (seq 9999 >/dev/null); done", runsOut: "cpu", verdict: "OUT_OF_CPU_TIME 137"},
	{script: "exec perl -e 'fork while 1'", runsOut: "cpu", verdict: "OUT_OF_CPU_TIME 137"},
	{script: "yes", runsOut: "cpu", verdict: "OUT_OF_CPU_TIME 137 cut"},
	{script: "head -c 30M /dev/zero; echo last >&2", verdict: "EXITED 0 cut", stderr: "last\n"},
	{script: "tail /dev/zero; exit 0", verdict: "OOM_KILLED 137"},
	{script: "for _ in 1 2 3 4; do tail /dev/zero & done; wait", verdict: "OOM_KILLED 137"},
	{script: "cat /dev/zero >/dev/shm/flood; sleep 600", verdict: "OOM_KILLED 137"},
	{script: "cat /dev/zero >flood; sleep 600", verdict: "DISK_FULL 137"},
	{script: "exec >/tmp/flood; rm /tmp/flood; cat /dev/zero; sleep 600", verdict: "DISK_FULL 137"},
	{script: "trap '' TERM; setsid sleep 600 & exit 7", verdict: "EXITED 7"},
	{script: "kill -9 -1 1 2>/dev/null; kill -SEGV $$", verdict: "SIGNALED 139"},
	{script: "cat $0 2>/dev/null || ls /home /root /var/lib 2>/dev/null", verdict: "EXITED 2"},
}

// request returns the snippet under limits that vary. It gets the path of a file that every account may read.
func (s snippet) request(random *rand.Rand, data string) *jobv1.RunToEndRequest {
	job := shellJob(s.script)
	job.Args = append(job.Args, data)
	job.Limits = &jobv1.Limits{MemoryBytes: new(int64(32+random.IntN(32)) << 20), Pids: new(int64(16 + random.IntN(16))), DiskBytes: new(int64(4 << 20))}
	job.OutputCap = 1 + random.Int64N(1<<16)
	short := durationpb.New(time.Duration(50+random.IntN(250)) * time.Millisecond)
	switch s.runsOut {
	case "cpu":
		job.CpuTime = short
	case "grace":
		job.Timeout, job.Grace = short, short
	case "timeout":
		job.Timeout = short
	}
	return &jobv1.RunToEndRequest{Job: job, Stdin: strings.Repeat("never read", random.IntN(2)*20_000)}
}

// overrun returns how far past its limit of time a job has got.
func overrun(job *jobv1.RunJobRequest, status *jobv1.JobStatus) time.Duration {
	if job.GetCpuTime() != nil {
		return status.GetUsage().GetCpuTime().AsDuration() - job.GetCpuTime().AsDuration()
	}
	return status.GetEndedAt().AsTime().Sub(status.GetStartedAt().AsTime()) - job.GetTimeout().AsDuration() - job.GetGrace().AsDuration()
}

func TestBadSnippets(t *testing.T) {
	hostOnly(t)
	needPrograms(t, "perl")
	const (
		atOnce = 16
		// tolerance is far above what a busy machine adds, and below the default grace.
		tolerance = 8 * time.Second
	)
	s := serve(t)
	stranger, bystander := s.issue("stranger", "--role", "operator").client(), s.issue("bystander", "--role", "operator")
	data := writeFile(t, openDir(t)+"/data", "for all to read\n")
	lasting := bystander.submit("sh", "-c", holdMemory(20, gate+"echo unharmed"))

	var done atomic.Bool
	var watching sync.WaitGroup
	var bystanders int
	watching.Go(func() {
		for c := bystander.client(); !done.Load(); bystanders++ {
			answer, err := c.RunToEnd(t.Context(), &jobv1.RunToEndRequest{Job: shellJob("head -c 99999 /dev/zero >/tmp/a; cp /tmp/a b; sleep 0.1; wc -c <b")})
			if !answer.GetStatus().GetSucceeded() || answer.GetStdout() != "99999\n" {
				t.Errorf("the bystander got %v, %v", answer, err)
			}
		}
	})

	var next atomic.Int64
	var mu sync.Mutex
	overruns := map[string][]time.Duration{}
	together(atOnce, func(int) {
		for n := int(next.Add(1)); n <= *snippetCount && !t.Failed(); n = int(next.Add(1)) {
			random := rand.New(rand.NewPCG(*crashSeed, uint64(n)))
			one := snippets[random.IntN(len(snippets))]
			if n <= len(snippets) {
				one = snippets[n-1]
			}
			request := one.request(random, data)
			answer, err := stranger.RunToEnd(t.Context(), request)
			status := answer.GetStatus()
			verdict := fmt.Sprint(strings.TrimPrefix(status.GetReason().String(), "END_REASON_"), " ", status.GetExitCode())
			if answer.GetStdoutTruncated() && len(answer.GetStdout()) == int(request.GetJob().GetOutputCap()) {
				verdict += " cut"
			} else if answer.GetStdout() != "" {
				verdict += " with output"
			}
			late := overrun(request.GetJob(), status)
			if !matches(one.verdict, verdict) || !strings.HasSuffix(answer.GetStderr(), one.stderr) || late > tolerance {
				t.Errorf("snippet %d, %q: got %s, %v late: %v; %v; %.200q", n, one.script, verdict, late, err, status, answer.GetStderr())
			}
			mu.Lock()
			overruns[cmp.Or(one.runsOut, "none")] = append(overruns[cmp.Or(one.runsOut, "none")], late)
			mu.Unlock()
		}
	})
	done.Store(true)
	watching.Wait()
	for _, limit := range []string{"timeout", "grace", "cpu"} {
		if all := overruns[limit]; all != nil {
			t.Logf("%d ran out of their %s, and got past it by %v in the median and %v at most", len(all), limit, median(all), slices.Max(all))
		}
	}
	t.Logf("meanwhile the bystander ran %d jobs", bystanders)

	s.open(lasting)
	bystander.jobc("stream", lasting).want(0, "ready\nunharmed\n", "")
	bystander.jobc("wait", lasting).want(0, "STOPPED 0\n", "")
	eventually(t, func() string {
		left := slices.Concat(must(filepath.Glob(s.cgroupRoots()[0]+"/jobs/*/*/cgroup.procs")), processes(data))
		for _, dir := range []string{"/files", "/inputs", "/worker/attempts", "/worker/live"} {
			for _, entry := range must(os.ReadDir(s.state + dir)) {
				if !strings.HasPrefix(entry.Name(), lasting) {
					left = append(left, dir+"/"+entry.Name())
				}
			}
		}
		return strings.Join(left, " ")
	})
	s.jobc("list").want(0, "NUMBER.*\n1 .*\n", "")
	s.stopClean()
}
