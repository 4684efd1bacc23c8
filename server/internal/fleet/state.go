package fleet

import (
	"cmp"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/fleet/scaler"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/queue"
)

// state is what a manager knows of its fleet. Between turns it is as the store has it.
type state struct {
	scaler    *scaler.Scaler
	status    *jobv1.Fleet // without its instances
	instances map[string]*jobv1.Instance
}

// restoreState returns the state that the last manager has stored.
func restoreState(stored *jobv1.Fleet, assignments []queue.Assignment) state {
	s := state{scaler: &scaler.Scaler{}, status: stored, instances: map[string]*jobv1.Instance{}}
	for _, instance := range stored.GetInstances() {
		s.instances[instance.GetId()] = instance
		s.scaler.Restore(scalerView(instance))
	}
	for _, a := range assignments {
		s.scaler.Hold(a.Key, a.Instance)
	}
	return s
}

func phaseOf(state jobv1.Instance_State) scaler.Phase {
	switch state {
	case jobv1.Instance_STATE_READY:
		return scaler.Ready
	case jobv1.Instance_STATE_DELETING:
		return scaler.Leaving
	case jobv1.Instance_STATE_DELETED:
		return scaler.Gone
	}
	return scaler.Coming
}

// scalerView returns the part of an instance's record that the scaler keeps.
func scalerView(instance *jobv1.Instance) scaler.Instance {
	view := scaler.Instance{
		ID:      instance.GetId(),
		Phase:   phaseOf(instance.GetState()),
		Retired: instance.GetEndCause(),
		User:    instance.GetUser(),
		Shared:  instance.GetShared(),
		Uses:    int(instance.GetUses()),
	}
	if instance.GetIdleSince() != nil {
		view.IdleSince = instance.GetIdleSince().AsTime()
	}
	return view
}

// recordOf joins what the provisioner and the scaler know of an instance.
func recordOf(tracked *jobv1.Instance, view scaler.Instance) *jobv1.Instance {
	record := proto.CloneOf(tracked)
	record.User = view.User
	record.Shared = view.Shared
	record.Uses = int32(view.Uses)
	record.Running = int32(view.Busy)
	record.EndCause = cmp.Or(view.Retired, record.GetEndCause())
	record.IdleSince = nil
	if view.Busy == 0 {
		record.IdleSince = job.Timestamp(view.IdleSince)
	}
	switch {
	case view.Phase == scaler.Leaving && record.GetState() < jobv1.Instance_STATE_DELETING:
		record.State = jobv1.Instance_STATE_DELETING
		record.DeletingAt = timestamppb.Now()
	case view.Retired != 0:
		record.State = max(record.GetState(), jobv1.Instance_STATE_RETIRED)
	}
	return record
}

// isNew reports whether an instance is not the one that had its id before, since some providers reuse ids.
func isNew(instance, before *jobv1.Instance) bool {
	return before == nil || !proto.Equal(before.GetCreatedAt(), instance.GetCreatedAt())
}
