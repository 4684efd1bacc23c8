package admission

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
)

func (r *rig) retry(id string, failedOnly bool) (Receipt, error) {
	return r.Retry(r.t.Context(), r.User("admin"), r.Get(id), &jobv1.RetryJobRequest{FailedOnly: failedOnly}, nil)
}

func (r *rig) end(id string, code int32) { r.End(id, code, queue.Remains{}) }

func TestARetryWaitsForTheRetryOfWhatFailed(t *testing.T) {
	r := newRig(t, "")
	first := r.submit(`key: "k"`)
	second := r.submit(`after: %q delay {seconds: 60}`, first[:8])
	if _, err := r.retry(first, false); !strings.Contains(verdict(err), "has not ended") {
		t.Errorf("a running job gave %v", err)
	}
	r.end(first, 1)
	if _, err := r.retry(second, false); !strings.Contains(verdict(err), "it needs job "+first+", which did not succeed") {
		t.Errorf("got %v", err)
	}

	firstAgain := must(r.retry(first, false)).ID
	secondAgain := r.spec(must(r.retry(second, false)).ID)
	if !slices.Equal(secondAgain.Request.GetAfter(), []string{firstAgain}) || secondAgain.Request.GetDelay() != nil || secondAgain.RetryOf != second {
		t.Errorf("got %+v", secondAgain)
	}
}

func TestARetryOfTheFailedMembersStandsInForThem(t *testing.T) {
	r := newRig(t, "")
	array := r.submit(`args: "{item}" array {items: ["a", "b", "c"]}`)
	for index, code := range []int32{0, 1, 0} {
		r.end(fmt.Sprint(array, ".", index+1), code)
	}
	part := must(r.retry(array, true)).Job
	if args := r.spec(part.ID + ".2").Request.GetArgs(); !part.Partial || part.Status.GetArray().GetSize() != 1 || !slices.Equal(args, []string{"b"}) {
		t.Fatalf("got %+v, with the arguments %q", part, args)
	}

	reader := r.submit(`input_from: %q`, part.ID)
	if sources := r.spec(reader).InputSources; len(sources) != 1 || !slices.Equal(sources[0].GetJobs(), []string{array, part.ID}) {
		t.Errorf("it reads %v", sources)
	}
	before := r.Get(reader).State()
	r.end(part.ID+".2", 0)
	if _, err := r.Queue.Removals.Hide(r.Get(array)); before != job.Queued || !r.Get(reader).Running() || !errors.Is(err, queue.ErrState) {
		t.Errorf("it was %v and is %v, and removing its input gave %v", before, r.Get(reader).State(), err)
	}
}

func TestARetryGoesByTheOwnersEntryAsItIsNow(t *testing.T) {
	r := newRig(t, `users.ann.role = "operator"`)
	id := must(r.try("ann", `program: "true"`)).ID
	r.end(id, 1)
	r.Configure(`users.ann.role = "viewer"`)
	if _, err := r.retry(id, false); !errors.Is(err, policy.ErrDenied) {
		t.Errorf("got %v", err)
	}
}

func TestARestoreKeepsItsCheckpointAndWaitsForNothingElse(t *testing.T) {
	r := newRig(t, "")
	prior := r.submit("")
	r.end(prior, 0)
	if _, err := r.Restore(t.Context(), r.Get(prior), ""); !strings.Contains(verdict(err), "has no checkpoint") {
		t.Errorf("got %v", err)
	}
	saved := r.submit(`runtime: "gvisor" image: "alpine" after: %q`, prior)
	must(0, r.Queue.Claims.Report(r.Get(saved), &job.Status{State: job.Stopped, Reason: job.Checkpointed, Runtime: "runc"}, queue.Remains{}))

	restored := r.spec(must(r.Restore(t.Context(), r.Get(saved), "k")).ID)
	if restored.RestoredFrom != saved || restored.Request.GetRuntime() != "runc" || restored.Request.GetAfter() != nil {
		t.Errorf("got %+v", restored)
	}
	if _, err := r.Queue.Removals.Hide(r.Get(saved)); !errors.Is(err, queue.ErrState) || !must(r.Restore(t.Context(), r.Get(saved), "k")).Existed {
		t.Errorf("removing the checkpoint gave %v", err)
	}
}
