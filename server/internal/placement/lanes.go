package placement

import (
	"slices"

	"github.com/jobd/jobd/server/internal/job"
)

// scope is a copy of a [Scope] that one pass of placement changes.
type scope struct {
	Scope
	// draining keeps the room that comes free for a job that is waiting for it.
	draining bool
}

// cursor is one pass's place in a lane.
type cursor struct {
	index int // of the lane in the snapshot
	key   LaneKey
	owner *scope
	pool  *scope
	// jobs has those that have been read and not yet decided on.
	jobs     []Job
	complete bool
	// hosts and largest are what could run the lane's jobs. They are known once all the hosts have been read.
	hosts   []*host
	largest job.Size
}

// openLanes returns cursors for the lanes of some pools whose pool and owner both have a free slot.
func openLanes(s *Snapshot, wanted func(name string, p Pool) bool) []*cursor {
	pools := map[string]*scope{}
	owners := map[string]*scope{}
	var cursors []*cursor
	for i, lane := range s.Lanes {
		p := s.Pools[lane.Key.Pool]
		owner := s.Owners[lane.Key.Owner]
		if !wanted(lane.Key.Pool, p) || slotFor(p, owner) != Starts {
			continue
		}
		cursors = append(cursors, &cursor{
			index:    i,
			key:      lane.Key,
			owner:    sharedScope(owners, lane.Key.Owner, owner),
			pool:     sharedScope(pools, lane.Key.Pool, p.Scope),
			jobs:     lane.Jobs,
			complete: lane.Complete,
			largest:  unlimited,
		})
	}
	return cursors
}

// sharedScope returns the one copy of a scope that all its lanes use.
func sharedScope(copies map[string]*scope, name string, original Scope) *scope {
	if copies[name] == nil {
		copies[name] = &scope{Scope: original}
	}
	return copies[name]
}

// slotFor says whether an owner's job can have a slot in a pool, and otherwise why not.
func slotFor(p Pool, owner Scope) Reason {
	switch {
	case !p.Configured:
		return PoolRemoved
	case p.Paused:
		return PoolPaused
	case p.Full():
		return PoolFull
	case owner.Full():
		return OwnerFull
	}
	return Starts
}

// skipOversized passes over the jobs that no host could run, since they would hold up the lane for good.
func (c *cursor) skipOversized() {
	for len(c.jobs) > 0 && !isWithin(c.jobs[0].Size, c.largest) {
		c.jobs = c.jobs[1:]
	}
}

// nextLane returns the lane whose first job goes next, or nil if all are empty. That is not known while a lane has
// unread jobs and no read one.
func nextLane(cursors []*cursor) (*cursor, *Missing) {
	var next *cursor
	var unread []MoreJobs
	for _, c := range cursors {
		c.skipOversized()
		switch {
		case len(c.jobs) == 0 && !c.complete:
			unread = append(unread, MoreJobs{Lane: c.index, Largest: c.largest})
		case len(c.jobs) == 0:
		case next == nil || compareJobs(c.jobs[0], next.jobs[0]) < 0:
			next = c
		}
	}
	if len(unread) > 0 {
		return nil, &Missing{Lanes: unread}
	}
	return next, nil
}

// Turn is a job that has a slot in a pool that nodes do not dispatch.
type Turn struct {
	Seq   int64
	Owner string
}

// Turns returns at most limit of a pool's jobs, in the order in which they get its free slots.
// It is for a fleet's manager and for consumers, who need no host.
func Turns(s *Snapshot, pool string, limit int) ([]Turn, *Missing) {
	cursors := openLanes(s, func(name string, _ Pool) bool { return name == pool })
	var turns []Turn
	for len(turns) < limit {
		c, missing := nextLane(cursors)
		if missing != nil {
			return nil, missing
		}
		if c == nil {
			break
		}
		turns = append(turns, Turn{Seq: c.jobs[0].Seq, Owner: c.key.Owner})
		c.jobs = c.jobs[1:]
		c.owner.Running++
		c.pool.Running++
		cursors = slices.DeleteFunc(cursors, func(c *cursor) bool { return c.pool.Full() || c.owner.Full() })
	}
	return turns, nil
}
