package queue

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/jobd/jobd/e2e/testenv"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/server/internal/store/pgtest"
)

func grouped(id, group string) job.Spec {
	return job.Spec{ID: id, Request: &jobv1.RunJobRequest{Pool: "a", Group: group}}
}

func withMembers(spec job.Spec, count int64, parallel int32) job.Spec {
	for index := range count {
		spec.Members = append(spec.Members, job.Member{Index: index + 1})
	}
	spec.Request.Array = &jobv1.Array{Parallel: parallel}
	return spec
}

// wantClaims checks the jobs that have been claimed since its last call.
func (r *rig) wantClaims(t *testing.T, want string) {
	t.Helper()
	if got := strings.Join(r.claimed, " "); got != want {
		t.Errorf("claimed %q, want %q", got, want)
	}
	r.claimed = nil
}

func (r *rig) succeed(id string) { r.end(id, job.Exited, 0) }

func (r *rig) begin(id string) {
	must(0, r.Claims.Report(r.get(id), &job.Status{State: job.Started}, Remains{}))
}

// edit changes a job's spec as admission would.
func (r *rig) edit(id string, change func(*job.Spec)) error {
	details := must(r.Jobs.Details(r.get(id)))
	change(&details.Spec)
	_, err := r.Edits.Apply(details.Job, Edit{Spec: details.Spec, Revision: details.Revision})
	return err
}

func TestAGroupsJobsTakeTurnsInOrder(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		large := grouped("large", "g")
		large.Reserve.MilliCPUs = 4000
		flaky := grouped("flaky", "g")
		flaky.Request.Retries = 1
		r.submit(job.Spec{ID: "outside", Reserve: job.Resources{MilliCPUs: 1000}})
		r.submit(large)
		r.submit(flaky)
		r.submit(withMembers(grouped("array", "g"), 3, 3))
		r.submit(grouped("tail", "g"))
		r.submit(job.Spec{ID: "bobs", Owner: "bob", Request: &jobv1.RunJobRequest{Pool: "a", Group: "g"}})
		r.wantClaims(t, "outside bobs") // a job that waits for CPUs is not passed by the small one behind it
		for _, id := range []string{"flaky", "array"} {
			if why := must(r.Pools.Explain(r.get(id))); !strings.Contains(why, "its group g, which runs 1 at a time") {
				t.Errorf("%s waits since %q", id, why)
			}
		}

		r.succeed("outside")
		r.succeed("bobs")
		r.succeed("large")
		r.end("flaky", job.Exited, 1)
		r.wantClaims(t, "large flaky") // which keeps its turn until it is repeated
		r.advance(time.Second)
		r.succeed("flaky")
		r.wantClaims(t, "flaky array.1")

		must(0, r.Groups.SetParallel("ann", "g", 2))
		r.wantClaims(t, "array.2")
		if got := fmt.Sprint(must(r.Groups.List("ann"))[1]); strings.Join(strings.Fields(got), " ") != `name:"g" parallel:2 running:2 queued:2` {
			t.Errorf("the group is %s", got)
		}
		must(0, r.Groups.SetParallel("ann", "g", 1))
		must(r.Edits.MoveFirst(r.get("tail")))
		r.succeed("array.1")
		r.wantClaims(t, "")
		r.succeed("array.2")
		r.succeed("tail")
		r.wantClaims(t, "tail array.3")
	})
}

func TestAJobThatWaitsLetsItsGroupGoOn(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		held := grouped("held", "g")
		held.Request.Hold = true
		delayed := grouped("delayed", "g")
		delayed.Request.Delay = durationpb.New(time.Minute)
		dependent := grouped("dependent", "g")
		dependent.After = []job.Dependency{{ID: "delayed"}}
		for _, spec := range []job.Spec{held, delayed, dependent, grouped("plain", "g"), grouped("later", "g")} {
			r.submit(spec)
		}
		r.wantClaims(t, "plain")
		r.advance(time.Minute)
		must(0, r.Pauses.Ask(r.get("held"), false))
		for _, id := range []string{"plain", "held", "delayed", "dependent"} {
			r.succeed(id)
		}
		r.wantClaims(t, "held delayed dependent later")
	})
}

func TestFirstPassesOnlyTheOwnersJobs(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		must(0, r.Pools.Update("a", new(true), new(int32(1))))
		r.submit(job.Spec{ID: "bobs", Owner: "bob"})
		r.submit(job.Spec{ID: "urgent", Request: &jobv1.RunJobRequest{Pool: "a", Priority: 1000}})
		r.submit(withMembers(grouped("array", ""), 2, 1))
		r.submit(job.Spec{ID: "large", Reserve: job.Resources{MilliCPUs: 1000}})
		must(r.Edits.MoveFirst(r.get("array")))
		must(r.Edits.MoveFirst(r.get("large")))
		must(0, r.Pools.Update("a", new(false), nil))
		for range 4 {
			r.succeed(r.claimed[len(r.claimed)-1])
		}
		r.wantClaims(t, "bobs large array.1 array.2 urgent")
		if _, err := r.Edits.MoveFirst(r.get("urgent")); !errors.Is(err, ErrState) {
			t.Errorf("moving a running job gave %v", err)
		}
	})
}

func TestAPauseShowsOnlyOnceItIsReported(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		stands := func(id string) string {
			status := r.get(id).Status
			return fmt.Sprint(status.GetHeld(), status.GetPaused())
		}
		deadline := func() int64 {
			return store.Column[int64](r.store.Read(), `SELECT deadline FROM jobs WHERE id = 'j'`)[0]
		}
		request := &jobv1.RunJobRequest{Pool: "a", Timeout: durationpb.New(time.Hour), OnLost: jobv1.OnLost_ON_LOST_RERUN}
		r.begin(r.submit(job.Spec{ID: "j", Request: request}))
		before := deadline()

		must(0, r.Pauses.Ask(r.get("j"), true))
		if got := stands("j"); got != "true false" || !slices.Equal(r.pauses, []string{"j true"}) {
			t.Errorf("once asked for, it is %s, and the node heard %v", got, r.pauses)
		}
		must(0, r.Claims.ReportPause(r.get("j"), PauseReport{Paused: true}))
		if got := stands("j"); got != "false true" || deadline() != 0 {
			t.Errorf("once reported, it is %s, with the deadline %d", got, deadline())
		}
		must(0, r.Pauses.Ask(r.get("j"), false))
		must(0, r.Claims.ReportPause(r.get("j"), PauseReport{PausedFor: time.Minute}))
		if got := stands("j"); got != "false false" || deadline() != before+int64(time.Minute) {
			t.Errorf("once resumed, it is %s, and its deadline has moved by %d", got, deadline()-before)
		}

		must(0, r.Pauses.Ask(r.get("j"), true))
		must(0, r.Claims.ReportPause(r.get("j"), PauseReport{Failed: true}))
		if _, err := r.Pauses.Await(t.Context(), r.get("j"), true); !errors.Is(err, ErrState) || stands("j") != "false false" {
			t.Errorf("after a failure, it is %s: %v", stands("j"), err)
		}

		must(0, r.Pauses.Ask(r.get("j"), true))
		must(0, r.Claims.ReportPause(r.get("j"), PauseReport{Paused: true}))
		r.end("j", job.Lost, 0)
		r.advance(time.Minute)
		if got := stands("j"); got != "true false" || r.get("j").State() != job.Queued {
			t.Errorf("once lost, it is %v", r.get("j").Status)
		}
	})
}

func TestPausingAnArray(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.submit(withMembers(grouped("a", ""), 4, 1))
		r.begin("a.1")
		must(0, r.Pauses.Ask(r.get("a.2"), true))
		r.succeed("a.1")
		r.wantClaims(t, "a.1 a.3")

		r.begin("a.3")
		must(0, r.Pauses.Ask(r.get("a"), true))
		if status := r.get("a").Status; status.GetPaused() || !status.GetHeld() {
			t.Errorf("while a member is at work, the array is %v", status)
		}
		must(0, r.Claims.ReportPause(r.get("a.3"), PauseReport{Paused: true}))
		if status := r.get("a").Status; !status.GetPaused() {
			t.Errorf("with its member frozen, the array is %v", status)
		}
		if err := r.Pauses.Ask(r.get("a.3"), false); !errors.Is(err, ErrState) {
			t.Errorf("resuming one member gave %v", err)
		}
		r.succeed("a.3")
		r.wantClaims(t, "")

		must(0, r.Pauses.Ask(r.get("a"), false))
		r.succeed("a.2")
		r.wantClaims(t, "a.2 a.4")
	})
}

func TestAnEditKeepsTheJobsPlaceAndDependents(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		for _, id := range []string{"running", "edited", "behind"} {
			r.submit(grouped(id, "g"))
		}
		r.submit(withMembers(job.Spec{ID: "dependent", Request: &jobv1.RunJobRequest{Pool: "a"}, After: []job.Dependency{{ID: "edited"}}}, 1, 1))
		r.submit(job.Spec{ID: "far", After: []job.Dependency{{ID: "dependent.1"}}})
		stale := must(r.Jobs.Details(r.get("edited")))

		for _, id := range []string{"edited", "dependent", "dependent.1", "far"} {
			err := r.edit("edited", func(spec *job.Spec) { spec.After = []job.Dependency{{ID: id}} })
			if !errors.Is(err, ErrState) {
				t.Errorf("waiting for %s gave %v", id, err)
			}
		}
		if err := r.edit("running", func(*job.Spec) {}); !errors.Is(err, ErrState) {
			t.Errorf("editing a running job gave %v", err)
		}
		must(0, r.edit("edited", func(spec *job.Spec) {
			spec.Request.Pool = "b"
			spec.Request.Name = "renamed"
			spec.Reserve.MilliCPUs = 2000
		}))
		if _, err := r.Edits.Apply(stale.Job, Edit{Spec: stale.Spec, Revision: stale.Revision}); !errors.Is(err, ErrChanged) {
			t.Errorf("an edit of an outdated spec gave %v", err)
		}

		r.succeed("running")
		found := must(r.Jobs.Find("renamed", Viewpoint{Caller: "ann"}))
		if found.ID != "edited" || found.Number != 2 || found.Pool != "b" {
			t.Errorf("the job is now %+v", found)
		}
		r.succeed("edited")
		r.wantClaims(t, "running edited behind dependent.1")
		must(0, recount(r.store.Read()))
	})
}

// Whatever users do, no group runs too many jobs, no held job starts, and no job is left waiting for nothing.
func TestSteeringLosesNoJob(t *testing.T) {
	t.Parallel()
	for seed := range uint64(6) {
		url := ""
		if testenv.Integration { // as for the model
			url = pgtest.Database(t)
		}
		s := &steering{rig: newRig(t, url), t: t, random: rand.New(rand.NewPCG(seed, 1)), parallel: map[string]int32{"g": 1, "h": 1}}
		for range 150 {
			s.claimed = nil
			s.act()
			s.checkClaims()
		}
		must(0, recount(s.store.Read()))
		s.drain()
		if t.Failed() {
			t.Fatalf("with the seed %d", seed)
		}
	}
}

type steering struct {
	*rig
	t        *testing.T
	random   *rand.Rand
	ids      []string
	parallel map[string]int32
}

func (s *steering) act() {
	refusable := func(err error) {
		if err != nil && !errors.Is(err, ErrState) {
			s.t.Fatal(err)
		}
	}
	id := pick(s.random, s.ids[max(0, len(s.ids)-15):]...)
	running := pick(s.random, must(s.Jobs.Running(""))...)
	switch n := s.random.IntN(100); {
	case n < 22 || id == "":
		s.submitRandom(id)
	case n < 26 && running.ID != "":
		refusable(s.Stops.Requeue(running, 0, n == 25))
	case n < 50 && running.ID != "":
		s.end(running.ID, job.Exited, pick[int32](s.random, 0, 0, 1))
	case n < 68:
		refusable(s.Pauses.Ask(s.get(id), n < 60))
	case n < 74:
		_, err := s.Edits.MoveFirst(s.get(id))
		refusable(err)
	case n < 86:
		refusable(s.edit(id, func(spec *job.Spec) {
			spec.Request.Group = pick(s.random, "g", "h", "")
			spec.Request.Pool = pick(s.random, "a", "b")
			spec.After = []job.Dependency{{ID: pick(s.random, s.ids...)}}[:s.random.IntN(2)]
		}))
	case n < 90:
		must(0, s.Stops.Ask(s.get(id), 0))
	case n < 94:
		group := pick(s.random, "g", "h")
		s.parallel[group] = pick[int32](s.random, 1, 2)
		must(0, s.Groups.SetParallel("ann", group, s.parallel[group]))
	default:
		s.advance(2 * time.Second)
	}
}

func (s *steering) submitRandom(other string) {
	spec := grouped("", pick(s.random, "g", "g", "h", ""))
	spec.Request.Hold = s.random.IntN(6) == 0
	spec.Request.Retries = pick[int32](s.random, 0, 1)
	spec.Request.Delay = durationpb.New(pick(s.random, 0, 0, 0, time.Second))
	if other != "" && s.random.IntN(4) == 0 {
		spec.After = []job.Dependency{pick(s.random, job.Dependency{ID: other}, job.Dependency{ID: other, OnlyStart: true}, job.Dependency{ID: other, MustFail: true})}
	}
	if s.random.IntN(3) == 0 {
		spec = withMembers(spec, 3, pick[int32](s.random, 1, 3))
	}
	id := s.submit(spec)
	s.ids = append(s.ids, id)
	for _, member := range spec.Members {
		s.ids = append(s.ids, job.MemberID(id, &member.Index))
	}
}

func (s *steering) checkClaims() {
	running := must(s.Jobs.Running(""))
	for _, id := range s.claimed {
		j := s.get(id)
		if j.held || s.get(j.Root).held {
			s.t.Errorf("%s has started while it is held", id)
		}
		inGroup := slices.DeleteFunc(slices.Clone(running), func(other Job) bool { return other.Group != j.Group })
		if j.Group != "" && len(inGroup) > int(s.parallel[j.Group]) {
			s.t.Errorf("%s makes %d in its group", id, len(inGroup))
		}
		siblings := slices.DeleteFunc(slices.Clone(running), func(other Job) bool { return other.Root != j.Root })
		if j.IsMember() && len(siblings) > int(j.Options.Parallel) {
			s.t.Errorf("%s makes %d in its array", id, len(siblings))
		}
	}
}

// drain resumes all the jobs, and ends those that run until none is left.
func (s *steering) drain() {
	for {
		for _, id := range s.ids {
			if j := s.get(id); j.held && !j.Ended() {
				must(0, s.Pauses.Ask(j, false))
			}
		}
		s.advance(time.Minute)
		running := must(s.Jobs.Running(""))
		if len(running) == 0 {
			break
		}
		for _, j := range running {
			s.succeed(j.ID)
		}
	}
	for _, id := range s.ids {
		if j := s.get(id); !j.Ended() {
			s.t.Errorf("%s is left as %v, since %q", id, j.Status, must(s.Pools.Explain(j)))
		}
	}
}
