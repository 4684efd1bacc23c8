package fleet

import (
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/fleet/scaler"
)

// keptScalings is how many of the latest changes of size a status shows.
const keptScalings = 20

// newStatus returns a status that has the settings, and the history of an earlier status.
func newStatus(settings *config.Fleet, earlier *jobv1.Fleet) *jobv1.Fleet {
	return &jobv1.Fleet{
		Plugin:              settings.Plugin,
		MaxInstances:        int32(*settings.MaxInstances),
		CapacityPerInstance: int32(*settings.Capacity),
		Scalings:            slices.Clone(earlier.GetScalings()),
		Totals:              slices.Clone(earlier.GetTotals()),
	}
}

// describe returns the fleet's status after a turn.
func (t *turn) describe() *jobv1.Fleet {
	rules := t.after.scaler.Rules
	status := newStatus(t.settings, t.before.status)
	status.MaxInstances = int32(rules.MaxInstances)
	status.Pending = int32(t.group.Pending)
	status.Problem = t.group.Problem
	status.Demand = int32(t.plan.Demand)
	status.BusySlots = int32(t.plan.Busy)
	status.IdleSlots = int32(t.plan.Idle)
	status.IdleTarget = int32(t.plan.IdleTarget)
	status.Schedule = t.plan.Schedule
	status.Reason = describePlan(t.plan, rules)

	changes := t.sizeChanges()
	for _, cause := range slices.Sorted(maps.Keys(changes)) {
		addScaling(status, &jobv1.Scaling{Time: timestamppb.New(t.now), Cause: cause, Change: changes[cause]})
	}
	return status
}

// sizeChanges counts the instances that have come, and negatively those that have begun to go, by cause.
func (t *turn) sizeChanges() map[jobv1.ScalingCause]int64 {
	changes := map[jobv1.ScalingCause]int64{}
	for id, instance := range t.after.instances {
		before := t.before.instances[id]
		if isNew(instance, before) {
			changes[instance.GetCause()]++
			before = nil
		}
		if instance.GetState() >= jobv1.Instance_STATE_DELETING && before.GetState() < jobv1.Instance_STATE_DELETING {
			changes[instance.GetEndCause()]--
		}
	}
	return changes
}

// addScaling adds a change to a status's totals and history. In the history, a run of changes with one cause is one entry.
func addScaling(status *jobv1.Fleet, next *jobv1.Scaling) {
	sameCause := func(s *jobv1.Scaling) bool { return s.GetCause() == next.GetCause() }
	sum := func(s *jobv1.Scaling) *jobv1.Scaling {
		return &jobv1.Scaling{Time: next.GetTime(), Cause: next.GetCause(), Change: s.GetChange() + next.GetChange()}
	}
	i := slices.IndexFunc(status.GetTotals(), sameCause)
	if i >= 0 {
		status.Totals[i] = sum(status.GetTotals()[i])
	} else {
		status.Totals = append(status.Totals, next)
	}

	history := status.GetScalings()
	last := len(history) - 1
	if last >= 0 && sameCause(history[last]) {
		history[last] = sum(history[last])
	} else {
		history = append(history, next)
	}
	status.Scalings = history[max(0, len(history)-keptScalings):]
}

// describePlan says in a few words what a fleet is doing, and why.
func describePlan(plan scaler.Plan, rules scaler.Rules) string {
	coming := plan.Coming + plan.Grow
	switch {
	case plan.Short > 0 && plan.Total+plan.Grow >= rules.MaxInstances && coming == 0:
		return atMaxInstances(rules.MaxInstances)
	case plan.Short > 0 && coming >= rules.MaxGrowth:
		return instancesAre(coming) + " being created, which is its max_growth"
	case coming > 0:
		return instancesAre(coming) + " being created"
	case plan.Short > 0:
		return "it is waiting for its provider"
	case plan.Idle > plan.IdleTarget:
		return "it has idle slots to spare, whose instances go after the idle time"
	}
	return "it has what it needs"
}

func instancesAre(count int) string {
	if count == 1 {
		return "1 instance is"
	}
	return fmt.Sprint(count, " instances are")
}

func atMaxInstances(count int) string { return fmt.Sprintf("it is at its max_instances of %d", count) }
