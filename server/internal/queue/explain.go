package queue

import (
	"cmp"
	"fmt"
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
		array := load(s, j.root)
		return cmp.Or(explainWait(s, array), fmt.Sprintf("its array lets %d of its members be under way at once", array.GetRequest().GetArray().GetParallel()))
	} else if why := explainWait(s, j); why != "" {
		return why
	}
	b := readBoard(s, q.Rules())
	pool, user := b.pools[j.pool], b.users[j.GetOwner()]
	if pool == nil || user == nil { // it has just ended
		return ""
	}
	switch b.loadUser(j.GetOwner()); {
	case !pool.known:
		return fmt.Sprintf("the pool %s is no longer in the server's config", j.pool)
	case pool.paused:
		return fmt.Sprintf("the pool %s is paused", j.pool)
	case pool.full():
		return fmt.Sprintf("the pool %s has no free slot, of %d", j.pool, pool.most)
	case user.full():
		return fmt.Sprintf("its owner may have no more jobs running than %d", user.most)
	case pool.external:
		return fmt.Sprintf("no outside consumer of the pool %s has taken it", j.pool)
	case b.rules.Closed:
		return "the server is shutting down"
	case !q.Store.Roomy():
		return store.ErrFull.Error()
	case j.gpus > len(b.rules.GPUs):
		return fmt.Sprintf("it needs %s, and the host now has %d", DescribeGPUs(j.gpus), len(b.rules.GPUs))
	case j.gpus > len(b.gpus.free):
		return fmt.Sprintf("it needs %s, and running jobs have %d of the host's %d", DescribeGPUs(j.gpus), len(b.rules.GPUs)-len(b.gpus.free), len(b.rules.GPUs))
	}
	for i, scope := range b.scopes(j.GetOwner(), j.pool) {
		if !scope.room.admits(scope.reserved, j.reserve) {
			name := [...]string{"its owner's total", "the pool " + j.pool, "the host"}[i]
			return fmt.Sprintf("it needs %v, and running jobs have reserved %v; %s has %v", j.reserve, scope.reserved, name, scope.room)
		}
	}
	if b.gpus.wanted {
		return "a job ahead of it is waiting for GPUs, CPUs or memory"
	}
	return "a job ahead of it is waiting for CPUs or memory"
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
