package queue

import (
	"testing"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
)

func after(id string, d job.Dependency) job.Spec { return job.Spec{ID: id, After: []job.Dependency{d}} }

func TestWaitingForAFailure(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.submit(job.Spec{ID: "good"})
		r.submit(job.Spec{ID: "bad"})
		r.submit(after("needless", job.Dependency{ID: "good", MustFail: true}))
		r.submit(after("rescue", job.Dependency{ID: "bad", MustFail: true}))
		r.succeed("good")
		r.end("bad", job.Exited, 1)
		r.submit(after("late", job.Dependency{ID: "good", MustFail: true}))
		r.submit(after("second", job.Dependency{ID: "bad", MustFail: true}))
		r.wantClaims(t, "good bad rescue second")
		for _, id := range []string{"needless", "late"} {
			if message := r.get(id).Status.GetMessage(); message != "did not run, since job good succeeded" {
				t.Errorf("%s: %s", id, message)
			}
		}
	})
}

func TestWaitingForAStart(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.rules.Pools["a"] = PoolRules{Limits: slots(9)}
		r.submit(job.Spec{ID: "server"})
		r.submit(withMembers(grouped("array", ""), 2, 1))
		r.submit(job.Spec{ID: "held", Request: &jobv1.RunJobRequest{Pool: "a", Hold: true}})
		r.submit(job.Spec{ID: "both", After: []job.Dependency{{ID: "server", OnlyStart: true}, {ID: "held", OnlyStart: true}}})
		r.submit(after("client", job.Dependency{ID: "server", OnlyStart: true}))
		r.submit(after("watcher", job.Dependency{ID: "array", OnlyStart: true}))
		r.begin("array.1")
		r.wantClaims(t, "server array.1")

		r.begin("server")
		r.submit(after("late", job.Dependency{ID: "server", OnlyStart: true}))
		r.succeed("server") // which must not count a second time
		r.wantClaims(t, "client late")
		must(0, r.Stops.Ask(r.get("held"), 0))
		r.succeed("array.1")
		r.wantClaims(t, "both array.2 watcher")
	})
}

func TestASingletonWaitsForAllItsEarlierNamesakes(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.rules.Pools["a"] = PoolRules{Limits: slots(9)}
		named := func(id, owner string, singleton bool) {
			r.submit(job.Spec{ID: id, Owner: owner, Request: &jobv1.RunJobRequest{Pool: "a", Name: "n", Singleton: singleton}})
		}
		named("one", "ann", false)
		named("two", "ann", false)
		named("bobs", "bob", true)
		named("three", "ann", true)
		named("four", "ann", true)
		named("five", "ann", true)
		named("plain", "ann", false)
		r.wantClaims(t, "one two bobs plain")

		must(0, r.Stops.Ask(r.get("three"), 0))
		r.succeed("two")
		r.wantClaims(t, "")
		r.end("one", job.Exited, 1)
		r.wantClaims(t, "four")
		r.succeed("four")
		r.wantClaims(t, "five")
	})
}

func TestAnArrayThatStartsAndEndsAtOnceEndsOneWait(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		array := withMembers(grouped("array", ""), 2, 1)
		array.Request.Pool = "out"
		r.submit(array)
		r.submit(job.Spec{ID: "gate", Request: &jobv1.RunJobRequest{Pool: "a", Hold: true}})
		r.submit(job.Spec{ID: "both", After: []job.Dependency{{ID: "array", OnlyStart: true}, {ID: "gate"}}})
		must(r.Consumers.Offer("out", time.Minute))
		must(0, r.Stops.Ask(r.get("array"), 0))
		r.wantClaims(t, "")
		must(0, r.Stops.Ask(r.get("gate"), 0))
		r.wantClaims(t, "both")
	})
}

func TestASingletonNeverWaitsForAJobThatWaitsForIt(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.submit(job.Spec{ID: "gate"})
		r.submit(job.Spec{ID: "first", Request: &jobv1.RunJobRequest{Pool: "a", Name: "n", Hold: true}})
		r.submit(job.Spec{ID: "second", Request: &jobv1.RunJobRequest{Pool: "a", Name: "n", Singleton: true}, After: []job.Dependency{{ID: "gate"}}})
		must(0, r.edit("first", func(spec *job.Spec) { spec.After = []job.Dependency{{ID: "second"}} }))
		must(0, r.Pauses.Ask(r.get("first"), false))
		r.succeed("gate")
		r.succeed("second")
		r.wantClaims(t, "gate second first")
	})
}
