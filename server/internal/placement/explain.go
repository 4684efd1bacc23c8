package placement

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/jobd/jobd/server/internal/job"
)

// Explain says why a ready job has not started. The snapshot must have all the hosts, and the owner's limits.
func Explain(s *Snapshot, lane LaneKey, size job.Size) string {
	p := s.Pools[lane.Pool]
	owner := s.Owners[lane.Owner]
	if reason := slotFor(p, owner); reason != Starts {
		return explainSlot(reason, lane.Pool, p, owner)
	}
	switch {
	case p.Kind.HasFleet():
		status := cmp.Or(p.Fleet.Status, "no node manages it")
		return fmt.Sprintf("the fleet of the pool %s has no slot for it yet; %s", lane.Pool, status)
	case p.Kind.HasConsumers():
		return fmt.Sprintf("no outside consumer of the pool %s has taken it", lane.Pool)
	case s.isStandalone() && !s.Hosts[0].Open:
		return "the server is shutting down"
	case s.DiskFull:
		return "the server's disk is full"
	}
	return explainRoom(s, lane, size)
}

func (s *Snapshot) isStandalone() bool { return len(s.Hosts) == 1 && s.Hosts[0].Standalone }

// explainSlot says why a job has no slot in its pool, or under its owner's limit.
func explainSlot(reason Reason, name string, p Pool, owner Scope) string {
	switch {
	case reason == PoolRemoved:
		return fmt.Sprintf("the pool %s is no longer in the server's config", name)
	case reason == PoolPaused && p.Restored:
		return fmt.Sprintf("the pool %s is paused, since the server was restored from a backup; "+
			"an admin resumes it with jobc pool resume", name)
	case reason == PoolPaused:
		return fmt.Sprintf("the pool %s is paused", name)
	case reason == PoolFull && p.AtMaxInstances():
		return fmt.Sprintf("the pool %s has no free slot, of %d; its fleet is at its max_instances of %d",
			name, p.Slots, p.Fleet.MaxInstances)
	case reason == PoolFull:
		return fmt.Sprintf("the pool %s has no free slot, of %d", name, p.Slots)
	}
	return fmt.Sprintf("its owner may have no more jobs running than %d", owner.Slots)
}

// explainRoom says what a job that has a slot lacks, on the host that it would go to.
func explainRoom(s *Snapshot, lane LaneKey, size job.Size) string {
	open := openHosts(copyHosts(s), lane)
	h := chooseHost(open, s.Node, Job{Size: size})
	switch {
	case h == nil && s.isStandalone() && len(open) > 0:
		return fmt.Sprintf("it needs %s, and the host now has %d", job.DescribeGPUs(size.GPUs), open[0].GPUs)
	case h == nil:
		return cmp.Or(misfit(s, lane, size), "the nodes that could run it are drained or out of reach")
	case size.GPUs > len(h.FreeGPUs):
		return fmt.Sprintf("it needs %s, and running jobs have %d of %s's %d",
			job.DescribeGPUs(size.GPUs), h.GPUs-len(h.FreeGPUs), h.title(), h.GPUs)
	}

	scopes := []struct {
		title string
		Scope
	}{
		{"its owner's total", s.Owners[lane.Owner]},
		{"the pool " + lane.Pool, s.Pools[lane.Pool].Scope},
		{h.title(), h.Scope},
	}
	for _, scope := range scopes {
		if !scope.hasRoomFor(size.Resources) {
			return fmt.Sprintf("it needs %v, and running jobs have reserved %v; %s has %v",
				size.Resources, scope.Reserved, scope.title, scope.Capacity)
		}
	}

	switch {
	case lane.Class == ReservesNothing && !h.Standalone:
		return "a node is about to take it, or a job ahead of it"
	case s.WantsGPUs():
		return "a job ahead of it is waiting for GPUs, CPUs or memory"
	}
	return "a job ahead of it is waiting for CPUs or memory"
}

// WantsGPUs reports whether any queued job reserves a GPU.
func (s *Snapshot) WantsGPUs() bool {
	return slices.ContainsFunc(s.Lanes, func(lane Lane) bool { return lane.Key.Class == ReservesGPUs })
}
