package fleet

import (
	"time"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/fleet/provisioner"
	"github.com/jobd/jobd/server/internal/fleet/scaler"
	"github.com/jobd/jobd/server/internal/queue"
)

// deletedRetention is how long a deleted instance's record stays. If a listing has only missed the instance, that keeps
// it from being taken for a new one, and given to another user.
const deletedRetention = time.Hour

// turn is one transaction's worth of managing. It changes only its own copy of the state, since it may be run again.
type turn struct {
	tx       queue.Turn
	before   state
	after    state
	settings *config.Fleet
	group    provisioner.Status
	now      time.Time

	plan      scaler.Plan
	forgotten []string
}

func newTurn(tx queue.Turn, before state, settings *config.Fleet, rules scaler.Rules, group provisioner.Status) *turn {
	after := state{scaler: before.scaler.Clone(), instances: map[string]*jobv1.Instance{}}
	after.scaler.Rules = rules
	return &turn{tx: tx, before: before, after: after, settings: settings, group: group, now: time.Now()}
}

// observe tells the scaler what has happened since the last turn.
func (t *turn) observe() {
	s := t.after.scaler
	writtenOff := 0
	for _, instance := range t.group.Instances {
		id := instance.GetId()
		if isNew(instance, t.before.instances[id]) {
			s.Restore(scaler.Instance{ID: id})
		}
		phase := phaseOf(instance.GetState())
		// An instance that its provider takes too long to delete is replaced, but not without bound.
		if t.isStuckDeleting(instance) && writtenOff < s.Rules.MaxInstances {
			phase = scaler.Gone
			writtenOff++
		}
		s.Observe(id, phase, t.now)
		s.Retire(id, instance.GetEndCause())
	}
	for _, ended := range t.tx.TakeEnded() {
		s.Release(ended.Key, t.now)
		if ended.Lost {
			s.Retire(ended.Instance, jobv1.ScalingCause_SCALING_CAUSE_JOB_LOST)
		}
	}
	for _, id := range t.tx.TakeRetirements() {
		s.Retire(id, jobv1.ScalingCause_SCALING_CAUSE_RETIRED)
	}
}

func (t *turn) isStuckDeleting(instance *jobv1.Instance) bool {
	isDeleting := instance.GetState() == jobv1.Instance_STATE_DELETING && t.group.Dying[instance.GetId()]
	return isDeleting && t.now.Sub(instance.GetDeletingAt().AsTime()) > time.Duration(t.settings.DeleteTimeout)
}

// decide claims a job for each free slot, and plans for the jobs that are left.
func (t *turn) decide() {
	s := t.after.scaler
	waiting := t.tx.Claim(func(key, owner string) (string, bool) { return s.Acquire(key, owner, t.now) })
	t.plan = s.Plan(t.now, demandOf(waiting), t.group.Pending)
	if !t.group.CanGrow {
		t.plan.Short += t.plan.Grow
		t.plan.Grow = 0
	}
}

// demandOf counts the waiting jobs of each owner, in the order of their first.
func demandOf(owners []string) []scaler.Demand {
	var demand []scaler.Demand
	place := map[string]int{}
	for _, owner := range owners {
		if _, seen := place[owner]; !seen {
			place[owner] = len(demand)
			demand = append(demand, scaler.Demand{User: owner})
		}
		demand[place[owner]].Slots++
	}
	return demand
}

// save stores the records and the status that have changed.
func (t *turn) save() {
	for _, tracked := range t.group.Instances {
		id := tracked.GetId()
		view, _ := t.after.scaler.Instance(id)
		longGone := tracked.GetState() == jobv1.Instance_STATE_DELETED && t.now.Sub(tracked.GetDeletedAt().AsTime()) > deletedRetention
		if longGone && view.Busy == 0 {
			t.forgotten = append(t.forgotten, id)
			t.tx.ForgetInstance(id)
			continue
		}
		record := recordOf(tracked, view)
		t.after.instances[id] = record
		if !proto.Equal(record, t.before.instances[id]) {
			t.tx.SaveInstance(record)
		}
	}
	t.after.scaler.Forget(t.forgotten...)
	t.after.status = t.describe()
	if !proto.Equal(t.after.status, t.before.status) {
		t.tx.SaveStatus(t.after.status)
	}
}
