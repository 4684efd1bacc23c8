package artifacts

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/queue/queuetest"
	"github.com/jobd/jobd/worker"
)

func (r *rig) isGone(j queue.Job) bool {
	_, record := r.Queue.Jobs.Get(j.ID)
	_, attempt := r.worker.Attempt(j.AttemptID(1))
	_, dir := os.Stat(r.Files.Dir(j.ID))
	return errors.Is(record, queue.ErrNotFound) && errors.Is(attempt, worker.ErrNotFound) && errors.Is(dir, os.ErrNotExist)
}

func TestARemovalLeavesNothing(t *testing.T) {
	eachKind(t, func(t *testing.T, r *rig) {
		j := r.run("echo text | tee file", job.Spec{})
		must(0, r.collector.Remove(t.Context(), j))
		if !r.isGone(j) || len(must(r.Queue.Outputs.ByOwner())) != 0 || r.bucket != nil && r.archivedKeys() != nil {
			t.Error("something is left")
		}
	})
}

func TestARemovalThatACrashCutShortIsFinished(t *testing.T) {
	r := newStandalone(t)
	j := r.run("touch file", job.Spec{})
	must(r.Queue.Removals.Hide(j))
	r.collector.sweep(t.Context())
	if !r.isGone(j) {
		t.Error("something is left")
	}
}

func TestRetentionSparesWhatAnotherJobIsToRead(t *testing.T) {
	r := newStandalone(t)
	old, input := r.run("true", job.Spec{}), r.run("true", job.Spec{})
	r.Submit(job.Spec{After: []job.Dependency{{ID: input.ID, ReadsFiles: true}}})
	for _, c := range []struct {
		retention string
		gone      bool
	}{{"0", false}, {"1h", false}, {"1ns", true}} {
		r.Configure(fmt.Sprintf("retention = %q", c.retention))
		must(0, r.collector.applyRetention(t.Context()))
		if r.isGone(old) != c.gone || r.isGone(input) {
			t.Errorf("with %s, gone are %v and %v", c.retention, r.isGone(old), r.isGone(input))
		}
	}
}

func TestTheCapDropsTheOldestOutputThatNobodyIsWaitingFor(t *testing.T) {
	eachKind(t, func(t *testing.T, r *rig) {
		held := r.run("echo held", job.Spec{Request: &jobv1.RunJobRequest{HoldOutput: true}})
		older, newer := r.run("echo older", job.Spec{}), r.run("echo newer", job.Spec{})
		r.Policy().TotalOutput = must(r.Queue.Outputs.ByOwner())["admin"] / 2
		must(0, r.collector.evictor.evict(t.Context()))

		var got string
		for _, j := range []queue.Job{held, older, newer} {
			got += must(r.output(t.Context(), j, worker.OutputOptions{}))
		}
		want := "held\n[6]newer\n"
		if r.bucket != nil {
			want = "held\nolder\nnewer\n"
		}
		if left := must(r.Queue.Outputs.Oldest("admin", queue.Output{})); got != want || len(left) != 2 {
			t.Errorf("got %q, with %d on disk", got, len(left))
		}
	})
}

func TestTheCapTakesFromWhoeverHoldsTheMostAndLeavesTails(t *testing.T) {
	r := newStandalone(t)
	small := r.run("echo older than all", job.Spec{Owner: "bob"})
	medium := r.run("seq 10000", job.Spec{Owner: "bob"})
	large := []queue.Job{r.run("seq 50000", job.Spec{}), r.run("seq 50000", job.Spec{}), r.run("echo short", job.Spec{})}
	r.Policy().TotalOutput = 100 << 10
	must(0, r.collector.evictor.evict(t.Context()))

	read := func(j queue.Job) string { return must(r.output(t.Context(), j, worker.OutputOptions{})) }
	if read(small) != "older than all\n" || len(read(medium)) != 48894 || read(large[2]) != "short\n" {
		t.Errorf("the others have %q, %d bytes and %q", read(small), len(read(medium)), read(large[2]))
	}
	for _, j := range large[:2] {
		tail, hasGap := strings.CutPrefix(read(j), fmt.Sprintf("[%d]", 288894-queue.OutputTail))
		if !hasGap || len(tail) != queue.OutputTail || !strings.HasSuffix(tail, "49999\n50000\n") {
			t.Errorf("got %d bytes, which begin %.20q", len(tail), tail)
		}
	}
	if held := must(r.Queue.Outputs.ByOwner()); held["admin"] != 2*queue.OutputTail+6 {
		t.Errorf("they are counted as %v", held)
	}
}

func TestLevelFor(t *testing.T) {
	for excess, want := range map[int64]int64{10: 90, 50: 50, 70: 40, 130: 10, 145: 5, 999: 0} {
		if got := levelFor([]int64{50, 100, 10}, excess); got != want {
			t.Errorf("for %d, got %d, want %d", excess, got, want)
		}
	}
}

type heldAttempt struct{ holds int }

func (a *heldAttempt) Hold() func() {
	a.holds++
	return func() { a.holds-- }
}

func TestOneReaderHoldsAllTheMembersOfItsArray(t *testing.T) {
	s := queuetest.New(t, "", nil)
	s.Join()
	holds := NewHolds(Config{Queue: s.Queue, Peers: s.Peers})
	spec := array(2)
	spec.Request.HoldOutput = true
	whole := s.Submit(spec)
	first, second := s.Get(whole.ID+".1"), s.Get(whole.ID+".2")

	var early, late heldAttempt
	detachEarly := holds.Attach(first, &early)
	release := holds.Hold(t.Context(), whole)
	detachLate := holds.Attach(second, &late)
	holds.Reach(second)
	if early.holds != 1 || late.holds != 1 || holds.awaits(first) || !holds.awaits(second) {
		t.Errorf("with the reader at the second, they have %d and %d holds", early.holds, late.holds)
	}
	release()
	detachEarly()
	detachLate()
	if early.holds+late.holds != 0 || len(holds.byRoot) > 0 {
		t.Errorf("after it, they have %d and %d holds", early.holds, late.holds)
	}
}

func TestTheSweepDropsOnlyWhatNoJobHasTaken(t *testing.T) {
	r := newNode(t)
	ctx := t.Context()
	taken := r.Submit(job.Spec{}).ID
	must(0, r.put(ctx, "stale", "a", "1", 0))
	must(0, errors.Join(r.storage.Inputs.Adopt(ctx, "ann", "stale", taken), r.storage.Inputs.Adopt(ctx, "ann", "stale", "orphan")))
	long := time.Now().Add(-files.UploadLife - time.Minute)
	for _, key := range r.archivedKeys() {
		must(0, os.Chtimes(filepath.Join(r.bucket.Dir, "v1", key), long, long))
	}
	must(0, r.put(ctx, "fresh", "a", "1", 0))

	r.collector.sweep(ctx)
	if keys := r.archivedKeys(); len(keys) != 2 || keys[0] != inputsKey(taken) || !strings.Contains(keys[1], "/fresh/") {
		t.Errorf("%q are left", keys)
	}
}

func TestACopyIsMadeOnceAndKeptWhileItIsUsed(t *testing.T) {
	dir := t.TempDir()
	copies := must(openCache(dir))
	name, fills := copyName{"id", "part"}, 0
	all := func(copyName, time.Duration) bool { return true }
	fill := func(string) error { fills++; return nil }
	broken := errors.New("broken")

	if err := copies.with(t.Context(), name, func(string) error { return broken }, nil); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
	must(0, copies.with(t.Context(), name, fill, func(string) error { return copies.drop(all) }))
	reopened := must(openCache(dir))
	must(0, reopened.with(t.Context(), name, fill, func(string) error { return nil }))
	must(0, reopened.drop(all))
	if _, err := os.Stat(reopened.path(name)); fills != 1 || !errors.Is(err, os.ErrNotExist) {
		t.Errorf("it was filled %d times, and then %v", fills, err)
	}
}
