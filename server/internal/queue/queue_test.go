package queue

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/worker"
)

func TestALargeJobIsNotStarved(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		small := func(pool string) string {
			return r.submit(Order{Owner: "bob", Request: &jobv1.RunJobRequest{Pool: pool}, Reserve: Amount{MilliCPUs: 1000}})
		}
		first, second, large := small("a"), small("b"), r.submit(Order{Reserve: Amount{MilliCPUs: 4000}})
		later, free, slotless := small("b"), r.submit(Order{}), r.submit(Order{})
		r.end(second, exited, 0)
		r.end(first, exited, 0)
		r.end(large, exited, 0)
		if want := []string{first, second, free, large, slotless, later}; !slices.Equal(r.claimed, want) {
			t.Errorf("claimed %v, want %v", r.claimed, want)
		}
	})
}

func TestAJobThatTheRulesHaveOutgrownRunsAlone(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		first, large := r.submit(Order{Reserve: Amount{Memory: 6}}), r.submit(Order{Reserve: Amount{Memory: 8}})
		r.rules.Host.Memory = 4
		if r.end(first, exited, 0); !r.get(large).Running() {
			t.Error(r.Explain(r.get(large)))
		}
	})
}

func TestAStaleReportChangesNothing(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		id := r.submit(Order{Request: &jobv1.RunJobRequest{Pool: "a", Retries: 1}})
		first := r.get(id)
		r.end(id, exited, 1)
		r.advance(time.Second)
		must(0, r.Report(first, &jobv1.JobStatus{State: stopped, Succeeded: true, Attempt: 1}, Remains{}))
		if j := r.get(id); j.State() != worker.Created || j.Attempt() != 2 {
			t.Errorf("got %v", j.GetStatus())
		}
	})
}

func TestALongChainFailsAtOnce(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		first := r.submit(Order{})
		last := first
		for range 300 {
			last = r.submit(Order{After: []Dependency{{On: r.get(last), Success: true}}})
		}
		if r.end(first, exited, 1); r.get(last).GetStatus().GetReason() != dependency || len(r.claimed) != 1 {
			t.Errorf("got %v", r.get(last).GetStatus())
		}
	})
}

func TestFind(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.submit(Order{})
		r.submit(Order{Owner: "bob", Members: []Member{{7, "x"}}, Request: &jobv1.RunJobRequest{Pool: "a", Args: []string{"{index}{item}{{item}}"}}})
		for _, c := range []struct {
			prefix, owner, want string
			err                 error
		}{
			{"j000001", "", "j000001", nil}, {"j00", "bob", "j000002", nil}, {"j00", "", "", ErrAmbiguous}, {"j00.7", "bob", "j000002.77x{x}", nil},
			{"j000001", "bob", "", ErrNotFound}, {"j%", "", "", ErrNotFound}, {"j000001.0", "", "", ErrNotFound}, {"j000002.x", "", "", ErrNotFound},
		} {
			j, err := r.Find(c.prefix, c.owner)
			got := j.GetId()
			if j.IsMember() {
				must(0, r.Detail(&j))
				got += j.GetRequest().GetArgs()[0]
			}
			if got != c.want || !errors.Is(err, c.err) {
				t.Errorf("%+v: got %v, %v", c, got, err)
			}
		}
	})
}

func TestEachFilterAndPair(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		start := r.clock
		for i := range 24 {
			if r.clock = start.Add(time.Duration(i) * time.Hour); i == 12 { // the clock is set back
				r.clock = start
			}
			id := r.submit(Order{Owner: []string{"ann", "bob"}[i%2], Request: &jobv1.RunJobRequest{
				Pool: []string{"a", "a", "b"}[i%3], Labels: map[string]string{"four": fmt.Sprint(i % 4), "five": fmt.Sprint(i % 5)},
			}})
			if i < 14 {
				r.end(id, []jobv1.EndReason{exited, exited, lost}[i%5%3], int32(i%7/5))
			}
		}
		list := func(f Filter) (jobs []Job) {
			for more := true; more; {
				before := len(jobs)
				must(0, r.List(t.Context(), f, 3, func(j Job) bool { jobs, f.After = append(jobs, j), j.Position(); return true }))
				more = len(jobs) > before
			}
			return jobs
		}
		type filter struct {
			set  func(*Filter)
			test func(Job) bool
		}
		states := func(states ...jobv1.JobState) filter {
			return filter{func(f *Filter) { f.States = states }, func(j Job) bool { return slices.Contains(states, j.GetStatus().GetState()) }}
		}
		all, noon := list(Filter{}), start.Add(6*time.Hour)
		filters := []filter{
			states(queued, created), states(stopped, failed),
			{func(f *Filter) { f.Failed = true }, func(j Job) bool { return j.State().Final() && !j.GetStatus().GetSucceeded() }},
			{func(f *Filter) { f.Owner = "bob" }, func(j Job) bool { return j.GetOwner() == "bob" }},
			{func(f *Filter) { f.Pool = "b" }, func(j Job) bool { return j.pool == "b" }},
			{func(f *Filter) { f.Labels = map[string]string{"four": "1", "five": "1"} }, func(j Job) bool { return j.GetId() == "j000002" || j.GetId() == "j000022" }},
			{func(f *Filter) { f.Since = noon }, func(j Job) bool { return !j.GetCreatedAt().AsTime().Before(noon) }},
			{func(f *Filter) { f.Until = noon }, func(j Job) bool { return j.GetCreatedAt().AsTime().Before(noon) }},
		}
		for i, a := range filters {
			for k, b := range filters[i:] {
				if i == 0 && k == 1 { // both set the states
					continue
				}
				var f Filter
				a.set(&f)
				b.set(&f)
				want := slices.DeleteFunc(slices.Clone(all), func(j Job) bool { return !a.test(j) || !b.test(j) })
				if got := list(f); len(all) != 24 || k == 0 && len(want) == 0 || !slices.EqualFunc(got, want, func(a, b Job) bool { return a.seq == b.seq }) {
					t.Errorf("%+v: got %d jobs, want %d", f, len(got), len(want))
				}
			}
		}
	})
}

func TestADamagedRowDoesNotHideTheRest(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		for range 2 {
			r.submit(Order{Request: &jobv1.RunJobRequest{Pool: "a", Program: "true"}})
		}
		must(0, r.write(func(t *txn) error {
			t.Exec(`UPDATE requests SET request = $1 WHERE job = (SELECT MAX(job) FROM requests)`, []byte{0xff})
			return nil
		}))
		var seen []string
		must(0, r.List(t.Context(), Filter{}, 9, func(j Job) bool {
			seen = append(seen, j.GetRequest().GetProgram()+j.GetStatus().GetMessage())
			return true
		}))
		if got := strings.Join(seen, "|"); got != "its record in the database is damaged|true" {
			t.Errorf("got %q", got)
		}
	})
}

func TestOldEventsAreDropped(t *testing.T) {
	defer func(usual int64) { keptEvents = usual }(keptEvents)
	keptEvents = 2000
	onEach(t, func(t *testing.T, r *rig) {
		members := make([]Member, keptEvents)
		for i := range members {
			members[i].Index = int64(i)
		}
		must(0, r.Stop(r.get(r.submit(Order{Members: members})), 0))
		must(0, r.ForgetEvents(0))
		must(r.Events(0))
		must(0, r.ForgetEvents(must(r.Cursor())))
		if _, err := r.Events(0); !errors.Is(err, ErrCursor) {
			t.Errorf("got %v", err)
		}
		if events := must(r.Events(must(r.Cursor()) - keptEvents)); len(events) != eventsAtOnce {
			t.Errorf("got %d events", len(events))
		}
	})
}

func TestLossesHaveABound(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		id := r.submit(Order{Request: &jobv1.RunJobRequest{Pool: "a", OnLost: jobv1.OnLost_ON_LOST_RERUN}})
		for range maxLosses {
			r.end(id, lost, 0)
			r.advance(longestBackoff)
		}
		if j := r.get(id); !j.State().Final() || j.Attempt() != maxLosses {
			t.Errorf("got %v", j.GetStatus())
		}
	})
}

func TestLeases(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		submit := func(priority int32) string {
			return r.submit(Order{Request: &jobv1.RunJobRequest{Pool: "out", Priority: priority, OnLost: jobv1.OnLost_ON_LOST_RERUN}})
		}
		next := func(lease time.Duration, want string) Job {
			t.Helper()
			j := must(r.Offer("out", lease))
			if j == nil {
				j = &Job{}
			}
			if j.GetId() != want {
				t.Fatalf("offered %q, want %q", j.GetId(), want)
			}
			return *j
		}
		low, shown := submit(0), submit(1)
		next(0, shown)
		high := submit(2)
		next(0, shown)
		first, second := next(time.Minute, shown), next(time.Minute, high)
		next(time.Minute, "") // there are two slots
		r.advance(50 * time.Second)
		must(r.Extend(second, 1, time.Minute))
		r.advance(50 * time.Second)
		next(time.Minute, shown)
		for _, err := range []error{r.Complete(first, 1, 0), errorOf(r.Extend(first, 1, time.Minute))} {
			if !errors.Is(err, ErrState) {
				t.Errorf("an expired lease gave %v", err)
			}
		}
		must(0, errors.Join(r.Complete(first, 2, 0), r.Complete(second, 1, 3), r.Complete(second, 1, 3), r.Complete(next(0, low), 0, 0)))
		if err := r.Complete(second, 0, 0); !errors.Is(err, ErrState) || len(r.claimed) > 0 || r.get(high).GetStatus().GetExitCode() != 3 {
			t.Errorf("a second result gave %v", err)
		}
		must(0, recount(r.Store.Read()))
	})
}

func TestARepeatedResultDoesNotUseUpARetry(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		j := r.get(r.submit(Order{Request: &jobv1.RunJobRequest{Pool: "out", Retries: 1}}))
		for attempt := range int32(2) {
			must(r.Offer("out", 0))
			for _, lease := range []int32{0, 0, attempt + 1} {
				must(0, r.Complete(j, lease, 1))
				r.advance(time.Minute)
			}
			if now := r.get(j.GetId()); now.Attempt() != 2 || now.State().Final() != (attempt == 1) {
				t.Fatalf("got %v", now.GetStatus())
			}
		}
	})
}

func errorOf[T any](_ T, err error) error { return err }
