package queue

import (
	"cmp"
	"slices"
	"time"

	"github.com/jobd/jobd/server/internal/job"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// model is the scheduling rules said plainly. It keeps no counts, and looks at every job each time.
type model struct {
	*rig
	jobs   []*modelJob // members too, in the order of submission
	paused map[string]bool
	slots  map[string]int
}

type modelJob struct {
	id   string
	spec *job.Spec

	members  []*modelJob
	array    *modelJob
	after    map[*modelJob]bool // whether it must succeed
	letGo    bool
	due      time.Time
	attempt  int32
	failures int32

	running, stopAsked, final, succeeded, skipped bool
	reason                                        jobv1.EndReason
	gpus                                          []string // while it runs
}

func count(jobs []*modelJob, test func(*modelJob) bool) (n int) {
	for _, j := range jobs {
		if test(j) {
			n++
		}
	}
	return n
}

func (j *modelJob) queued() bool { return !j.final && !j.running && j.members == nil }

func (j *modelJob) gaveUp() bool {
	most := int(j.spec.Request.GetArray().GetMaxFailures())
	return most > 0 && count(j.members, func(m *modelJob) bool { return m.final && !m.succeeded }) >= most
}

func (j *modelJob) endQueued(reason jobv1.EndReason, skipped bool) {
	for _, unit := range append([]*modelJob{j}, j.members...) {
		if unit.queued() {
			unit.final, unit.reason, unit.skipped = true, reason, skipped
		}
	}
}

func (m *model) waits(j *modelJob) bool {
	for prior := range j.after {
		if !prior.final {
			return true
		}
	}
	return j.due.After(m.clock)
}

func (m *model) finish(j *modelJob, reason jobv1.EndReason, code int32) {
	request, succeeded := j.spec.Request, reason == job.Exited && code == 0
	repeat := !j.stopAsked && !succeeded && reason != job.Checkpointed && (j.array == nil || !j.array.gaveUp())
	pauses := j.failures
	if reason == job.Lost {
		repeat, pauses = repeat && request.GetOnLost() == jobv1.OnLost_ON_LOST_RERUN, j.attempt-1-j.failures
	} else if repeat = repeat && j.failures < request.GetRetries(); repeat {
		j.failures++
	}
	if j.running, j.gpus = false, nil; repeat {
		j.attempt, j.letGo, j.due = j.attempt+1, false, m.clock.Add(min(time.Second<<pauses, 5*time.Minute))
	} else {
		j.final, j.succeeded, j.reason = true, succeeded, reason
	}
}

func (m *model) stop(j *modelJob) (asked []string) {
	j.endQueued(job.Cancelled, false)
	for _, unit := range append([]*modelJob{j}, j.members...) {
		if unit.running {
			unit.stopAsked, asked = true, append(asked, unit.id)
		}
	}
	return asked
}

// settle returns the jobs that start, in order.
func (m *model) settle() []string {
	for _, j := range m.jobs { // a job depends only on earlier ones, so one pass is enough
		for prior, needed := range j.after {
			if needed && prior.final && !prior.succeeded {
				j.endQueued(job.DependencyFailed, false)
			}
		}
		if j.members != nil && !j.final {
			m.settleArray(j)
		}
	}
	return m.dispatch()
}

func (m *model) settleArray(array *modelJob) {
	if array.gaveUp() {
		array.endQueued(job.Cancelled, true)
	}
	for _, member := range array.members {
		underWay := count(array.members, func(j *modelJob) bool { return j.letGo && !j.final })
		if member.queued() && !m.waits(array) && !m.waits(member) && underWay < int(array.spec.Request.GetArray().GetParallel()) {
			member.letGo = true
		}
	}
	if array.final = count(array.members, func(j *modelJob) bool { return !j.final }) == 0; array.final {
		rank := func(j *modelJob) int { return 2*one(j.succeeded) + one(j.skipped) }
		first := slices.MinFunc(array.members, func(a, b *modelJob) int { return rank(a) - rank(b) })
		array.succeeded, array.reason = first.succeeded, first.reason
	}
}

func (j *modelJob) wants() int { return int(j.spec.Request.GetGpus()) }

func (m *model) freeGPUs() []string {
	return slices.DeleteFunc(slices.Clone(m.offer.Gpus), func(name string) bool {
		return count(m.jobs, func(j *modelJob) bool { return slices.Contains(j.gpus, name) }) > 0
	})
}

func (m *model) dispatch() (started []string) {
	var ready, blocked, setAside, short []*modelJob
	for _, j := range m.jobs {
		if j.queued() && !m.waits(j) && (j.array == nil || j.letGo) && !m.paused[j.spec.Request.GetPool()] && j.wants() <= len(m.offer.Gpus) {
			ready = append(ready, j)
		}
	}
	slices.SortStableFunc(ready, func(a, b *modelJob) int {
		return cmp.Compare(b.spec.Request.GetPriority(), a.spec.Request.GetPriority())
	})
	saving := map[string]bool{}
next:
	for _, j := range ready {
		owner, pool := j.spec.Owner, j.spec.Request.GetPool()
		scopes := []struct {
			name string
			most int
			room job.Resources
			has  func(*modelJob) bool
		}{
			{"user " + owner, m.users[owner].Slots, m.users[owner].Capacity, func(o *modelJob) bool { return o.spec.Owner == owner }},
			{"pool " + pool, cmp.Or(m.slots[pool], m.rules.Pools[pool].Slots), m.rules.Pools[pool].Capacity, func(o *modelJob) bool { return o.spec.Request.GetPool() == pool }},
			{"host", 0, job.NewResources(m.offer.Cpus, m.offer.MemoryBytes), func(*modelJob) bool { return true }},
		}
		tight, spare := 0, len(m.freeGPUs())
		ownRoom := true
		for _, o := range setAside {
			spare -= o.wants()
		}
		if j.wants() > 0 && spare < 0 {
			continue
		}
		for i, s := range scopes {
			taken := count(m.jobs, func(o *modelJob) bool { return s.has(o) && (o.running || slices.Contains(blocked, o)) })
			if s.most > 0 && taken >= s.most || saving[s.name] && (j.spec.Reserve != job.Resources{} || j.wants() > 0) {
				continue next
			}
			total := j.spec.Reserve
			for _, o := range m.jobs {
				if s.has(o) && (o.running || s.name != "host" && slices.Contains(short, o)) {
					total = total.Plus(o.spec.Reserve)
				}
			}
			if !s.room.Holds(total) {
				tight, ownRoom = i+1, ownRoom && s.name == "host"
			}
		}
		if ownRoom && j.wants() > max(spare, 0) {
			blocked, setAside, short = append(blocked, j), append(setAside, j), append(short, j)
			continue
		}
		for _, s := range scopes[:tight] {
			saving[s.name] = true
		}
		if j.running = tight == 0; j.running {
			started, j.gpus = append(started, j.id), m.freeGPUs()[:j.wants()]
		} else if blocked = append(blocked, j); ownRoom {
			setAside = append(setAside, j)
		}
	}
	return started
}
