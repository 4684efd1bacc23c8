package queue

import (
	"errors"
	"strings"
	"testing"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
)

func TestWhatAReferenceMeans(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		const rest = "-0000-4000-8000-000000000000"
		for _, j := range []struct{ start, owner, name string }{
			{"2abc0000", "ann", "build"},    // 1
			{"cafe1111", "ann", "1"},        // 2
			{"cafe2222", "bob", "build"},    // 3
			{"12345678", "ann", "build"},    // 4
			{"3fff0000", "ann", "gone"},     // 5
			{"dddd0000", "ann", "cafe1"},    // 6
			{"eeee0000", "ann", "train.v2"}, // 7
			{"abab0000", "ann", "2027"},     // 8
		} {
			r.submit(job.Spec{ID: j.start + rest, Owner: j.owner, Request: &jobv1.RunJobRequest{Pool: "a", Name: j.name}})
		}
		array := &jobv1.RunJobRequest{Pool: "a", Name: "map", Array: &jobv1.Array{Parallel: 1}}
		r.submit(job.Spec{ID: "bbbb0000" + rest, Owner: "bob", Members: []job.Member{{Index: 7}}, Request: array}) // 9
		must(0, r.Stops.Ask(r.get("3fff0000"+rest), 0))
		must(r.Removals.Hide(r.get("3fff0000" + rest)))

		ann := Viewpoint{Caller: "ann", Reach: "ann"}
		bob := Viewpoint{Caller: "bob", Reach: "bob"}
		admin := Viewpoint{Caller: "admin"}
		for _, c := range []struct {
			from            Viewpoint
			reference, want string
		}{
			{ann, "2", "cafe1111"},   // and not the id that begins with 2
			{ann, " 1 ", "2abc0000"}, // and not the job named 1
			{ann, "3", "missing"},
			{admin, "3", "cafe2222"},
			{ann, "5", "missing"},
			{ann, "gone", "missing"},
			{ann, "12", "missing"}, // a mistyped number
			{ann, "1234", "12345678"},
			{ann, "12345678", "12345678"},
			{ann, "2027", "abab0000"},
			{ann, "2A", "2abc0000"},
			{ann, "CAFE1111" + rest, "cafe1111"},
			{ann, "cafe", "cafe1111"},
			{admin, "cafe", "ambiguous 3 (cafe2222" + rest + "), 2 (cafe1111"},
			{ann, "cafe1", "ambiguous 6 (dddd0000" + rest + "), 2 (cafe1111"},
			{ann, "build", "12345678"},
			{bob, "build", "cafe2222"},
			{admin, "build", "missing"},
			{ann, "Build", "missing"},
			{ann, "train.v2", "eeee0000"},
			{ann, "last", "abab0000"},
			{admin, "last", "missing"},
			{bob, "last.7", "bbbb0000" + rest + ".7"},
			{bob, "9.7", "bbbb0000" + rest + ".7"},
			{bob, "map.7", "bbbb0000" + rest + ".7"},
			{bob, "bb.7", "bbbb0000" + rest + ".7"},
			{bob, "9.8", "missing"},
			{ann, "9.7", "missing"},
			{ann, "1.0", "missing"},
			{admin, "%", "missing"},
			{Viewpoint{}, "", "missing"},
		} {
			j, err := r.Jobs.Find(c.reference, c.from)
			got := j.ID
			switch {
			case errors.Is(err, ErrNotFound):
				got = "missing"
			case errors.Is(err, ErrAmbiguous):
				_, candidates, _ := strings.Cut(err.Error(), ": ")
				got = "ambiguous " + candidates
			}
			if !strings.HasPrefix(got, c.want) {
				t.Errorf("%q for %s is %q (%v), want %q", c.reference, c.from.Caller, got, err, c.want)
			}
		}

		must(r.Removals.Hide(r.endedNow("bbbb0000" + rest)))
		if number := r.get(r.submit(job.Spec{})).Number; number != 10 {
			t.Errorf("after a removal, the next job has the number %d", number)
		}
	})
}

// endedNow stops a job that no node has claimed.
func (r *rig) endedNow(id string) Job {
	must(0, r.Stops.Ask(r.get(id), 0))
	return r.get(id)
}

func TestAMemberOfAnArrayWithoutATemplateIsFilledIn(t *testing.T) {
	r := newRig(t, "")
	request := &jobv1.RunJobRequest{Pool: "a", Args: []string{"{index}{item}{{item}}"}}
	member := r.get(r.submit(job.Spec{Members: []job.Member{{Index: 7, Item: "x"}}, Request: request}) + ".7")
	if got := must(r.Jobs.Details(member)).Spec.Request.GetArgs()[0]; got != "7x{x}" {
		t.Errorf("got %q", got)
	}
}
