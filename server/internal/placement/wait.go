package placement

import (
	"slices"
	"time"
)

// wait keeps room for a job that cannot start, so that no later job can starve it. It returns the job's decision.
//
// Room is kept in the first scope that is too full and in the narrower ones: the owner's, the pool's, a host's.
// So a job that waits for its owner's own total holds up nobody else.
func (p *pass) wait(c *candidate) Decision {
	d := Decision{Job: c.Job, Lane: c.lane.key, Reason: LacksRoom}
	w := &waiter{owner: c.lane.key.Owner, decision: len(p.decisions), reserves: c.lane.key.Class != ReservesNothing}
	owner := c.lane.owner
	pool := c.lane.pool
	need := amountOf(c.Size)
	now := p.snapshot.Now

	switch {
	case c.judgeOwner() == kept:
		d.Reason = Behind
	case c.judgeOwner() == tooFull:
		w.roomAt = owner.freeAt(need, now)
		p.keep(w, owner, need)
	case c.judgePool() == kept:
		d.Reason = Behind
		p.promise(c, pool, need)
	case c.judgePool() == tooFull:
		w.roomAt = pool.freeAt(need, now)
		p.keep(w, owner, need)
		p.keep(w, pool, withoutSlot(need)) // the job that frees its room frees a slot too
	default:
		d.Reason, d.Host = p.waitForHost(c, w)
	}
	d.RoomAt = w.roomAt
	return d
}

func withoutSlot(a amount) amount {
	a[slots] = 0
	return a
}

// waitForHost is the part of [pass.wait] for a job that its owner and its pool have room for.
func (p *pass) waitForHost(c *candidate, w *waiter) (_ Reason, hostName string) {
	for _, h := range c.lane.hosts {
		if h.couldRun(c.Size) && c.judgeHost(h) == kept {
			p.promise(c, h.room, h.needOf(c.Job))
		}
	}
	h, roomAt := c.hostToWaitOn()
	if h == nil {
		return c.whyNoHost(), ""
	}
	w.roomAt = roomAt

	need := h.needOf(c.Job)
	lacks := func(d dimension) bool { return h.room.lacks(d, need, h.room.used) }
	reason := LacksRoom
	switch {
	case lacks(gpus):
		// GPUs may be taken for days. Until they are free, the job holds up only the jobs that want GPUs too.
		reason = LacksGPUs
		need = amount{gpus: need[gpus]}
	case lacks(milliCPUs) || lacks(reservedMemory):
		// Until the reservations in its way have ended, the job holds up no job that reserves nothing.
		need[expectedMemory] = 0
	default:
		reason = LacksMemory
	}
	p.keep(w, h.room, need)
	if w.reserves {
		p.keep(w, c.lane.owner, amountOf(c.Size))
		p.keep(w, c.lane.pool, p.keptInPool(c))
	}
	return reason, h.Name
}

// keptInPool returns what the pool keeps for a job that waits for a host. That includes a slot only if the job's room
// may come from another pool's job, whose end would free no slot here.
func (p *pass) keptInPool(c *candidate) amount {
	for name, other := range p.snapshot.Pools {
		if name != c.lane.key.Pool && other.Reserving > 0 {
			return amountOf(c.Size)
		}
	}
	return withoutSlot(amountOf(c.Size))
}

// whyNoHost returns the reason for a job that has no host to wait on.
func (c *candidate) whyNoHost() Reason {
	reason := NoHost
	for _, h := range c.lane.hosts {
		switch {
		case !h.couldRun(c.Size):
		case c.judgeHost(h) == fits: // so it is the owner's total that is in the way
			return LacksMemory
		default:
			reason = Behind
		}
	}
	return reason
}

// keep sets some of a scope's room aside for a waiter.
func (p *pass) keep(w *waiter, s *scope, need amount) {
	s.waiters = append(s.waiters, keptRoom{waiter: w, amount: need})
	if !s.hasFree(need) && s.hasIdleRoom(need) && w.roomAt.After(p.backfillUntil) {
		p.backfillUntil = w.roomAt
	}
}

// promise marks the other users' waiters in a scope, if only they keep a job from starting there.
func (p *pass) promise(c *candidate, s *scope, need amount) {
	if !s.hasFree(need) {
		return
	}
	for _, k := range s.waiters {
		d := &p.decisions[k.decision]
		if k.owner != c.lane.key.Owner && !d.Job.Promised {
			d.Promise = true
		}
	}
}

// addReleases tells the scopes of some lanes, and the hosts', what the running jobs with a timeout will free.
func (p *pass) addReleases(lanes []*cursor) {
	if len(p.snapshot.Timed) == 0 {
		return
	}
	owners := map[string]*scope{}
	pools := map[string]*scope{}
	hosts := map[string]*scope{}
	for _, lane := range lanes {
		owners[lane.key.Owner] = lane.owner
		pools[lane.key.Pool] = lane.pool
	}
	for _, h := range p.hosts {
		hosts[h.Name] = h.room
	}
	for _, running := range p.snapshot.Timed {
		r := release{at: running.Deadline, amount: takenBy(Job{Size: running.Size})}
		for _, s := range []*scope{owners[running.Owner], pools[running.Pool], hosts[running.Host]} {
			if s != nil && s.capacity != (amount{}) {
				s.releases = append(s.releases, r)
			}
		}
	}
}

// backfillDepth is how many of a lane's jobs backfill looks at.
const backfillDepth = 64

// backfill starts the jobs behind a lane's first that can use room while it is idle, and be gone before it is needed.
// A lane's first job has had that chance in its turn.
func (p *pass) backfill() *Missing {
	if p.backfillUntil.IsZero() {
		return nil
	}
	var unread []MoreJobs
	for _, lane := range p.stalled {
		if !lane.complete && len(lane.jobs) < backfillDepth {
			unread = append(unread, lane.more())
		}
	}
	if len(unread) > 0 {
		return &Missing{Lanes: unread}
	}

	window := p.backfillUntil.Sub(p.snapshot.Now)
	for _, lane := range p.stalled {
		lane.jobs = within(window, lane.jobs[1:min(len(lane.jobs), backfillDepth)])
		lane.complete = true
		p.line.add(lane)
	}
	return p.run(func(c *candidate) *Missing {
		if h := c.hostToStartOn(); h != nil {
			p.start(c, h)
		} else {
			p.line.skip(c.lane)
		}
		return nil
	})
}

// within returns the jobs whose timeout is no longer than a window.
func within(window time.Duration, jobs []Job) []Job {
	return slices.DeleteFunc(slices.Clone(jobs), func(j Job) bool { return j.Timeout == 0 || j.Timeout > window })
}
