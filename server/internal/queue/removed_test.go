package queue

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/store/pgtest"
	"github.com/jobd/jobd/worker"
)

func numberedArray(id string, count int64) job.Spec {
	spec := withMembers(grouped(id, ""), count, 3)
	spec.Request.Array.Numbered = true
	return spec
}

func TestAMembersOwnNumberNamesIt(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.submit(withMembers(grouped("bare", ""), 3, 3))
		r.submit(job.Spec{ID: "gone"})
		r.submit(numberedArray("numbered", 2))
		r.submit(job.Spec{ID: "plain"})
		must(0, r.Stops.Ask(r.get("gone"), 0))
		must(0, r.Removals.Purge(must(r.Removals.Hide(r.get("gone"))), func(worker.ID) error { return nil }))

		for number, want := range map[string]string{"1": "bare", "2": "", "3": "numbered", "4": "numbered.1", "5": "numbered.2", "6": "plain", "7": ""} {
			j, err := r.Jobs.Find(number, Viewpoint{Reach: "ann"})
			if j.ID != want || errors.Is(err, ErrNotFound) != (want == "") {
				t.Errorf("%s is %q, %v", number, j.ID, err)
			}
		}
		if _, err := r.Jobs.Find("4", Viewpoint{Reach: "bob"}); !errors.Is(err, ErrNotFound) {
			t.Errorf("another user got %v", err)
		}
	})
}

func TestWhatIsKeptOfARemovedJob(t *testing.T) {
	describe := func(jobs []RemovedJob, err error) string {
		var words []string
		for _, j := range must(jobs, err) {
			words = append(words, fmt.Sprint(j.GetId(), "=", j.GetStatus().GetExitCode(), "/", j.GetMemberNumber()))
		}
		return strings.Join(words, " ")
	}
	onEach(t, func(t *testing.T, r *rig) {
		secret := &jobv1.RunJobRequest{Pool: "a", Name: "kept", Program: "secret", Env: map[string]string{"A": "secret"}, Workdir: "/secret"}
		r.submit(job.Spec{ID: "plain", Owner: "bob", Request: secret})
		r.submit(numberedArray("array", 2))
		r.end("plain", job.Exited, 7)
		r.advance(time.Hour)
		r.succeed("array.1")
		r.end("array.2", job.Exited, 3)
		removals := []Removal{must(r.Removals.Hide(r.get("plain"))), must(r.Removals.Hide(r.get("array")))}

		for _, stage := range []string{"hidden", "purged"} {
			all := must(r.Removed.List(t.Context(), RemovedFilter{}, 9))
			for _, c := range [][2]string{
				{describe(all, nil), "array=3/0 plain=7/0"},
				{describe(r.Removed.List(t.Context(), RemovedFilter{After: all[0].Place}, 9)), "plain=7/0"},
				{describe(r.Removed.List(t.Context(), RemovedFilter{EndedSince: r.clock}, 9)), "array=3/0"},
				{describe(r.Removed.List(t.Context(), RemovedFilter{Owner: "bob", Name: "kept"}, 9)), "plain=7/0"},
				{describe(r.Removed.Members(2, "ann", RemovedPlace{}, 9)), "array.1=0/3 array.2=3/4"},
				{describe(r.Removed.Members(2, "bob", RemovedPlace{}, 9)), ""},
				{describe(r.Removed.Find(4, "")), "array.2=3/4"},
				{describe(r.Removed.Find(5, "")), ""},
				{describe(r.Removed.Find(1, "ann")), ""},
			} {
				if c[0] != c[1] {
					t.Errorf("%s: got %q, want %q", stage, c[0], c[1])
				}
			}
			if strings.Contains(fmt.Sprint(all[1].Job), "secret") {
				t.Errorf("it has kept %v", all[1].Job)
			}
			for _, removal := range removals {
				must(0, r.Removals.Purge(removal, func(worker.ID) error { return nil }))
			}
		}
	})
}

func TestAnOwnersOldestRemovedJobsAreForgotten(t *testing.T) {
	defer func(before int64) { keptRemovedBytes = before }(keptRemovedBytes)
	keptRemovedBytes = 25 * removedMemberBytes
	pgtest.Each(t, func(t *testing.T, url string) {
		r := newRig(t, url)
		ids := []string{r.submit(job.Spec{ID: "bobs", Owner: "bob", Request: &jobv1.RunJobRequest{Pool: "a", Hold: true}})}
		for _, id := range []string{"one", "two", "three", "four"} {
			spec := withMembers(grouped(id, ""), 20, 1)
			spec.Request.Hold = true
			ids = append(ids, r.submit(spec))
		}
		for _, id := range ids {
			r.advance(time.Second)
			must(0, r.Stops.Ask(r.get(id), 0))
			must(0, r.Removals.Purge(must(r.Removals.Hide(r.get(id))), func(worker.ID) error { return nil }))
		}
		var kept []string
		for _, j := range must(r.Removed.List(t.Context(), RemovedFilter{}, 9)) {
			kept = append(kept, j.GetId())
		}
		var members int
		r.store.Read().Get(`SELECT COUNT(*) FROM removed_members`).Scan(&members)
		if strings.Join(kept, " ") != "four three bobs" || members != 40 {
			t.Errorf("%v are kept, with %d members", kept, members)
		}
	})
}
