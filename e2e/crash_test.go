package e2e

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/jobd/jobd/client"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

var (
	crashKills = flag.Int("kills", 2*len(steps), "how often TestCrashes kills jobd")
	crashJobs  = flag.Int64("jobs", 150, "how many jobs it submits, at least")
	crashSeed  = flag.Uint64("seed", 1, "the seed of its choices")
)

// steps are the crash points of a job's life, of a schedule's run and of a notification.
var steps = strings.Fields(`checked stored claimed prepared launched seen-started stored-started
	pause-asked pause-applied stop-asked seen-stopping stored-stopping seen-stopped stored-stopped seen-failed stored-failed hidden
	due scheduled delivered`)

// soak is a stream of jobs, and what each acknowledged one must come to.
type soak struct {
	*client.Client
	t      *testing.T
	ctx    context.Context //nolint:containedctx // the test's
	plain  protocol
	marks  string
	gates  string
	count  atomic.Int64
	wanted sync.Map // of outcome, by id
	// announced has the ids of the jobs, and the numbers of the flows' runs, that have asked for a notification.
	announced sync.Map
}

// outcome is a job's end. Each attempt leaves one line in a file of its own.
type outcome struct {
	reason   jobv1.EndReason
	code     int32
	attempts int
	members  int
	removed  bool
}

func TestCrashes(t *testing.T) {
	hostOnly(t)
	binary := filepath.Join(bin, "jobd-crashpoints")
	must(0, build("CGO_ENABLED=0", "-trimpath", "-tags", "crashpoints", "-o", binary, "../server/cmd/jobd"))
	hook := newWebhook(t)
	s := (&server{binary: binary, config: "pools.default.slots = 6\n" + hook.table("hook")}).start(t)
	ticks := scratch(t)
	s.jobc("schedule", "add", "tick", "--every", "1s", "--overlap", "allow", "--catch-up", "all", "--notify", "hook", "--input", writeFile(t, t.TempDir()+"/in", "ran\n"),
		"--", "sh", "-c", "cat in >>"+ticks+"/$SCHEDULED_AT").want(0, anything, "")
	k := &soak{Client: s.client(), t: t, ctx: t.Context(), plain: s.protocols()["JSON"], marks: scratch(t), gates: scratch(t)}
	var clients sync.WaitGroup
	var killing atomic.Bool
	killing.Store(true)
	for n := range uint64(4) {
		clients.Go(func() {
			for random := rand.New(rand.NewPCG(*crashSeed, n)); !t.Failed() && (killing.Load() || k.count.Load() < *crashJobs); {
				k.act(random)
			}
		})
	}

	s.crash()
	random := rand.New(rand.NewPCG(*crashSeed, 99))
	for kill := 1; kill < *crashKills && !t.Failed(); kill++ {
		if s.wrapper = nil; kill%2 == 0 {
			s.launch()
			time.Sleep(time.Duration(random.Int64N(int64(250 * time.Millisecond)))) // which may be during its start
		} else {
			s.wrapper = []string{"env", "JOBD_CRASH_AT=" + steps[kill/2%len(steps)]}
			s.launch()
			select {
			case <-s.exited:
			case <-time.After(2 * time.Minute):
				t.Errorf("%s was never reached", s.wrapper[1])
			}
		}
		process := s.process
		if s.crash(); process.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
			t.Errorf("jobd ended by itself: %s", s.stderr)
		}
	}
	s.wrapper = nil
	s.restart()
	killing.Store(false)
	clients.Wait()
	for _, job := range wantEachSecondOnce(s.user, "tick", ticks) {
		k.announced.Store(job.GetId(), true)
		k.check(errorOf(k.RemoveJob(k.ctx, &jobv1.RemoveJobRequest{Id: job.GetId()})))
	}
	s.jobc("schedule", "rm", "tick").want(0, "", "")
	k.verify()
	s.awaitEmptyOutbox()
	k.verifyMessages(hook.received())
	t.Logf("%d kills, %d jobs", *crashKills, k.count.Load())

	eventually(t, func() string {
		left := processes(k.marks)
		for _, pattern := range []string{"files/*", "inputs/*", "worker/attempts/*", "worker/live/*"} {
			left = append(left, must(filepath.Glob(filepath.Join(s.state, pattern)))...)
		}
		return strings.Join(left, "\n")
	})
	s.stop()
	s.wantNoCgroups()
}

// insist repeats a call until jobd answers it. The client would too, but with longer pauses.
func insist[Request, Response any](k *soak, call func(context.Context, Request) (Response, error), request Request) (Response, error) {
	for {
		if response, err := call(k.ctx, request); connect.CodeOf(err) != connect.CodeUnavailable {
			return response, err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (k *soak) check(err error) {
	if err != nil {
		k.t.Error(err)
	}
}

func (k *soak) submit(script string, request *jobv1.RunJobRequest, want outcome) string {
	request.Program, request.Key = cmp.Or(request.GetProgram(), "sh"), fmt.Sprint("key", k.count.Add(1))
	request.Args = k.marked(script)
	job, err := insist(k, k.RunJob, request)
	k.check(err)
	k.wanted.Store(job.GetId(), want)
	return job.GetId()
}

// marked returns the arguments of sh for a script. The mark comes before the output, at the sight of which a job may be killed.
func (k *soak) marked(script string) []string {
	return []string{"-c", "trap '' TERM; echo ran >>" + k.marks + "/$JOB_ID.$JOB_ATTEMPT; echo ran; " + script}
}

// submitFlow returns the id of its last step's job.
func (k *soak) submitFlow(want outcome) (id string) {
	key := fmt.Sprint("key", k.count.Add(1))
	answer, err := insist(k, k.RunFlow, &jobv1.RunFlowRequest{Key: key, Flow: &jobv1.Flow{Name: key, Notify: []string{"hook"}, Steps: []*jobv1.Step{
		{Name: "make", Request: &jobv1.RunJobRequest{Program: "sh", Args: k.marked("echo made >result")}},
		{Name: "use", Request: &jobv1.RunJobRequest{Program: "sh", Args: k.marked("grep -q made $JOB_INPUTS/make/result"), InputFrom: []string{"make"}}},
	}}})
	k.check(err)
	k.announced.Store(answer.GetRun().GetNumber(), true)
	stored, err := insist(k, k.GetFlowRun, &jobv1.GetFlowRunRequest{Number: answer.GetRun().GetNumber()})
	k.check(err)
	for _, step := range stored.GetRun().GetSteps() {
		id = step.GetJobs()[0]
		k.wanted.Store(id, want)
	}
	return id
}

// verifyMessages checks that each end was told, and always as the same message.
func (k *soak) verifyMessages(messages []*jobv1.Notification) {
	told := map[any]string{}
	for _, message := range messages {
		var subject any = message.GetJobId()
		if message.GetFlowRun() != 0 {
			subject = message.GetFlowRun()
		}
		_, asked := k.announced.Load(subject)
		if !asked || !message.GetSucceeded() || cmp.Or(told[subject], message.GetId()) != message.GetId() {
			k.t.Errorf("an unexpected message: %v", message)
		}
		told[subject] = message.GetId()
	}
	for subject := range k.announced.Range {
		if told[subject] == "" {
			k.t.Errorf("the end of %v was not told", subject)
		}
	}
}

func (k *soak) awaitOutput(id string) {
	for message, err := range k.Output(k.ctx, &jobv1.StreamJobOutputRequest{Id: id}) {
		k.check(err)
		if len(message.GetOutput()) > 0 {
			return
		}
	}
}

func (k *soak) act(random *rand.Rand) {
	const exited = jobv1.EndReason_END_REASON_EXITED
	once := outcome{reason: exited, attempts: 1}
	var id string
	switch request := new(jobv1.RunJobRequest); random.IntN(13) {
	case 0:
		request.Program = "no-such-program"
		id = k.submit("", request, outcome{reason: jobv1.EndReason_END_REASON_START_FAILED})
	case 1:
		request.Retries, request.RetryDelay = 5, durationpb.New(time.Millisecond)
		id = k.submit("test $JOB_ATTEMPT = 3", request, outcome{reason: exited, attempts: 3})
	case 2:
		request.Array = &jobv1.Array{Range: "1-3"}
		id = k.submit("sleep 0.02", request, outcome{reason: exited, attempts: 1, members: 3})
	case 3:
		request.After = []string{k.submit("sleep 0.05; exit 3", &jobv1.RunJobRequest{}, outcome{reason: exited, code: 3, attempts: 1})}
		id = k.submit("", request, outcome{reason: jobv1.EndReason_END_REASON_DEPENDENCY_FAILED})
	case 4:
		request.InputFrom = []string{k.submit("echo made >result", &jobv1.RunJobRequest{}, once)}
		id = k.submit("grep -q made $JOB_INPUTS/*/result", request, once)
	case 5:
		request.Upload = fmt.Sprint("upload", random.Uint64())
		for k.plain.send("PUT", "/v1/uploads/"+request.Upload+"/in", "sent") != nil && k.ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
		id = k.submit("grep -q sent in", request, once)
	case 6:
		id = k.submit("sleep 600", request, outcome{reason: jobv1.EndReason_END_REASON_CANCELLED, code: 137, attempts: 1})
		k.awaitOutput(id)
		k.check(errorOf(insist(k, k.StopJob, &jobv1.StopJobRequest{Id: id, Grace: durationpb.New(50 * time.Millisecond)})))
	case 7:
		id = k.submit("", request, outcome{attempts: 1, removed: true})
		k.check(errorOf(insist(k, k.WaitJob, &jobv1.WaitJobRequest{Id: id})))
		if _, err := insist(k, k.RemoveJob, &jobv1.RemoveJobRequest{Id: id}); connect.CodeOf(err) != connect.CodeNotFound {
			k.check(err)
		}
		return
	case 8:
		id = k.submit("until [ -e "+k.gates+"/$JOB_ID ]; do sleep 0.02; done", request, once)
		k.awaitOutput(id)
		k.check(errorOf(insist(k, k.PauseJob, &jobv1.PauseJobRequest{Id: id})))
		writeFile(k.t, k.gates+"/"+id, "")
		time.Sleep(60 * time.Millisecond) // in which a job that ran would end
		if answer, err := insist(k, k.QueryJob, &jobv1.QueryJobRequest{Id: id}); !answer.GetJob().GetStatus().GetPaused() {
			k.t.Errorf("%s is not paused: %v (%v)", id, answer, err)
		}
		k.check(errorOf(insist(k, k.ResumeJob, &jobv1.ResumeJobRequest{Id: id})))
	case 9:
		request.Notify = []string{"hook"}
		id = k.submit("", request, once)
		k.announced.Store(id, true)
	case 10:
		id = k.submitFlow(once)
	default:
		id = k.submit("", request, once)
	}
	if random.IntN(3) == 0 { // which keeps the queue short
		k.check(errorOf(insist(k, k.WaitJob, &jobv1.WaitJobRequest{Id: id})))
	}
}

// verify checks each job, and then removes it.
func (k *soak) verify() {
	marks := 0
	for key, value := range k.wanted.Range {
		id, want := key.(string), value.(outcome)
		job, err := k.Wait(k.ctx, id)
		if status := job.GetStatus(); want.removed != (connect.CodeOf(err) == connect.CodeNotFound) || status.GetReason() != want.reason || status.GetExitCode() != want.code {
			k.t.Errorf("%s is %v (%v), want %+v", id, status, err, want)
		}
		for n := range want.attempts * max(1, want.members) {
			name := fmt.Sprintf("%s/%s.%d", k.marks, id, n+1) + strings.Repeat(".1", min(1, want.members))
			if text, err := os.ReadFile(name); string(text) != "ran\n" {
				k.t.Errorf("%s holds %q (%v)", name, text, err)
			}
			marks++
		}
		if want.attempts > 0 && !want.removed {
			k.wantOutput(id, strings.Repeat("ran\n", max(1, want.members)))
		}
	}
	if found := len(must(os.ReadDir(k.marks))); found != marks {
		k.t.Errorf("%d attempts ran, want %d", found, marks)
	}
	for id := range k.wanted.Range {
		k.RemoveJob(k.ctx, &jobv1.RemoveJobRequest{Id: id.(string)})
	}
	if page := must(k.ListJobs(k.ctx, &jobv1.ListJobsRequest{})); len(page.GetJobs()) > 0 {
		k.t.Errorf("nobody was told of %v", page.GetJobs())
	}
}

func (k *soak) wantOutput(id, want string) {
	var got []byte
	for message, err := range k.Output(k.ctx, &jobv1.StreamJobOutputRequest{Id: id}) {
		k.check(err)
		got = append(got, message.GetOutput()...)
	}
	if string(got) != want {
		k.t.Errorf("%s wrote %q, want %q", id, got, want)
	}
}
