package placement

import (
	"maps"
	"slices"
	"time"

	"github.com/jobd/jobd/server/internal/pool"
)

const (
	// MaxPlace is the last place in line that [Predict] finds.
	MaxPlace = 1000
	// maxEstimatedPlace and maxEstimateSteps bound the work of an estimate: the jobs ahead, and the passes.
	maxEstimatedPlace = 100
	maxEstimateSteps  = 200
)

// Forecast is what a ready job can expect, if no more jobs are submitted.
type Forecast struct {
	// Place is its place among its pool's ready jobs, from 1. It is MaxPlace+1 for any place after MaxPlace.
	Place int
	// Start is when it will start if each job runs until its timeout. It is zero if timeouts do not tell.
	Start time.Time
}

// Predict returns the forecast for the job with a seq, which is in a lane. It is zero if that job is not ready.
func Predict(s *Snapshot, lane LaneKey, seq int64) (Forecast, *Missing) {
	place, missing := findPlace(s, lane, seq)
	forecast := Forecast{Place: place}
	onNodes := s.Pools[lane.Pool].Kind.Dispatcher == pool.ByNodes
	if missing != nil || place == 0 || place > maxEstimatedPlace || !onNodes {
		return forecast, missing
	}
	forecast.Start, missing = estimateStart(s, seq)
	return forecast, missing
}

// findPlace gives turns to a pool's jobs, as if there were room for all, until one has had its own.
func findPlace(s *Snapshot, key LaneKey, seq int64) (int, *Missing) {
	l := newLine(s, cursorsFor(s, func(lane LaneKey) bool { return lane.Pool == key.Pool }))
	for place := 1; place <= MaxPlace; place++ {
		lane, missing := l.next()
		if lane == nil {
			return 0, missing
		}
		if lane.jobs[0].Seq == seq {
			return place, nil
		}
		l.take(lane)
	}
	return MaxPlace + 1, nil
}

// estimateStart plays the queue forward, from one timeout to the next, until the job with a seq starts.
func estimateStart(s *Snapshot, seq int64) (time.Time, *Missing) {
	switch {
	case s.Timed == nil:
		return time.Time{}, &Missing{Timed: true}
	case len(s.Timed) == 0:
		return time.Time{}, nil
	case !s.AllHosts || s.Histories == nil:
		return time.Time{}, &Missing{Hosts: !s.AllHosts, Histories: s.Histories == nil}
	}
	f := newFuture(s)
	for range maxEstimateSteps {
		decisions, missing := Place(&f.Snapshot)
		if missing != nil {
			return time.Time{}, missing
		}
		started := f.apply(decisions)
		switch {
		case slices.ContainsFunc(started, func(d Decision) bool { return d.Job.Seq == seq }):
			return f.Now, nil
		case len(started) > 0: // a pass places only so many
		case len(f.Timed) == 0:
			return time.Time{}, nil
		default:
			f.endNextTimed()
		}
	}
	return time.Time{}, nil
}

// future is a copy of a snapshot in which jobs start and end. It must have all the hosts, the histories and the timed jobs.
type future struct{ Snapshot }

func newFuture(s *Snapshot) *future {
	f := &future{*s}
	f.Pools = maps.Clone(s.Pools)
	f.Owners = maps.Clone(s.Owners)
	f.Lanes = slices.Clone(s.Lanes)
	f.Hosts = slices.Clone(s.Hosts)
	f.Timed = slices.Clone(s.Timed)
	f.Histories = map[string]map[string]History{}
	for owner, byPool := range s.Histories {
		f.Histories[owner] = maps.Clone(byPool)
	}
	return f
}

// apply carries out some decisions, and returns those by which a job starts.
func (f *future) apply(decisions []Decision) (started []Decision) {
	for _, d := range decisions {
		if d.Reason != Starts && !d.Promise {
			continue
		}
		lane := &f.Lanes[slices.IndexFunc(f.Lanes, func(lane Lane) bool { return lane.Key == d.Lane })]
		i := slices.IndexFunc(lane.Jobs, func(j Job) bool { return j.Seq == d.Job.Seq })
		lane.Jobs = slices.Clone(lane.Jobs)
		if d.Promise {
			lane.Jobs[i].Promised = true
			continue
		}
		lane.Jobs = slices.Delete(lane.Jobs, i, i+1)
		started = append(started, d)

		running := f.runningJob(d)
		f.count(running, +1)
		if d.Job.Timeout > 0 {
			at, _ := slices.BinarySearchFunc(f.Timed, running.Deadline, func(t Timed, deadline time.Time) int { return t.Deadline.Compare(deadline) })
			f.Timed = slices.Insert(f.Timed, at, running)
		}
	}
	return started
}

// runningJob describes a job that starts now.
func (f *future) runningJob(d Decision) Timed {
	return Timed{Owner: d.Lane.Owner, Pool: d.Lane.Pool, Host: d.Host, Size: d.Job.Size, Deadline: f.Now.Add(d.Job.Timeout)}
}

// endNextTimed moves on to the next deadline, and ends the jobs that have it.
func (f *future) endNextTimed() {
	if next := f.Timed[0].Deadline; next.After(f.Now) {
		f.Now = next
	}
	for len(f.Timed) > 0 && !f.Timed[0].Deadline.After(f.Now) {
		f.count(f.Timed[0], -1)
		f.Timed = f.Timed[1:]
	}
}

// count adds a running job to its scopes and its owner's history or, with a change of -1, takes it away.
func (f *future) count(running Timed, change int) {
	add := func(s *Scope) {
		s.Running += change
		s.Reserved = s.Reserved.Plus(running.Size.Resources.Times(change))
	}
	owner := f.Owners[running.Owner]
	add(&owner.Scope)
	f.Owners[running.Owner] = owner

	p := f.Pools[running.Pool]
	add(&p.Scope)
	if ClassOf(running.Size) != ReservesNothing {
		p.Reserving += change
	}
	f.Pools[running.Pool] = p

	i := slices.IndexFunc(f.Hosts, func(h Host) bool { return h.Name == running.Host })
	if i >= 0 {
		h := &f.Hosts[i]
		add(&h.Scope)
		free := min(h.GPUs, len(h.FreeGPUs)-change*running.Size.GPUs)
		h.FreeGPUs = make([]string, free) // only their number matters here
	}

	if f.Histories[running.Owner] == nil {
		f.Histories[running.Owner] = map[string]History{}
	}
	history := f.Histories[running.Owner][running.Pool].Until(f.Now, f.HalfLife)
	history.Held = history.Held.Plus(UseOf(running.Size).Times(float64(change)))
	f.Histories[running.Owner][running.Pool] = history
}
