package placement

import (
	"math"
	"slices"

	"github.com/jobd/jobd/server/internal/job"
)

// Host is a node that runs jobs.
type Host struct {
	Scope
	Name string
	// Open is whether it takes jobs now.
	Open     bool
	Pools    []string
	Features map[job.Feature]bool
	// GPUs is how many it has. FreeGPUs names those that no job has, and may be left out if no lane reserves any.
	GPUs     int
	FreeGPUs []string
	// Standalone marks the one host of a server that is in no cluster. No other host could take a job from it, so it
	// serves every pool, runs an oversized job alone, and leaves it to the launch to check all needs but labels.
	Standalone bool
}

var unlimited = job.Size{
	Resources: job.Resources{MilliCPUs: math.MaxInt64, Memory: math.MaxInt64},
	GPUs:      math.MaxInt,
}

func (h *Host) title() string {
	if h.Standalone {
		return "the host"
	}
	return "the node " + h.Name
}

func (h *Host) serves(pool string) bool { return h.Standalone || slices.Contains(h.Pools, pool) }

func (h *Host) has(feature job.Feature) bool {
	return h.Features[feature] || (h.Standalone && !feature.IsLabel())
}

// largest returns the size of the largest job that the host could ever run.
func (h *Host) largest() job.Size {
	if h.Standalone {
		return job.Size{Resources: unlimited.Resources, GPUs: h.GPUs}
	}
	return job.Size{Resources: h.Capacity, GPUs: h.GPUs}
}

// couldRun reports whether the host, when idle, could run a job of a size.
func (h *Host) couldRun(size job.Size) bool { return isWithin(size, h.largest()) }

func isWithin(size, largest job.Size) bool {
	return size.GPUs <= largest.GPUs && largest.Resources.Holds(size.Resources)
}

// jobsPerCPU is rounded down, so that a host takes one job for each of its CPUs before another host is woken.
func (h *Host) jobsPerCPU() int64 { return int64(h.Running) * 1000 / max(1000, h.Capacity.MilliCPUs) }

// host is a copy of a [Host] that one pass of placement changes.
type host struct {
	Host
	draining bool // see [scope]
	// spareGPUs counts the free GPUs that no job has set aside. It is negative once a job is waiting for more.
	spareGPUs int
}

func copyHosts(s *Snapshot) []*host {
	hosts := make([]*host, len(s.Hosts))
	for i, h := range s.Hosts {
		hosts[i] = &host{Host: h, spareGPUs: len(h.FreeGPUs)}
	}
	return hosts
}

// strain returns how many times over the host would be full with one more job.
func (h *host) strain(size job.Size) float64 {
	share := func(used, capacity int64) float64 { return float64(used) / float64(max(1, capacity)) }
	used := h.Reserved.Plus(size.Resources)
	strain := max(share(used.MilliCPUs, h.Capacity.MilliCPUs), share(used.Memory, h.Capacity.Memory))
	if size.GPUs == 0 {
		return strain
	}
	usedGPUs := h.GPUs - h.spareGPUs + size.GPUs
	return max(strain, share(int64(usedGPUs), int64(h.GPUs)))
}

// openHosts returns the hosts that may take a lane's jobs now. Where a requirement has several choices, such as a
// runtime and its fallback, only the best that any open host has counts.
func openHosts(all []*host, lane LaneKey) []*host {
	hosts := filter(all, func(h *host) bool { return h.Open && h.serves(lane.Pool) })
	for _, choices := range lane.Needs.Requirements() {
		var having []*host
		for _, feature := range choices {
			having = filter(hosts, func(h *host) bool { return h.has(feature) })
			if len(having) > 0 {
				break
			}
		}
		hosts = having
	}
	return hosts
}

// capableHosts returns the hosts, open or not, that serve a pool and meet some needs by any of their choices.
func capableHosts(all []*host, pool string, needs job.Needs) []*host {
	hosts := filter(all, func(h *host) bool { return h.serves(pool) })
	for _, choices := range needs.Requirements() {
		hosts = filter(hosts, func(h *host) bool { return slices.ContainsFunc(choices, h.has) })
	}
	return hosts
}

func filter(hosts []*host, keep func(*host) bool) []*host {
	return slices.DeleteFunc(slices.Clone(hosts), func(h *host) bool { return !keep(h) })
}

// rank orders the hosts for one job. The lowest is best.
type rank struct {
	lacksRoom bool
	load      float64
}

func (r rank) beats(other rank) bool {
	if r.lacksRoom != other.lacksRoom {
		return other.lacksRoom
	}
	return r.load < other.load
}

// chooseHost returns the host with room for a job that has the fewest jobs for each CPU. If none has room, it returns
// the one that is nearest to having it. It returns nil if all are too small, or are kept for earlier jobs.
func chooseHost(hosts []*host, self string, j Job) *host {
	var best *host
	var bestRank rank
	for i, h := range hosts {
		if !h.couldRun(j.Size) || h.isKeptFrom(j.Size) {
			continue
		}
		r := rank{lacksRoom: !h.hasRoomFor(j.Size.Resources) || j.Size.GPUs > max(0, h.spareGPUs)}
		switch {
		case r.lacksRoom:
			r.load = h.strain(j.Size)
		case h.Name == self:
			r.load = float64(h.jobsPerCPU())
		default:
			r.load = float64(h.jobsPerCPU()) + tieBreak(i, len(hosts), j)
		}
		if best == nil || r.beats(bestRank) {
			best = h
			bestRank = r
		}
	}
	return best
}

// isKeptFrom reports whether an earlier job is waiting on this host for what a job of this size would take.
func (h *host) isKeptFrom(size job.Size) bool {
	return (h.draining && ClassOf(size) != ReservesNothing) || (h.spareGPUs < 0 && size.GPUs > 0)
}

// tieBreak returns a fraction between 0 and 1 for the ith of some hosts. The order rotates with the job's time of
// submission, about every four seconds, so jobs that come together wake the same host.
func tieBreak(i, count int, j Job) float64 {
	place := (int64(i) + j.Seq>>32) % int64(count)
	return float64(1+place) / float64(count+1)
}

// isObviousChoice reports whether [chooseHost] would pick the deciding host h, whatever the other hosts have.
func (h *host) isObviousChoice(lane LaneKey, j Job) bool {
	for _, choices := range lane.Needs.Requirements() {
		if !h.has(choices[0]) {
			return false
		}
	}
	hasIdleCPU := h.Open && h.jobsPerCPU() == 0
	fits := j.Size.GPUs == 0 && h.couldRun(j.Size) && h.hasRoomFor(j.Size.Resources)
	return hasIdleCPU && fits && h.serves(lane.Pool)
}
