package queue

import (
	"slices"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// lookAhead bounds the jobs that a node places on others. Those that it wakes wake more.
const lookAhead = 32

// Dispatch claims what the rules now allow.
func (q *Queue) Dispatch() error { return q.write(func(*txn) error { return nil }) }

// dispatch claims this node's share of what can start, and wakes the nodes that the rest is for. A
// job is never handed to another node, which might be dead.
func (t *txn) dispatch() {
	if !t.Roomy {
		return
	}
	b := t.readBoard(&t.Session)
	for name := range t.touched {
		if b.rules.Pools[name].Fleet {
			t.stir(name)
		}
	}
	var own []int64
	own, t.elsewhere = b.plan()
	for _, node := range t.elsewhere {
		t.tell(nominated, node)
	}
	if len(own) == 0 {
		return
	}
	jobs := map[int64]Job{}
	for _, j := range loadAll(&t.Session, whereListed+` {{onPostgres "FOR UPDATE OF j SKIP LOCKED"}}`, t.JSON(own)) {
		jobs[j.seq] = j
	}
	for _, seq := range own {
		if j, ok := jobs[seq]; ok {
			t.claim(j, &jobv1.JobStatus{State: created, Gpus: t.assignGPUs(j, &b.self().gpus)})
		}
	}
}

func (t *txn) claim(j Job, status *jobv1.JobStatus) {
	t.claims.Add(1)
	t.move(&j, status)
	t.After(func() { t.Listener.Claimed(j) })
}

// plan places jobs in order of priority and then age, for as long as any fits. It returns those for
// this node, and the nodes of the others. Each of those then plans for itself.
func (b *board) plan() (own []int64, others map[int64]string) {
	lanes, others := b.open(func(_ string, pool *poolScope) bool { return !pool.external && !pool.fleet }), map[int64]string{}
	for len(lanes) > 0 && len(others) < lookAhead {
		l := slices.MinFunc(lanes, compareLanes)
		job := l.first()
		h := b.obvious(l, job)
		if h == nil && l.hosts == nil {
			lanes = slices.DeleteFunc(lanes, func(l *lane) bool { return !b.match(l) })
			continue
		} else if h == nil {
			h = b.choose(l, job)
		}
		if h != nil && take(l, job, h) {
			if h.name == b.queue.Node {
				own = append(own, job.seq)
			} else {
				others[job.seq] = h.name
			}
			if l.page = l.page[1:]; !l.pool.full() && b.look(l) {
				continue
			}
		}
		lanes = slices.DeleteFunc(lanes, func(other *lane) bool { return other == l })
	}
	return own, others
}

// obvious returns this node if [board.choose] would, whatever the others have. That spares reading them.
func (b *board) obvious(l *lane, job candidate) *host {
	if b.wide || b.alone() || job.gpus > 0 {
		return nil
	} else if b.hosts == nil {
		b.readNodes(`name = $1`)
	}
	if len(b.hosts) == 0 {
		return nil
	}
	h := b.hosts[0]
	if h.open && h.level() == 0 && slices.Contains(h.GetPools(), l.key.pool) && h.hasFirstChoices(l.key.needs) &&
		h.holds(job) && h.room.admits(h.reserved, job.reserve) {
		return h
	}
	return nil
}

// choose returns a host that has room for a job, and the fewest whole jobs for each CPU. Of equals it is
// this one, or else the first from a place that moves every few seconds: so a node takes a job for each of
// its CPUs in one transaction, before another is woken. If none has room, it is the one that is nearest to that.
func (b *board) choose(l *lane, job candidate) (best *host) {
	var bestFits bool
	var bestRank float64
	for i, h := range l.hosts {
		if !h.holds(job) || l.key.kind != wantsNothing && h.saving || job.gpus > 0 && h.gpus.spare < 0 {
			continue
		}
		fits := h.room.admits(h.reserved, job.reserve) && job.gpus <= max(0, h.gpus.spare)
		rank := float64(h.level())
		if count := int64(len(l.hosts)); h.name != b.queue.Node {
			rank += float64(1+(int64(i)+job.seq>>32)%count) / float64(count+1)
		}
		if !fits {
			rank = h.strain(job)
		}
		if best == nil || fits && !bestFits || fits == bestFits && rank < bestRank {
			best, bestFits, bestRank = h, fits, rank
		}
	}
	return best
}

// take reports whether a lane's first job may start on a host, and counts it if so.
//
// A job that lacks only room is never starved. It holds its slot, and later jobs get none of the
// room in the widest scope that it does not fit, nor in the narrower ones. Jobs that reserve nothing
// go past it.
//
// GPUs come after the room of its owner and pool, which it then keeps, and before the host's. It sets aside
// as many as it wants, and until those are free it holds up only the jobs that want GPUs too.
func take(l *lane, job candidate, h *host) bool {
	scopes := [...]*scope{l.user, l.pool, &h.scope}
	const host = len(scopes) - 1
	widest, ownRoom := -1, true
	for i, s := range scopes {
		if s.full() || l.key.kind != wantsNothing && s.saving {
			return false
		} else if !s.room.admits(s.reserved, job.reserve) {
			widest, ownRoom = i, ownRoom && i == host
		}
	}
	fits, lacksGPUs := widest < 0, false
	if ownRoom && job.gpus > 0 {
		if h.gpus.spare -= job.gpus; h.gpus.spare < 0 {
			fits, lacksGPUs, widest = false, true, -1
		}
	}
	for i, s := range scopes {
		// In a cluster, what it leaves of its owner's and pool's room can be used on other nodes.
		keepsOwn := i < host && (lacksGPUs || ownRoom && h.name != "")
		if s.running++; fits || keepsOwn {
			s.reserved = s.reserved.plus(job.reserve)
		}
		s.saving = s.saving || i <= widest && !keepsOwn
	}
	return fits
}
