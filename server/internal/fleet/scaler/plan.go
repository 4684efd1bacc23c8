package scaler

import (
	"slices"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// tenure is how long a user keeps a busy instance whose place another is waiting for. Without it, users
// who take turns would get a new one for each job.
const tenure = time.Minute

// Demand is how many of a user's jobs wait for nothing but a slot.
type Demand struct {
	User  string
	Slots int
}

// Plan is what should be done now, and why.
type Plan struct {
	Grow  int
	Cause jobv1.ScalingCause // of the growth
	// Delete has the instances that have just become [Leaving]. None is busy.
	Delete []string
	// Short is how many more would be created, if the maximum and the limit on growth allowed.
	Short int

	Total, Coming      int // instances, before any growth
	Demand, Busy, Idle int // slots
	IdleTarget         int
	Schedule           string
}

// planner holds the counts from which one [Plan] is made.
type planner struct {
	*Scaler
	Plan
	now     time.Time
	waiting map[string]int // slots, by user
	idle    []*Instance    // ready and not retired, longest first
	going   int            // retired or leaving
}

// Plan takes the demand that [Scaler.Acquire] could not meet, by whose job is first in line, and how many
// instances are coming that have no id yet.
func (s *Scaler) Plan(now time.Time, demand []Demand, pending int) Plan {
	p := &planner{Scaler: s, Plan: Plan{Total: pending, Coming: pending}, now: now, waiting: map[string]int{}}
	for _, d := range demand {
		p.waiting[d.User] += d.Slots
		p.Demand += d.Slots
	}
	idle, schedule := s.Rules.IdleAt(now)
	p.survey()
	p.IdleTarget = idle.Slots(p.Busy)
	p.Schedule = schedule
	expired := func(i *Instance) bool { return now.Sub(i.IdleSince) >= idle.Time }

	p.dismiss(jobv1.ScalingCause_SCALING_CAUSE_OVER_MAXIMUM, func(*Instance) bool { return p.Total-p.going > s.Rules.MaxInstances })
	// What is kept in reserve should be fit for anyone.
	p.dismiss(jobv1.ScalingCause_SCALING_CAUSE_IDLE, func(i *Instance) bool { return s.owner(i) != "" && p.waiting[i.User] == 0 && expired(i) })
	forJobs, inAll, ready, coming := p.balance(pending)
	p.dismiss(jobv1.ScalingCause_SCALING_CAUSE_IDLE, func(i *Instance) bool {
		spare := s.owner(i) == "" && expired(i) && ready-s.free(i) >= inAll
		if spare {
			ready -= s.free(i)
		}
		return spare
	})

	wanted := p.instancesFor(inAll - ready - coming)
	needed := p.instancesFor(forJobs - ready - coming)
	p.Grow = max(0, min(wanted, s.Rules.MaxInstances-p.Total, s.Rules.MaxGrowth-p.Coming))
	p.Short = wanted - p.Grow
	p.Cause = jobv1.ScalingCause_SCALING_CAUSE_RESERVE
	if needed > 0 {
		p.Cause = jobv1.ScalingCause_SCALING_CAUSE_DEMAND
	}
	lacksRoom := func(*Instance) bool { return needed > s.Rules.MaxInstances-p.Total+p.going }
	if !s.Rules.Shared && lacksRoom(nil) {
		p.dismiss(jobv1.ScalingCause_SCALING_CAUSE_OTHER_USER, func(i *Instance) bool { return i.User != "" && p.waiting[i.User] == 0 && lacksRoom(i) })
		if len(demand) > 0 && p.going+p.Coming+p.Grow+ready == 0 {
			p.makeWay(demand[0].User)
		}
	}
	for at := range s.instances {
		if i := &s.instances[at]; i.Phase == Ready {
			p.Idle += s.free(i)
		}
	}
	return p.Plan
}

// survey counts the instances, and deletes those that are done.
func (p *planner) survey() {
	for at := range p.instances {
		i := &p.instances[at]
		p.Busy += i.Busy
		if i.Phase == Gone {
			continue
		}
		if p.Rules.MaxUses > 0 && i.Uses >= p.Rules.MaxUses {
			p.Retire(i.ID, jobv1.ScalingCause_SCALING_CAUSE_USED_UP)
		} else if i.Shared && !p.Rules.Shared {
			p.Retire(i.ID, jobv1.ScalingCause_SCALING_CAUSE_OTHER_USER)
		}
		p.Total++
		switch {
		case i.Retired != 0 && i.Busy == 0 && i.Phase != Leaving:
			p.remove(i, i.Retired)
		case i.Retired != 0 || i.Phase == Leaving:
			p.going++
		case i.Phase == Coming:
			p.Coming++
		case i.Busy == 0:
			p.idle = append(p.idle, i)
		}
	}
	slices.SortStableFunc(p.idle, func(a, b *Instance) int { return a.IdleSince.Compare(b.IdleSince) })
}

func (p *planner) remove(i *Instance, cause jobv1.ScalingCause) {
	i.Phase = Leaving
	i.Retired = cause
	p.Delete = append(p.Delete, i.ID)
	p.going++
}

// dismiss deletes the idle instances that pick picks.
func (p *planner) dismiss(cause jobv1.ScalingCause, pick func(*Instance) bool) {
	for _, i := range p.idle {
		if i.Phase == Ready && pick(i) {
			p.remove(i, cause)
		}
	}
}

func (p *planner) perInstance() int { return p.free(&Instance{}) }

func (p *planner) instancesFor(slots int) int {
	return (max(0, slots) + p.perInstance() - 1) / p.perInstance()
}

// balance counts the slots that any user may have: how many the waiting jobs need, how many are
// needed with the reserve, and how many are ready and coming.
func (p *planner) balance(pending int) (forJobs, inAll, ready, coming int) {
	coming = pending * p.perInstance()
	owned := map[string]int{}
	spare := 0
	for at := range p.instances {
		i := &p.instances[at]
		switch {
		case p.owner(i) != "":
			owned[i.User] += p.free(i)
			spare += p.free(i)
		case i.Phase == Ready:
			ready += p.free(i)
		default:
			coming += p.free(i)
		}
	}
	if p.Rules.Shared {
		return p.Demand, p.Demand + p.IdleTarget, ready, coming
	}
	for user, slots := range p.waiting { // each takes whole instances
		forJobs += p.instancesFor(slots-owned[user]) * p.perInstance()
	}
	return forJobs, forJobs + max(0, p.IdleTarget-(spare+forJobs-p.Demand)), ready, coming
}

// makeWay retires a busy instance for a user who has none, and whom others' later jobs would pass for good.
func (p *planner) makeWay(user string) {
	var best *Instance
	for at := range p.instances {
		i := &p.instances[at]
		switch {
		case i.Phase != Ready:
		case i.User == user:
			return
		case p.now.Sub(i.takenAt) >= tenure && (best == nil || i.Busy < best.Busy):
			best = i
		}
	}
	if best != nil {
		best.Retired = jobv1.ScalingCause_SCALING_CAUSE_OTHER_USER
	}
}
