package queue

import (
	"errors"
	"slices"
	"testing"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
)

func TestARequeuedJobRunsAgainHoweverItsAttemptEnds(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.submit(job.Spec{ID: "work", Request: &jobv1.RunJobRequest{Pool: "a", Retries: 1}})
		r.submit(job.Spec{ID: "next", After: []job.Dependency{{ID: "work"}}})
		for _, reason := range []jobv1.EndReason{job.Cancelled, job.Exited, jobv1.EndReason_END_REASON_TIMED_OUT} {
			r.wantClaims(t, "work")
			must(0, r.Stops.Requeue(r.get("work"), time.Second, false))
			r.end("work", reason, 0)
			r.wantClaims(t, "")
			if err := r.Stops.Requeue(r.get("work"), 0, false); !errors.Is(err, ErrState) {
				t.Errorf("a queued job gave %v", err)
			}
			r.advance(requeueDelay)
		}
		r.end("work", job.Exited, 1) // its one retry is still there
		r.advance(time.Minute)
		r.wantClaims(t, "work work")
		if j := r.get("work"); j.StopGrace != nil || len(r.stops) != 3 {
			t.Errorf("after the stops %v, it has the grace %v", r.stops, j.StopGrace)
		}

		var reasons []jobv1.EndReason
		for _, attempt := range must(r.Jobs.Earlier(r.get("work"), 2+2)) {
			reasons = append(reasons, attempt.GetReason())
		}
		if want := []jobv1.EndReason{job.Requeued, job.Exited, jobv1.EndReason_END_REASON_TIMED_OUT, job.Exited}; !slices.Equal(reasons, want) {
			t.Errorf("its attempts ended as %v", reasons)
		}

		must(0, r.Stops.Requeue(r.get("work"), 0, true))
		r.end("work", job.Cancelled, 143)
		r.advance(time.Minute)
		r.wantClaims(t, "")
		must(0, r.Pauses.Ask(r.get("work"), false))
		r.succeed("work")
		r.wantClaims(t, "work next")
	})
}

func TestAStopOutranksARequeue(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.submit(job.Spec{ID: "before"})
		r.submit(job.Spec{ID: "after"})
		must(0, r.Stops.Ask(r.get("before"), time.Second))
		if err := r.Stops.Requeue(r.get("before"), 0, false); !errors.Is(err, ErrState) {
			t.Errorf("a job that is being stopped gave %v", err)
		}
		must(0, r.Stops.Requeue(r.get("after"), 0, false))
		must(0, r.Stops.Ask(r.get("after"), time.Second))
		for _, id := range []string{"before", "after"} {
			r.end(id, job.Cancelled, 143)
			if status := r.get(id).Status; status.GetReason() != job.Cancelled {
				t.Errorf("%s is %v", id, status)
			}
		}
	})
}

func TestHoldingAnArrayLetsItsRunningMembersGoOn(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.submit(withMembers(grouped("array", ""), 5, 1))
		r.wantClaims(t, "array.1")
		if reason := r.get("array").Status.GetWaitReason(); reason != jobv1.WaitReason_WAIT_REASON_ARRAY {
			t.Errorf("it waits for %v", reason)
		}
		if _, err := r.Pauses.Hold(r.get("array.1")); !errors.Is(err, ErrState) {
			t.Errorf("a running member gave %v", err)
		}
		held := must(r.Pauses.Hold(r.get("array")))
		must(0, r.Stops.Ask(r.get("array.3"), 0))
		r.succeed("array.1")
		r.wantClaims(t, "")
		queued := must(r.Members.QueuedIndexes(held))
		if len(r.pauses) > 0 || queued != "2,4-5" || held.Status.GetWaitReason() != jobv1.WaitReason_WAIT_REASON_HELD {
			t.Errorf("with the pauses %v and %s queued, it is %v", r.pauses, queued, held.Status)
		}
		must(0, r.Pauses.Ask(held, false))
		r.wantClaims(t, "array.2")
	})
}
