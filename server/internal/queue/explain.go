package queue

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jobd/jobd/server/internal/store"
)

// Explain says why a queued job or array has not started.
func (q *Queue) Explain(j Job) (string, error) {
	read := q.Store.Read()
	return q.explain(read, j), read.Err()
}

func (q *Queue) explain(s *store.Session, j Job) string {
	if j.IsMember() && j.waits > 0 && j.due == 0 {
		array := loadJob(s, j.root)
		return cmp.Or(explainWait(s, array), fmt.Sprintf("its array lets %d of its members be under way at once", array.GetRequest().GetArray().GetParallel()))
	} else if why := explainWait(s, j); why != "" {
		return why
	}
	b := q.readBoard(s)
	pool, user := b.pools[j.pool], b.users[j.GetOwner()]
	if pool == nil || user == nil { // it has just ended
		return ""
	}
	switch b.loadUser(j.GetOwner()); {
	case !pool.known:
		return fmt.Sprintf("the pool %s is no longer in the server's config", j.pool)
	case pool.restored:
		return fmt.Sprintf("the pool %s is paused, since the server was restored from a backup; an admin resumes it with jobc pool resume", j.pool)
	case pool.paused:
		return fmt.Sprintf("the pool %s is paused", j.pool)
	case pool.fleet && !user.full() && !pool.full():
		return fmt.Sprintf("the fleet of the pool %s has no slot for it yet; %s", j.pool, cmp.Or(readFleet(s, j.pool).GetReason(), "no node manages it"))
	case pool.full():
		return b.explainFull(j.pool)
	case user.full():
		return fmt.Sprintf("its owner may have no more jobs running than %d", user.most)
	case pool.external:
		return fmt.Sprintf("no outside consumer of the pool %s has taken it", j.pool)
	case b.rules.Closed && q.Node == "":
		return "the server is shutting down"
	case !q.Store.Roomy():
		return store.ErrFull.Error()
	}
	return b.explainRoom(j)
}

// explainFull says what bounds a pool that has no free slot.
func (b *board) explainFull(pool string) string {
	why := fmt.Sprintf("the pool %s has no free slot, of %d", pool, b.pools[pool].most)
	if b.atMaxInstances(pool) {
		why += fmt.Sprintf("; its fleet is at its max_instances of %d", b.rules.Pools[pool].MaxInstances)
	}
	return why
}

// explainRoom speaks of the host that the job would go to.
func (b *board) explainRoom(j Job) string {
	l := b.newLane(j.lane())
	want := candidate{reserve: j.reserve, gpus: j.gpus}
	l.hosts = b.hostsFor(j.pool, j.needs, false)
	h := b.choose(l, want)
	switch {
	case h == nil && b.alone() && len(l.hosts) > 0:
		return fmt.Sprintf("it needs %s, and the host now has %d", DescribeGPUs(j.gpus), len(b.rules.GPUs))
	case h == nil:
		return cmp.Or(b.misfit(j.pool, j.needs, want), "the nodes that could run it are drained or out of reach")
	case j.gpus > len(h.gpus.free):
		return fmt.Sprintf("it needs %s, and running jobs have %d of %s's %d", DescribeGPUs(j.gpus), len(h.GetGpus())-len(h.gpus.free), h.title(), len(h.GetGpus()))
	}
	for i, scope := range [...]*scope{l.user, l.pool, &h.scope} {
		if !scope.room.admits(scope.reserved, j.reserve) {
			name := [...]string{"its owner's total", "the pool " + j.pool, h.title()}[i]
			return fmt.Sprintf("it needs %v, and running jobs have reserved %v; %s has %v", j.reserve, scope.reserved, name, scope.room)
		}
	}
	switch {
	case l.key.kind == wantsNothing && !b.alone():
		return "a node is about to take it, or a job ahead of it"
	case b.wantsGPUs:
		return "a job ahead of it is waiting for GPUs, CPUs or memory"
	}
	return "a job ahead of it is waiting for CPUs or memory"
}

// misfit says why no host, in whatever state, could run a job, if so.
func (b *board) misfit(pool string, needs Needs, want candidate) string {
	hosts := b.hostsFor(pool, needs, true)
	switch {
	case slices.ContainsFunc(hosts, func(h *host) bool { return h.holds(want) }):
		return ""
	case len(hosts) > 0:
		asked := slices.DeleteFunc([]string{want.reserve.String(), DescribeGPUs(want.gpus)}, func(text string) bool { return text == "" || text == DescribeGPUs(0) })
		return fmt.Sprintf("it asks for %s, and no node that could run it has as much", strings.Join(asked, " and "))
	case b.alone():
		return fmt.Sprintf("it needs %v, and the server's --label gives it no such", needs.labels())
	case len(b.hostsFor(pool, "", true)) == 0:
		return fmt.Sprintf("no node runs the jobs of the pool %s", pool)
	}
	return fmt.Sprintf("no node of the pool %s has %v", pool, needs)
}

// Fit returns how many CPUs the hosts that could run an order have together, or else why there are
// none. A cluster that has no worker yet takes any.
func (q *Queue) Fit(order Order) (cpus float64, misfit string, _ error) {
	b, pool := &board{Session: q.Store.Read(), queue: q, rules: q.Rules()}, order.Request.GetPool()
	if len(b.allHosts()) > 0 {
		misfit = b.misfit(pool, order.Needs, candidate{reserve: order.Reserve, gpus: int(order.Request.GetGpus())})
	}
	return totalRoom(b.hostsFor(pool, order.Needs, true)).CPUs(), misfit, b.Err()
}

// explainWait says what keeps a job from being ready, if anything does.
func explainWait(s *store.Session, j Job) string {
	var id string
	var index *int64
	if j.waits > 0 && s.Get(`SELECT r.id, p.idx FROM dependencies JOIN jobs p ON p.seq = prior JOIN jobs r ON r.seq = p.root
		WHERE job = $1 AND p.ended_at = 0 ORDER BY prior LIMIT 1`, j.seq).Scan(&id, &index) {
		if j.waits > 1 {
			return fmt.Sprintf("job %s and %d more have not ended", MemberID(id, index), j.waits-1)
		}
		return fmt.Sprintf("job %s has not ended", MemberID(id, index))
	}
	switch due := time.Unix(0, j.due).UTC().Format(time.RFC3339); {
	case j.due == 0:
		return ""
	case j.GetStatus().GetMessage() != "":
		return j.GetStatus().GetMessage()
	case j.Attempt() > 1:
		return fmt.Sprintf("attempt %d is not due until %s", j.Attempt(), due)
	default:
		return "it is not due until " + due
	}
}
