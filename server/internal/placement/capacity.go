package placement

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/jobd/jobd/server/internal/job"
)

// Refusal says why a job could never start, or returns "" if it could. A cluster that has no worker yet takes any job
// that is within its pool's and its owner's limits. The snapshot must have all the hosts, and the owner's limits.
func Refusal(s *Snapshot, lane LaneKey, size job.Size) string {
	tooLarge := func(holder string, capacity job.Resources) string {
		if capacity.Holds(size.Resources) {
			return ""
		}
		return fmt.Sprintf("it asks for %v, and %s %v", size.Resources, holder, capacity)
	}
	if s.isStandalone() {
		h := s.Hosts[0]
		if size.GPUs > h.GPUs {
			return fmt.Sprintf("it asks for %s, and the host has %d; the server's --gpus says which devices count",
				job.DescribeGPUs(size.GPUs), h.GPUs)
		}
		if why := tooLarge("the host has", h.Capacity); why != "" {
			return why
		}
	}
	p := s.Pools[lane.Pool]
	why := cmp.Or(
		tooLarge("the pool "+lane.Pool+" has", p.Capacity),
		tooLarge("all your jobs together may have", s.Owners[lane.Owner].Capacity),
	)
	if why != "" || len(s.Hosts) == 0 || p.Kind.HasConsumers() {
		return why
	}
	return misfit(s, lane, size)
}

// misfit says why no host, open or not, could run a job. It returns "" if one could.
func misfit(s *Snapshot, lane LaneKey, size job.Size) string {
	all := copyHosts(s)
	capable := capableHosts(all, lane.Pool, lane.Needs)
	switch {
	case slices.ContainsFunc(capable, func(h *host) bool { return h.couldRun(size) }):
		return ""
	case len(capable) > 0:
		return fmt.Sprintf("it asks for %v, and no node that could run it has as much", size)
	case s.isStandalone():
		return fmt.Sprintf("it needs %v, and the server's --label gives it no such", lane.Needs.Labels())
	case len(capableHosts(all, lane.Pool, "")) == 0:
		return fmt.Sprintf("no node runs the jobs of the pool %s", lane.Pool)
	}
	return fmt.Sprintf("no node of the pool %s has %v", lane.Pool, lane.Needs)
}

// Capacity returns what a pool's jobs with some needs can reserve together: the pool's own limit, or else all that
// their hosts have. The snapshot must have all the hosts.
func Capacity(s *Snapshot, pool string, needs job.Needs) job.Resources {
	var total job.Resources
	for _, h := range capableHosts(copyHosts(s), pool, needs) {
		total = total.Plus(h.Capacity)
	}
	limit := s.Pools[pool].Capacity
	return job.Resources{
		MilliCPUs: cmp.Or(limit.MilliCPUs, total.MilliCPUs),
		Memory:    cmp.Or(limit.Memory, total.Memory),
	}
}

// OpenHosts returns the names of the hosts that take a pool's jobs now. The snapshot must have all the hosts.
func OpenHosts(s *Snapshot, pool string) []string {
	var names []string
	for _, h := range openHosts(copyHosts(s), LaneKey{Pool: pool}) {
		names = append(names, h.Name)
	}
	return names
}
