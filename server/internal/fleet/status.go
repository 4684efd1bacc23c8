package fleet

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/fleet/provisioner"
	"github.com/jobd/jobd/server/internal/queue"
)

const keptScalings = 20

// CauseName returns such as used-up.
func CauseName(cause jobv1.ScalingCause) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimPrefix(cause.String(), "SCALING_CAUSE_")), "_", "-")
}

// begin returns a status with the settings, and the history of an earlier one.
func begin(settings *config.Fleet, earlier *jobv1.Fleet) *jobv1.Fleet {
	return &jobv1.Fleet{
		Plugin: settings.Plugin, MaxInstances: int32(*settings.MaxInstances), CapacityPerInstance: int32(*settings.Capacity),
		Scalings: slices.Clone(earlier.GetScalings()), Totals: slices.Clone(earlier.GetTotals()),
	}
}

// showProblem is the turn of a manager that does not know its instances.
func (m *manager) showProblem(settings *config.Fleet, problem string) error {
	status := begin(settings, m.status)
	status.Reason, status.Problem = "its provider has yet to list its instances", problem
	err := m.config.Queue.Manage(m.pool, func(tx queue.Turn) {
		status.Demand = 0
		if tx.Claim(func(string, string) (string, bool) { return "", false }, func(string) { status.Demand++ }); !proto.Equal(status, m.status) {
			tx.SaveStatus(status)
		}
	})
	m.status = status
	return err
}

func (t *turn) describe() *jobv1.Fleet {
	status, plan := begin(t.settings, t.before.status), t.plan
	status.MaxInstances, status.Pending, status.Problem = int32(t.scaler.Rules.MaxInstances), int32(t.group.Pending), t.group.Problem
	status.Demand, status.BusySlots, status.IdleSlots, status.IdleTarget = int32(plan.Demand), int32(plan.Busy), int32(plan.Idle), int32(plan.IdleTarget)
	status.Schedule, status.Reason = plan.Schedule, t.reason()
	changes := map[jobv1.ScalingCause]int64{}
	for id, i := range t.instances {
		was := t.before.instances[id]
		if was == nil || !proto.Equal(was.GetCreatedAt(), i.GetCreatedAt()) {
			changes[i.GetCause()], was = changes[i.GetCause()]+1, nil
		}
		if i.GetState() >= jobv1.Instance_STATE_DELETING && was.GetState() < jobv1.Instance_STATE_DELETING {
			changes[i.GetEndCause()]--
		}
	}
	for _, cause := range slices.Sorted(maps.Keys(changes)) {
		note(status, &jobv1.Scaling{Time: timestamppb.New(t.now), Cause: cause, Change: changes[cause]})
	}
	return status
}

// note takes a run of changes with one cause as one.
func note(status *jobv1.Fleet, next *jobv1.Scaling) {
	add := func(list []*jobv1.Scaling, at int) []*jobv1.Scaling {
		if at < 0 || list[at].GetCause() != next.GetCause() {
			return append(list, next)
		}
		list[at] = &jobv1.Scaling{Time: next.GetTime(), Cause: next.GetCause(), Change: list[at].GetChange() + next.GetChange()}
		return list
	}
	status.Totals = add(status.GetTotals(), slices.IndexFunc(status.GetTotals(), func(s *jobv1.Scaling) bool { return s.GetCause() == next.GetCause() }))
	all := add(status.GetScalings(), len(status.GetScalings())-1)
	status.Scalings = all[max(0, len(all)-keptScalings):]
}

func (t *turn) reason() string {
	plan, rules := t.plan, t.scaler.Rules
	coming := plan.Coming + plan.Grow
	switch {
	case plan.Short > 0 && plan.Total+plan.Grow >= rules.MaxInstances && coming == 0:
		return atMaxInstances(rules.MaxInstances)
	case plan.Short > 0 && coming >= rules.MaxGrowth:
		return fmt.Sprintf("%s being created, which is its max_growth", instancesAre(coming))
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

// addBacklog makes a status tell of the jobs beyond the pool's slots too, which its manager does not plan for.
func (f *Fleets) addBacklog(status *jobv1.Fleet) error {
	backlog, err := f.config.Queue.Backlog(status.GetPool())
	if backlog.Restored {
		status.Reason = "its pool is paused since the server was restored from a backup, so nothing manages it"
	}
	status.Demand = int32(backlog.Jobs)
	switch {
	case backlog.Jobs == 0 || !backlog.Full:
	case backlog.AtMaxInstances:
		status.Reason = atMaxInstances(int(status.GetMaxInstances()))
	default:
		status.Reason = fmt.Sprintf("its pool has no free slot, of %d", backlog.Slots)
	}
	return err
}

func atMaxInstances(count int) string { return fmt.Sprintf("it is at its max_instances of %d", count) }

// List returns how the fleets stand, with any that has left the config and still has instances.
func (f *Fleets) List() ([]*jobv1.Fleet, error) {
	fleets, err := f.config.Queue.Fleets()
	pools := f.config.Settings().Pools
	for name, pool := range pools {
		if pool.Fleet != nil && !slices.ContainsFunc(fleets, func(stored *jobv1.Fleet) bool { return stored.GetPool() == name }) {
			fleets = append(fleets, begin(pool.Fleet, nil))
			fleets[len(fleets)-1].Pool = name
		}
	}
	for _, fleet := range fleets {
		slices.SortFunc(fleet.GetInstances(), provisioner.OldestFirst)
		if pools[fleet.GetPool()].Fleet == nil {
			fleet.Reason, fleet.Problem = "nothing manages it", "it has left the config, so its instances stay; put it back with max_instances = 0 to delete them"
		} else if fleet.GetNode() == "" && f.config.Queue.Node != "" {
			fleet.Reason = "no node manages it"
		}
		if err == nil && pools[fleet.GetPool()].Fleet != nil {
			err = f.addBacklog(fleet)
		}
	}
	slices.SortFunc(fleets, func(a, b *jobv1.Fleet) int { return strings.Compare(a.GetPool(), b.GetPool()) })
	return slices.DeleteFunc(fleets, func(fleet *jobv1.Fleet) bool {
		return pools[fleet.GetPool()].Fleet == nil && !slices.ContainsFunc(fleet.GetInstances(), func(i *jobv1.Instance) bool { return i.GetState() != jobv1.Instance_STATE_DELETED })
	}), err
}
