package queue

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/placement"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// model is the scheduling rules said plainly. It keeps no counts, and looks at every job each time.
type model struct {
	*rig
	jobs   []*modelJob // members too, in the order of submission
	paused map[string]bool
	slots  map[string]int
	recent map[historyKey]placement.Use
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

	running, stopAsked, final, succeeded, skipped, promised bool
	reason                                                  jobv1.EndReason
	gpus                                                    []string // while it runs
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

func (j *modelJob) pool() string { return j.spec.Request.GetPool() }

func (j *modelJob) lane() placement.LaneKey {
	return placement.LaneKey{Owner: j.spec.Owner, Pool: j.pool(), Class: placement.ClassOf(j.spec.Size())}
}

func (m *model) running(test func(*modelJob) bool) []*modelJob {
	return slices.DeleteFunc(slices.Clone(m.jobs), func(j *modelJob) bool { return !j.running || !test(j) })
}

func sum(jobs []*modelJob) (use placement.Use) {
	for _, j := range jobs {
		use = use.Plus(placement.UseOf(j.spec.Size()))
	}
	return use
}

func (m *model) held(key historyKey) placement.Use {
	return sum(m.running(func(j *modelJob) bool { return j.spec.Owner == key.owner && j.pool() == key.pool }))
}

func (m *model) fade(length time.Duration) {
	weight := math.Exp2(-length.Seconds() / m.rules.HalfLife.Seconds())
	for _, key := range []historyKey{{"ann", "a"}, {"ann", "b"}, {"bob", "a"}, {"bob", "b"}, {"cy", "a"}, {"cy", "b"}} {
		m.recent[key] = m.recent[key].Times(weight).Plus(m.held(key).Times(1 - weight))
	}
}

func (m *model) slotsOf(pool string) int { return cmp.Or(m.slots[pool], m.rules.Pools[pool].Slots) }

// standing is the largest part that a job's owner has of anything that the job needs, for their share.
func (m *model) standing(j *modelJob) float64 {
	charged := func(pool string) placement.Use {
		return m.recent[historyKey{j.spec.Owner, pool}].Plus(m.held(historyKey{j.spec.Owner, pool}))
	}
	here, all := charged(j.pool()), charged("a").Plus(charged("b"))
	part := here.Slots / float64(m.slotsOf(j.pool()))
	if j.spec.Reserve.MilliCPUs > 0 {
		part = max(part, all.MilliCPUs/4000, float64(one(j.pool() == "b"))*here.MilliCPUs/2000)
	}
	if j.spec.Reserve.Memory > 0 {
		part = max(part, all.Memory/8)
	}
	if j.wants() > 0 {
		part = max(part, all.GPUs/float64(len(m.offer.Gpus)))
	}
	return part / cmp.Or(m.rights[j.spec.Owner].Share, 1)
}

// next returns the job whose turn it is, of those that are in the order of submission.
func (m *model) next(ready []*modelJob) *modelJob {
	priority := func(j *modelJob) int { return int(j.spec.Request.GetPriority()) }
	firsts := slices.DeleteFunc(slices.Clone(ready), func(j *modelJob) bool {
		own := slices.DeleteFunc(slices.Clone(ready), func(o *modelJob) bool { return o.spec.Owner != j.spec.Owner })
		return j != slices.MinFunc(own, func(a, b *modelJob) int { return priority(b) - priority(a) })
	})
	crossing := func(j *modelJob) int { return priority(j) * one(m.rights[j.spec.Owner].PriorityCrosses) }
	return slices.MinFunc(firsts, func(a, b *modelJob) int {
		return cmp.Or(crossing(b)-crossing(a), one(b.promised)-one(a.promised), cmp.Compare(m.standing(a), m.standing(b)))
	})
}

// modelScope is an owner, a pool or the host, as it stands for one job.
type modelScope struct {
	name           string
	capacity, used placement.Use
}

func (m *model) scopesOf(j *modelJob) [3]modelScope {
	scope := func(name string, slots int, size job.Size, has func(*modelJob) bool) modelScope {
		capacity := placement.UseOf(size)
		capacity.Slots = float64(slots)
		return modelScope{name, capacity, sum(m.running(has))}
	}
	owner := m.users[j.spec.Owner]
	return [3]modelScope{
		scope("user "+j.spec.Owner, owner.Slots, job.Size{Resources: owner.Capacity}, func(o *modelJob) bool { return o.spec.Owner == j.spec.Owner }),
		scope("pool "+j.pool(), m.slotsOf(j.pool()), job.Size{Resources: m.rules.Pools[j.pool()].Capacity}, func(o *modelJob) bool { return o.pool() == j.pool() }),
		scope("host", 0, job.Size{Resources: job.NewResources(m.offer.Cpus, m.offer.MemoryBytes), GPUs: len(m.offer.Gpus)}, func(*modelJob) bool { return true }),
	}
}

// lacks reports whether a scope lacks anything for a need, and whether some of what it lacks is kept for others.
func (s modelScope) lacks(need, kept placement.Use) (lacks, isKept bool) {
	for _, field := range []func(placement.Use) float64{
		func(u placement.Use) float64 { return u.Slots }, func(u placement.Use) float64 { return u.MilliCPUs },
		func(u placement.Use) float64 { return u.Memory }, func(u placement.Use) float64 { return u.GPUs },
	} {
		if field(s.capacity) > 0 && field(need) > 0 && field(s.used)+field(kept)+field(need) > field(s.capacity) {
			lacks, isKept = true, isKept || field(kept) > 0
		}
	}
	return lacks, isKept
}

func (m *model) dispatch() (started []string) {
	ready := slices.DeleteFunc(slices.Clone(m.jobs), func(j *modelJob) bool {
		return !j.queued() || m.waits(j) || j.array != nil && !j.letGo || m.paused[j.pool()] || j.wants() > len(m.offer.Gpus)
	})
	reserving := m.running(func(j *modelJob) bool { return j.lane().Class != placement.ReservesNothing })
	kept, waiters := map[string]placement.Use{}, map[string][]*modelJob{}
	var promised []*modelJob
	for {
		ready = slices.DeleteFunc(ready, func(j *modelJob) bool {
			scopes := m.scopesOf(j)
			return j.running || slices.ContainsFunc(scopes[:], func(s modelScope) bool { return s.capacity.Slots > 0 && s.used.Slots >= s.capacity.Slots })
		})
		if len(ready) == 0 {
			break
		}
		j := m.next(ready)
		need, scopes := placement.UseOf(j.spec.Size()), m.scopesOf(j)
		scopes[2].used.GPUs = float64(len(m.offer.Gpus) - len(m.freeGPUs()))
		tight := slices.IndexFunc(scopes[:], func(s modelScope) bool { lacks, _ := s.lacks(need, kept[s.name]); return lacks })
		if tight < 0 {
			j.gpus = m.freeGPUs()[:j.wants()]
			started, j.running, j.promised = append(started, j.id), true, false
			continue
		}
		ready = slices.DeleteFunc(ready, func(o *modelJob) bool { return o.lane() == j.lane() })

		tooFull, _ := scopes[tight].lacks(need, placement.Use{})
		if _, behind := scopes[tight].lacks(need, kept[scopes[tight].name]); behind {
			for _, waiter := range waiters[scopes[tight].name] {
				if !tooFull && waiter.spec.Owner != j.spec.Owner {
					promised = append(promised, waiter)
				}
			}
			continue
		}
		needs := [3]placement.Use{need, need, need}
		if tight == 1 || !slices.ContainsFunc(reserving, func(o *modelJob) bool { return o.pool() != j.pool() }) {
			needs[1].Slots = 0
		}
		if j.wants() > len(m.freeGPUs()) {
			needs[2] = placement.Use{GPUs: need.GPUs}
		}
		for i, s := range scopes[:tight+1] {
			kept[s.name], waiters[s.name] = kept[s.name].Plus(needs[i]), append(waiters[s.name], j)
		}
	}
	for _, j := range promised {
		j.promised = true
	}
	return started
}
