package queue

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/ledger"
	"github.com/jobd/jobd/server/internal/placement"
	"github.com/jobd/jobd/worker"
)

func TestBackfillAndForecastsGoByStoredTimeouts(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		submit := func(milliCPUs int64, timeout time.Duration, members ...job.Member) string {
			request := &jobv1.RunJobRequest{Pool: "a", Timeout: durationpb.New(timeout), Array: &jobv1.Array{Parallel: 2}}
			return r.submit(job.Spec{Request: request, Reserve: job.Resources{MilliCPUs: milliCPUs}, Members: members})
		}
		began := r.clock
		first := submit(3000, time.Hour)
		r.advance(10 * time.Minute)
		large, long, short := submit(4000, time.Minute), submit(1000, 51*time.Minute, job.Member{}), submit(1000, 49*time.Minute, job.Member{})
		if want := []string{first, short + ".0"}; !slices.Equal(r.claimed, want) {
			t.Errorf("claimed %v, want %v", r.claimed, want)
		}
		for i, id := range []string{large, long} {
			got := must(r.Pools.Predict(r.get(id)))
			if want := began.Add(time.Hour + time.Duration(i)*time.Minute); got.Place != i+1 || !got.Start.Equal(want) {
				t.Errorf("%s has %v, want a start at %v", id, got, want)
			}
		}
	})
}

func TestAJobWaitsForWhatItsNodeHasMeasured(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.pressure = &jobv1.Pressure{UnreservedMemoryBytes: 5, Fillers: []string{"bob"}}
		r.submit(job.Spec{Owner: "bob"})
		waiting := r.submit(job.Spec{UnreservedMemory: 4})
		if len(r.claimed) > 0 || r.awaited == 0 {
			t.Fatalf("claimed %v, and awaited memory %d times", r.claimed, r.awaited)
		}
		r.pressure.UnreservedMemoryBytes = 4
		if must(0, r.Claims.Dispatch()); !slices.Equal(r.claimed, []string{waiting}) {
			t.Errorf("claimed %v", r.claimed)
		}
	})
}

func (r *rig) remove(id string) {
	must(0, r.Removals.Purge(must(r.Removals.Hide(r.get(id))), func(worker.ID) error { return nil }))
	must(0, r.Claims.Dispatch())
}

func TestTotalDiskCountsInputsFilesAndOutputUntilTheyAreRemoved(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.rights = map[string]placement.Rights{"ann": {TotalDisk: 111}}
		first := r.submit(job.Spec{InputBytes: 100})
		r.end(first, job.Exited, 0)
		second, other := r.submit(job.Spec{}), r.submit(job.Spec{Owner: "bob"})
		if kept := must(r.Disks.Kept("ann")); kept != 111 || !slices.Equal(r.claimed, []string{first, other}) {
			t.Fatalf("%d bytes are kept, and it claimed %v", kept, r.claimed)
		}
		if r.remove(first); !r.get(second).Running() {
			t.Error(r.Pools.Explain(r.get(second)))
		}
	})
}

func TestTheLedgerHasEachAttemptAndOutlivesItsJob(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		request := &jobv1.RunJobRequest{Pool: "a", Retries: 1, Labels: map[string]string{"k": "v"}, Array: &jobv1.Array{Parallel: 1}}
		id := r.submit(job.Spec{Request: request, Members: []job.Member{{Index: 1}, {Index: 2}}})
		for _, member := range []string{".1", ".2", ".1"} {
			j := r.get(id + member)
			status := &job.Status{State: job.Stopped, Reason: job.Exited, Attempt: j.Attempt(), StartedAt: timestamppb.New(r.clock)}
			r.advance(time.Minute)
			status.EndedAt, status.Usage = timestamppb.New(r.clock), &jobv1.Usage{CpuTime: durationpb.New(time.Second)}
			must(0, r.Claims.Report(j, status, Remains{}))
		}
		r.end(id+".2", job.Exited, 0) // it never started, so it is not counted
		r.remove(id)
		sums := must(ledger.New(r.store).Sum(t.Context(), ledger.Query{By: ledger.Grouping{Label: "k"}}))
		if len(sums) != 1 || sums[0].GetKey() != "v" || sums[0].GetAttempts() != 3 || sums[0].GetWallSeconds() != 180 || sums[0].GetCpuSeconds() != 3 {
			t.Errorf("got %v", sums)
		}
	})
}
