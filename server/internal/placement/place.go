package placement

import (
	"slices"

	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/pool"
)

// maxForOthers bounds the jobs that one pass places on other hosts. Each of those hosts then decides for itself,
// and wakes further hosts in turn.
const maxForOthers = 32

// Reason says why a job starts or waits.
type Reason int

// The reasons.
const (
	// Starts is for a job that has a slot and room.
	Starts Reason = iota
	// PoolRemoved is for a job whose pool has left the config.
	PoolRemoved
	PoolPaused
	PoolFull
	OwnerFull
	// NoHost is for a job whose hosts are all too small, or are kept for earlier jobs.
	NoHost
	// LacksGPUs and LacksRoom are for a job that is next, and for which what comes free is kept.
	LacksGPUs
	LacksRoom
	// Behind is for a job that would take what is kept for an earlier one.
	Behind
)

// Decision is what [Place] has made of one job.
type Decision struct {
	Job    Job
	Lane   LaneKey
	Reason Reason
	// Host is where the job starts, or waits for room.
	Host string
	// GPUs names those that a job which starts is given.
	GPUs []string
}

// Place goes through the ready jobs by priority and then age, and starts each that fits.
// The first job of a lane that has to wait is that lane's last decision.
func Place(s *Snapshot) ([]Decision, *Missing) {
	if s.DiskFull {
		return nil, nil
	}
	p := newPass(s)
	for p.forOthers < maxForOthers {
		lane, missing := nextLane(p.lanes)
		if missing != nil {
			return nil, missing
		}
		if lane == nil {
			break
		}
		h, known := p.hostFor(lane)
		if !known {
			return nil, &Missing{Hosts: true}
		}
		p.decide(lane, h)
	}
	return p.decisions, nil
}

// pass is one run of [Place].
type pass struct {
	snapshot  *Snapshot
	hosts     []*host
	lanes     []*cursor // those that may still start a job
	decisions []Decision
	forOthers int
}

func newPass(s *Snapshot) *pass {
	p := &pass{snapshot: s, hosts: copyHosts(s)}
	p.lanes = openLanes(s, func(_ string, candidate Pool) bool { return candidate.Kind.Dispatcher == pool.ByNodes })
	if !s.AllHosts {
		return p
	}
	for _, lane := range p.lanes {
		lane.hosts = openHosts(p.hosts, lane.key)
		lane.largest = largestOf(lane.hosts)
	}
	p.lanes = slices.DeleteFunc(p.lanes, func(lane *cursor) bool { return len(lane.hosts) == 0 })
	return p
}

// largestOf returns the most that any of some hosts has of each resource.
func largestOf(hosts []*host) job.Size {
	var largest job.Size
	for _, h := range hosts {
		size := h.largest()
		largest.Resources.MilliCPUs = max(largest.Resources.MilliCPUs, size.Resources.MilliCPUs)
		largest.Resources.Memory = max(largest.Resources.Memory, size.Resources.Memory)
		largest.GPUs = max(largest.GPUs, size.GPUs)
	}
	return largest
}

// hostFor returns the host for a lane's first job, or nil if there is none.
// It reports false if that depends on hosts that have not been read.
func (p *pass) hostFor(lane *cursor) (_ *host, known bool) {
	first := lane.jobs[0]
	switch {
	case p.snapshot.AllHosts:
		return chooseHost(lane.hosts, p.snapshot.Node, first), true
	case len(p.hosts) == 1 && p.hosts[0].isObviousChoice(lane.key, first):
		return p.hosts[0], true
	}
	return nil, false
}

// decide starts a lane's first job on a host, or else closes the lane.
func (p *pass) decide(lane *cursor, h *host) {
	decision := Decision{Job: lane.jobs[0], Lane: lane.key, Reason: NoHost}
	if h != nil {
		decision.Host = h.Name
		decision.Reason = reserve(lane, h, decision.Job.Size)
	}
	if decision.Reason == Starts {
		count := decision.Job.Size.GPUs
		decision.GPUs = slices.Clone(h.FreeGPUs[:count])
		h.FreeGPUs = h.FreeGPUs[count:]
		lane.jobs = lane.jobs[1:]
		if h.Name != p.snapshot.Node {
			p.forOthers++
		}
	}
	p.decisions = append(p.decisions, decision)
	if decision.Reason != Starts || lane.pool.Full() {
		p.lanes = slices.DeleteFunc(p.lanes, func(other *cursor) bool { return other == lane })
	}
}

// reserve counts a job of a size against its owner, its pool and a host, and says whether it starts.
//
// A job that lacks only room is never starved. It takes its slot all the same, and the scope that it does not fit
// drains: later jobs get none of the room there, nor in the narrower scopes. Jobs that reserve nothing go past it.
func reserve(lane *cursor, h *host, size job.Size) Reason {
	if reason := blocked(lane, h); reason != Starts {
		return reason
	}
	fitsOwner := lane.owner.hasRoomFor(size.Resources)
	fitsPool := lane.pool.hasRoomFor(size.Resources)
	fitsHost := h.hasRoomFor(size.Resources)
	lane.owner.Running++
	lane.pool.Running++
	h.Running++

	if !fitsOwner || !fitsPool {
		// It sets no GPUs aside yet, since its owner's or its pool's own limit would keep them idle.
		lane.owner.draining = true
		lane.pool.draining = lane.pool.draining || !fitsPool || !fitsHost
		h.draining = h.draining || !fitsHost
		return LacksRoom
	}
	h.spareGPUs -= size.GPUs
	switch {
	case size.GPUs > 0 && h.spareGPUs < 0:
		// Until its GPUs are free, it holds up only the jobs that want GPUs too.
		lane.reserve(size.Resources)
		return LacksGPUs
	case !fitsHost && h.Standalone:
		lane.owner.draining = true
		lane.pool.draining = true
		h.draining = true
		return LacksRoom
	case !fitsHost:
		// What it leaves of its owner's and its pool's room can be used on other hosts.
		lane.reserve(size.Resources)
		h.draining = true
		return LacksRoom
	}
	lane.reserve(size.Resources)
	h.Reserved = h.Reserved.Plus(size.Resources)
	return Starts
}

// blocked says what the earlier decisions of this pass have left in the way of a lane's first job.
func blocked(lane *cursor, h *host) Reason {
	anyDraining := lane.owner.draining || lane.pool.draining || h.draining
	switch {
	case lane.pool.Full():
		return PoolFull
	case lane.owner.Full():
		return OwnerFull
	case anyDraining && lane.key.Class != ReservesNothing:
		return Behind
	}
	return Starts
}

// reserve takes some of the room of a lane's owner and pool.
func (c *cursor) reserve(amount job.Resources) {
	c.owner.Reserved = c.owner.Reserved.Plus(amount)
	c.pool.Reserved = c.pool.Reserved.Plus(amount)
}
