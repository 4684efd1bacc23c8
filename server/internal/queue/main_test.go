package queue

import (
	"fmt"
	"os"
	"testing"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/metrics"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/server/internal/store/storetest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig is a queue with a clock that stands still, and a listener that only takes notes.
type rig struct {
	*Queue
	rules    Rules
	users    map[string]UserRules
	clock    time.Time
	count    int
	claimed  []string
	stops    []string
	assigned []Job
}

func TestMain(m *testing.M) { storetest.Main(m) }

// onEach runs a test against each kind of store.
func onEach(t *testing.T, test func(*testing.T, *rig)) {
	storetest.Each(t, func(t *testing.T, url string) { test(t, newRig(t, url)) })
}

func open(t testing.TB, url string) (db *store.Store) {
	if url != "" {
		db = store.New(must(store.Connect(t.Context(), url)))
	} else {
		dir := must(os.MkdirTemp("/dev/shm", "queue")) // where a sync costs nothing
		t.Cleanup(func() { os.RemoveAll(dir) })
		db = must(store.Open(t.Context(), dir+"/db"))
	}
	t.Cleanup(func() { db.Close() })
	return db
}

func newRig(t testing.TB, url string) *rig {
	r := &rig{clock: time.Unix(1_800_000_000, 0), users: map[string]UserRules{}}
	r.rules = Rules{
		Host: Amount{4000, 8}, GPUs: []string{"g0", "g1", "g2"}, MaxQueued: 1 << 20, User: func(_ *store.Session, name string) (UserRules, error) { return r.users[name], nil },
		Pools: map[string]PoolRules{"a": {Slots: 3}, "b": {Slots: 2, Room: Amount{2000, 0}}, "out": {Slots: 2, External: true}},
	}
	r.Queue = &Queue{
		Store: open(t, url), Listener: r, Metrics: metrics.New(), BootID: "boot",
		Rules: func() Rules { return r.rules }, clock: func() time.Time { return r.clock },
	}
	return r
}

func (r *rig) Claimed(j Job)                        { r.claimed = append(r.claimed, j.GetId()) }
func (r *rig) StopAsked(id string, _ time.Duration) { r.stops = append(r.stops, id) }
func (r *rig) Changed(string)                       {}
func (r *rig) Assigned(jobs []Job)                  { r.assigned = jobs }
func (r *rig) Stirred(string)                       {}
func (r *rig) Littered()                            {}
func (r *rig) Due()                                 {}

func (r *rig) get(id string) Job { return must(r.Find(id, "")) }

// submit fills in what an order leaves open, and returns the id.
func (r *rig) submit(order Order) string {
	r.count++
	order.ID = fmt.Sprintf("j%06d", r.count)
	if order.Request == nil {
		order.Request = &jobv1.RunJobRequest{Pool: "a"}
	}
	if order.Owner == "" {
		order.Owner = "ann"
	}
	return must(r.Submit(order)).GetId()
}

func (r *rig) end(id string, reason jobv1.EndReason, code int32) {
	j := r.get(id)
	status := &jobv1.JobStatus{State: stopped, Reason: reason, ExitCode: &code, Attempt: j.Attempt(), Succeeded: reason == exited && code == 0}
	if reason == lost {
		status.State, status.ExitCode = failed, nil
	}
	must(0, r.Report(j, status, Remains{Output: 10}))
}

func (r *rig) advance(by time.Duration) {
	r.clock = r.clock.Add(by)
	must(r.Tick(true, time.Second))
}

const (
	exited       = jobv1.EndReason_END_REASON_EXITED
	lost         = jobv1.EndReason_END_REASON_LOST
	checkpointed = jobv1.EndReason_END_REASON_CHECKPOINTED
	cancelled    = jobv1.EndReason_END_REASON_CANCELLED
	dependency   = jobv1.EndReason_END_REASON_DEPENDENCY_FAILED
)
