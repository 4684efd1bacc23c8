package schedule

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/admission"
	"github.com/jobd/jobd/server/internal/artifacts"
	"github.com/jobd/jobd/server/internal/audit"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/queue/queuetest"
	"github.com/jobd/jobd/server/internal/store"
)

// rig is schedules over a real queue and admission, with a clock that the test moves. Nothing runs a claimed job.
type rig struct {
	*queuetest.Server
	t         *testing.T
	config    Config
	schedules *Schedules
	now       time.Time
}

const annsEntry = "users.ann.role = 'operator'\nnotify.log.command = ['true']\n"

func newRig(t *testing.T) *rig {
	s := queuetest.New(t, annsEntry, nil)
	s.Join()
	service := admission.New(admission.Config{
		Checker: &admission.Checker{Policy: s.Policy, Jobs: s.Queue.Jobs, Pools: s.Queue.Pools, Files: s.Files},
		Intake:  s.Queue.Intake,
		Storage: artifacts.NewLocalStorage(artifacts.Config{Files: s.Files, Queue: s.Queue}),
		Logger:  s.Logger,
	})
	r := &rig{Server: s, t: t, now: at("2030-01-01T00:00:00Z")}
	r.config = Config{
		Store:    s.Store,
		Admitter: &admission.Scheduled{Service: service, Flows: &admission.Flows{Service: service, Intake: s.Queue.FlowIntake}},
		Jobs:     s.Queue.Jobs,
		FlowRuns: s.Queue.FlowRuns,
		RemoveJob: func(_ context.Context, j queue.Job) error {
			_, err := s.Queue.Removals.Hide(j)
			return err
		},
		Now:    func() (time.Time, error) { return r.now, nil },
		Audit:  audit.New(s.StateDir, s.Logger),
		Logger: s.Logger,
	}
	r.schedules, _ = New(r.config)
	return r
}

func (r *rig) try(text string, replace bool) error {
	_, err := r.schedules.Add(r.t.Context(), r.User("ann"), parse(text), replace)
	return err
}

// add gives ann the schedule s, which is due each minute.
func (r *rig) add(more string) { must(0, r.try(`name: "s" every {seconds: 60} `+more, true)) }

func (r *rig) entry() Entry { return must(r.schedules.Find("ann", "s")) }

// pass moves the clock, and has several nodes' timers do all that is then due, at once.
func (r *rig) pass(minutes int) {
	r.now = r.now.Add(time.Duration(minutes) * time.Minute)
	var nodes sync.WaitGroup
	for range 3 {
		_, timer := New(r.config)
		nodes.Go(func() {
			for must(timer.advanceAll(r.t.Context(), "ann")) {
			}
			must(0, pruner{config: r.config, outcomes: timer.outcomes}.pruneAll(r.t.Context(), "ann"))
		})
	}
	nodes.Wait()
}

func (r *rig) endAll() {
	for running := must(r.Queue.Jobs.Running("")); len(running) > 0; running = must(r.Queue.Jobs.Running("")) {
		r.End(running[0].ID, 0, queue.Remains{})
	}
}

// want checks the schedule's records, and the due times of the jobs that exist. Both are oldest first, in minutes.
func (r *rig) want(records, jobs string) {
	r.t.Helper()
	var gotRecords, gotJobs []string
	for _, run := range slices.Backward(must(r.schedules.Runs(r.entry()))) {
		kind := strings.ToLower(strings.TrimPrefix(run.GetKind().String(), "KIND_"))
		gotRecords = append(gotRecords, strings.TrimSuffix(fmt.Sprintf("%s %d x%d", kind, run.GetDueAt().AsTime().Minute(), run.GetCount()), " x1"))
	}
	must(0, r.Queue.Jobs.List(r.t.Context(), queue.Filter{Labels: map[string]string{"schedule": "s"}}, 100, func(d queue.Details) bool {
		gotJobs = slices.Insert(gotJobs, 0, fmt.Sprint(at(d.Spec.Request.GetEnv()["SCHEDULED_AT"]).Minute()))
		return true
	}))
	if strings.Join(gotRecords, ", ") != records || strings.Join(gotJobs, " ") != jobs {
		r.t.Errorf("records %q, want %q; jobs %q, want %q", gotRecords, records, gotJobs, jobs)
	}
}

const trueJob = `job {program: "true"} `

func TestEachDueTimeMakesOneRunOrOneRecord(t *testing.T) {
	r := newRig(t)
	r.add(trueJob)
	r.pass(0)
	r.want("", "")
	r.pass(1)
	r.pass(1)
	r.pass(1)
	r.want("submitted 1, skipped 3 x2", "1")
	if _, err := r.schedules.RunNow(t.Context(), r.entry()); !errors.Is(err, ErrState) {
		t.Errorf("a run by hand, while the last is going: %v", err)
	}
	r.endAll()
	r.pass(5)
	r.want("submitted 1, skipped 3 x2, missed 7 x4, submitted 8", "1 8")

	r.endAll()
	must(r.schedules.SetPaused(r.entry(), true))
	r.pass(10)
	must(r.schedules.RunNow(t.Context(), r.entry()))
	r.endAll()
	r.add(trueJob)
	r.pass(10)
	must(r.schedules.SetPaused(r.entry(), false))
	r.pass(1)
	r.want("submitted 1, skipped 3 x2, missed 7 x4, submitted 8, submitted 18, submitted 29", "1 8 18 29")
}

func TestEachRunIsCheckedUnderTheOwnersEntry(t *testing.T) {
	r := newRig(t)
	r.add(`job {program: "true" limits {cpus: 1} notify: "log" notify_on: NOTIFY_ON_FAILURE}`)
	r.Configure(annsEntry + "users.ann.max_cpus = 0.5")
	r.pass(1)
	r.Configure(strings.Replace(annsEntry, "operator", "viewer", 1))
	r.pass(1)
	r.Configure("users.ann.role = 'operator'")
	r.pass(1)
	r.want("refused 1, refused 2, submitted 3", "3")
	runs := must(r.schedules.Runs(r.entry()))
	if !strings.Contains(runs[0].GetMessage(), "not told to log") || !strings.Contains(runs[1].GetMessage(), "job:start") || !strings.Contains(runs[2].GetMessage(), "max_cpus") {
		t.Error(runs)
	}
	if told := store.Column[string](r.Store.Read(), `SELECT destination FROM outbox`); len(told) != 2 {
		t.Errorf("%d messages for two refusals", len(told))
	}
}

func TestOnlyRunsThatHaveEndedCountTowardKeep(t *testing.T) {
	r := newRig(t)
	r.add(`keep: 1 overlap: OVERLAP_ALLOW flow {name: "f" steps {name: "a" request {program: "true"}} steps {name: "b" request {program: "true" input_from: "a"}}}`)
	r.pass(1)
	r.endAll()
	r.pass(1)
	r.want("submitted 1, submitted 2", "1 1 2 2")
	r.pass(1)
	r.endAll()
	r.pass(0)
	r.want("submitted 3", "3 3")
	if runs := must(r.Queue.FlowRuns.List(t.Context(), queue.RunFilter{}, 10)); len(runs) != 1 || runs[0].GetSchedule() != "s" {
		t.Error(runs)
	}
}

func TestRecordsAreBounded(t *testing.T) {
	r := newRig(t)
	r.add(trueJob + `overlap: OVERLAP_ALLOW catch_up: CATCH_UP_ALL`)
	r.pass(110)
	r.pass(5)
	kinds := store.Column[jobv1.ScheduleRun_Kind](r.Store.Read(), `SELECT kind FROM schedule_runs ORDER BY version`)
	if len(kinds) != 1+shownRuns || kinds[0] != jobv1.ScheduleRun_KIND_MISSED {
		t.Error(kinds)
	}
}

func TestSchedulesThatAreRefused(t *testing.T) {
	r := newRig(t)
	r.add(trueJob)
	for text, want := range map[string]string{
		`name: "s"` + trueJob:                                     "--replace",
		`name: "a b"` + trueJob:                                   "needs a name",
		`name: "n" keep: -1 ` + trueJob:                           "--keep",
		`name: "n"`:                                               "either a job or a flow",
		`name: "n" job {program: "a" key: "k"}`:                   "no --key",
		`name: "n" job {program: "a" stdin: true}`:                "no stdin",
		`name: "n" job {program: "a" pool: "none"}`:               "no pool",
		`name: "n" job {program: "a" workdir: "/" here {}}`:       "--here needs an account",
		`name: "n" flow {name: "f" steps {name: "a" reuse: "x"}}`: "reuses nothing",
	} {
		if err := r.try(`cron: "@daily" `+text, false); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: %v", text, err)
		}
	}
	for n := 1; n < maxSchedules; n++ {
		must(0, r.try(fmt.Sprintf(`name: "n%d" cron: "@daily" %s`, n, trueJob), false))
	}
	if err := r.try(`name: "more" cron: "@daily"`+trueJob, true); !errors.Is(err, ErrTooMany) {
		t.Error(err)
	}
	r.add(trueJob)
}
