package queue

import (
	"errors"
	"slices"
	"testing"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

func (r *rig) submitGPUs(owner string, gpus int32, milliCPUs int64) string {
	return r.submit(Order{Owner: owner, Request: &jobv1.RunJobRequest{Pool: "a", Gpus: gpus}, Reserve: Amount{MilliCPUs: milliCPUs}})
}

func TestAJobThatWaitsForGPUsHoldsUpOnlyThose(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.rules.Pools["a"] = PoolRules{Slots: 9}
		first, large := r.submitGPUs("ann", 1, 1000), r.submitGPUs("ann", 3, 4000)
		small, plain := r.submitGPUs("bob", 1, 0), r.submitGPUs("ann", 0, 3000)
		if why := must(r.Explain(r.get(large))); why != "it needs 3 GPUs, and running jobs have 1 of the host's 3" {
			t.Errorf("it waits since %s", why)
		}
		r.end(first, exited, 0)
		later := r.submitGPUs("bob", 0, 1000) // the GPUs are free now, so the CPUs are kept too
		r.end(plain, exited, 0)
		r.end(large, exited, 0)
		if want := []string{first, plain, large, small, later}; !slices.Equal(r.claimed, want) {
			t.Errorf("claimed %v, want %v", r.claimed, want)
		}
		if got := r.get(large).GetStatus().GetGpus(); !slices.Equal(got, r.rules.GPUs) {
			t.Errorf("its final status names %v", got)
		}
	})
}

func TestAnOwnersOwnTotalKeepsNoGPUsIdle(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.users["ann"] = UserRules{Room: Amount{MilliCPUs: 1000}}
		first, _, _ := r.submitGPUs("ann", 1, 1000), r.submitGPUs("ann", 1, 1000), r.submitGPUs("ann", 1, 1000)
		if other := r.submitGPUs("bob", 2, 0); !slices.Equal(r.claimed, []string{first, other}) {
			t.Errorf("claimed %v", r.claimed)
		}
	})
}

func TestAClaimThatIsTakenBackFreesItsGPUs(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		first, second := r.submitGPUs("ann", 3, 0), r.submitGPUs("ann", 3, 0)
		must(0, r.Postpone(r.get(first), "", time.Minute))
		if a, b := r.get(first).GetStatus(), r.get(second).GetStatus(); len(a.GetGpus()) != 0 || len(b.GetGpus()) != 3 {
			t.Errorf("got %v and %v", a, b)
		}
	})
}

func TestACheckpointOutlastsItsRestore(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		saved := r.submit(Order{Request: &jobv1.RunJobRequest{Pool: "a", Retries: 3}})
		r.end(saved, checkpointed, 0)
		restored := r.submit(Order{RestoredFrom: saved, After: []Dependency{{On: r.get(saved), Files: true}}})
		if j := r.get(restored); !j.Running() || j.GetRestoredFrom() != saved {
			t.Fatalf("got %v", j)
		}
		if _, err := r.Remove(r.get(saved)); !errors.Is(err, ErrState) || must(r.Expire(r.clock.Add(time.Hour))) != 0 {
			t.Errorf("it was not kept: %v", err)
		}
		r.end(restored, exited, 0)
		must(r.Remove(r.get(saved)))
	})
}

func TestACheckpointKeepsItsInputsButNoEarlierCheckpoint(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		input := r.submit(Order{})
		r.end(input, exited, 0)
		reads := Dependency{On: r.get(input), Files: true}
		first := r.submit(Order{After: []Dependency{reads}})
		r.end(first, checkpointed, 0)
		second := r.submit(Order{RestoredFrom: first, After: []Dependency{reads, {On: r.get(first), Files: true}}})
		r.end(second, checkpointed, 0)
		if latest := must(r.Retries().Latest(r.get(first))).Unsupplied; latest != first {
			t.Errorf("a checkpoint has no result, but what lacks one is %q", latest)
		}
		must(r.Remove(r.get(first)))
		if _, err := r.Remove(r.get(input)); !errors.Is(err, ErrState) {
			t.Errorf("it was not kept: %v", err)
		}
		must(r.Remove(r.get(second)))
		must(r.Remove(r.get(input)))
	})
}
