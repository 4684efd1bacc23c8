package queue

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/placement"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

func (r *rig) submitGPUs(owner string, gpus int32, milliCPUs int64) string {
	return r.submit(job.Spec{Owner: owner, Request: &jobv1.RunJobRequest{Pool: "a", Gpus: gpus}, Reserve: job.Resources{MilliCPUs: milliCPUs}})
}

func TestAJobThatWaitsForGPUsHoldsUpOnlyThose(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.rules.Pools["a"] = PoolRules{Limits: slots(9)}
		first, large := r.submitGPUs("cy", 1, 1000), r.submitGPUs("ann", 3, 4000)
		small, plain := r.submitGPUs("bob", 1, 0), r.submitGPUs("cy", 0, 3000)
		if why := must(r.Pools.Explain(r.get(large))); why != "it needs 3 GPUs, and running jobs have 1 of the host's 3" {
			t.Errorf("it waits since %s", why)
		}
		r.end(first, job.Exited, 0)
		later := r.submitGPUs("bob", 0, 1000) // the GPUs are free now, so the CPUs are kept too
		r.end(plain, job.Exited, 0)
		r.end(large, job.Exited, 0)
		if want := []string{first, plain, large, small, later}; !slices.Equal(r.claimed, want) {
			t.Errorf("claimed %v, want %v", r.claimed, want)
		}
		if got := r.get(large).Status.GetGpus(); !slices.Equal(got, r.offer.Gpus) {
			t.Errorf("its final status names %v", got)
		}
	})
}

func TestAnOwnersOwnTotalKeepsNoGPUsIdle(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.users["ann"] = placement.Limits{Capacity: job.Resources{MilliCPUs: 1000}}
		first, _, _ := r.submitGPUs("ann", 1, 1000), r.submitGPUs("ann", 1, 1000), r.submitGPUs("ann", 1, 1000)
		if other := r.submitGPUs("bob", 2, 0); !slices.Equal(r.claimed, []string{first, other}) {
			t.Errorf("claimed %v", r.claimed)
		}
	})
}

func TestAClaimThatIsTakenBackFreesItsGPUs(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		first, second := r.submitGPUs("ann", 3, 0), r.submitGPUs("ann", 3, 0)
		must(0, r.Claims.Postpone(r.get(first), "", time.Minute))
		if a, b := r.get(first).Status, r.get(second).Status; len(a.GetGpus()) != 0 || len(b.GetGpus()) != 3 {
			t.Errorf("got %v and %v", a, b)
		}
	})
}

func TestACheckpointOutlastsItsRestore(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		saved := r.submit(job.Spec{Request: &jobv1.RunJobRequest{Pool: "a", Retries: 3}})
		r.end(saved, job.Checkpointed, 0)
		restored := r.submit(job.Spec{RestoredFrom: saved, After: []job.Dependency{{ID: saved, ReadsFiles: true}}})
		if j := r.get(restored); !j.Running() || j.RestoredFrom != saved {
			t.Fatalf("got %v", j)
		}
		if _, err := r.Removals.Hide(r.get(saved)); !errors.Is(err, ErrState) || must(r.Removals.HideOld(r.clock.Add(time.Hour))) != 0 {
			t.Errorf("it was not kept: %v", err)
		}
		r.end(restored, job.Exited, 0)
		must(r.Removals.Hide(r.get(saved)))
	})
}

func TestACheckpointKeepsItsInputsButNoEarlierCheckpoint(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		input := r.submit(job.Spec{})
		r.end(input, job.Exited, 0)
		reads := job.Dependency{ID: input, ReadsFiles: true}
		first := r.submit(job.Spec{After: []job.Dependency{reads}})
		r.end(first, job.Checkpointed, 0)
		second := r.submit(job.Spec{RestoredFrom: first, After: []job.Dependency{reads, {ID: first, ReadsFiles: true}}})
		r.end(second, job.Checkpointed, 0)
		if latest := must(r.Jobs.Retries().Latest(r.get(first))).Unsupplied; latest != first {
			t.Errorf("a checkpoint has no result, but what lacks one is %q", latest)
		}
		must(r.Removals.Hide(r.get(first)))
		if _, err := r.Removals.Hide(r.get(input)); !errors.Is(err, ErrState) {
			t.Errorf("it was not kept: %v", err)
		}
		must(r.Removals.Hide(r.get(second)))
		must(r.Removals.Hide(r.get(input)))
	})
}
