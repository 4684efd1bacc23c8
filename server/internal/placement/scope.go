package placement

import (
	"slices"
	"time"

	"github.com/jobd/jobd/server/internal/job"
)

// dimension is one thing that a scope can run out of.
type dimension int

const (
	slots dimension = iota
	milliCPUs
	// reservedMemory counts only reservations. expectedMemory adds what the other jobs are expected to need.
	reservedMemory
	expectedMemory
	gpus
	dimensions
)

// amount has a number for each dimension.
type amount [dimensions]int64

// amountOf returns what a running job of a size takes of its owner's and its pool's room.
func amountOf(size job.Size) amount {
	return amount{slots: 1, milliCPUs: size.Resources.MilliCPUs, reservedMemory: size.Resources.Memory, gpus: int64(size.GPUs)}
}

func (a amount) plus(more amount) amount {
	for d := range a {
		a[d] += more[d]
	}
	return a
}

func (a amount) minus(less amount) amount {
	for d := range a {
		a[d] -= less[d]
	}
	return a
}

// scope is one pass's copy of an owner's, a pool's or a host's room.
type scope struct {
	capacity amount // 0 is unlimited
	used     amount
	// waiters are the earlier jobs of this pass for which room is kept here.
	waiters []keptRoom
	// releases has what the running jobs with a timeout will have freed, by deadline.
	releases []release
}

// waiter is a job that has had its turn in this pass, and lacks only room.
type waiter struct {
	owner    string
	decision int // its index
	// roomAt is when the running jobs' timeouts will have made its room. It is zero if they do not tell.
	roomAt time.Time
	// reserves is false for a job that waits only for memory that it does not reserve.
	reserves bool
}

// keptRoom is what one scope keeps for a waiter.
type keptRoom struct {
	*waiter
	amount amount
}

// release is what one running job frees at its deadline.
type release struct {
	at     time.Time
	amount amount
}

func newScope(s Scope) *scope {
	return &scope{
		capacity: amount{slots: int64(s.Slots), milliCPUs: s.Capacity.MilliCPUs, reservedMemory: s.Capacity.Memory},
		used:     amount{slots: int64(s.Running), milliCPUs: s.Reserved.MilliCPUs, reservedMemory: s.Reserved.Memory},
	}
}

func (s *scope) isFull() bool { return s.capacity[slots] > 0 && s.used[slots] >= s.capacity[slots] }

// lacks reports whether the scope has too little of one thing for a need, when some is taken. A job that has become
// too large for the scope, by a change of the limits, may still run alone.
func (s *scope) lacks(d dimension, need, taken amount) bool {
	return s.capacity[d] > 0 && need[d] > 0 && taken[d] > 0 && need[d] > s.capacity[d]-taken[d]
}

func (s *scope) lacksAny(need, taken amount) bool {
	for d := range dimensions {
		if s.lacks(d, need, taken) {
			return true
		}
	}
	return false
}

// hasFree reports whether the running jobs leave room for a need.
func (s *scope) hasFree(need amount) bool { return !s.lacksAny(need, s.used) }

// verdict is what a scope has for a job.
type verdict int

const (
	fits    verdict = iota
	tooFull         // running jobs are in its way, and it may wait for them
	kept            // what it lacks is kept for an earlier job
)

// judge says what the scope has for a job with a need. The job may use the room of the waiters that it passes.
func (s *scope) judge(need amount, passes func(*waiter) bool) verdict {
	var keptForOthers amount
	for _, k := range s.waiters {
		if !passes(k.waiter) {
			keptForOthers = keptForOthers.plus(k.amount)
		}
	}
	taken := s.used.plus(keptForOthers)
	result := fits
	for d := range dimensions {
		switch {
		case !s.lacks(d, need, taken):
		case keptForOthers[d] > 0:
			return kept
		default:
			result = tooFull
		}
	}
	return result
}

// occupy counts a job that starts. deadline is zero if it has no timeout.
func (s *scope) occupy(taken amount, deadline time.Time) {
	s.used = s.used.plus(taken)
	if !deadline.IsZero() {
		i, _ := slices.BinarySearchFunc(s.releases, deadline, func(r release, t time.Time) int { return r.at.Compare(t) })
		s.releases = slices.Insert(s.releases, i, release{at: deadline, amount: taken})
	}
}

// freeAt returns when the running jobs' timeouts will have made room for a need, which is now if there is room already.
// It returns the zero time if they never do.
func (s *scope) freeAt(need amount, now time.Time) time.Time {
	at := now
	taken := s.used
	for _, r := range s.releases {
		if !s.lacksAny(need, taken) {
			break
		}
		taken = taken.minus(r.amount)
		if r.at.After(at) {
			at = r.at
		}
	}
	if s.lacksAny(need, taken) {
		return time.Time{}
	}
	return at
}

// hasIdleRoom reports whether some is free of each thing that a need lacks. Only then could a smaller job backfill.
func (s *scope) hasIdleRoom(need amount) bool {
	for d := range dimensions {
		if s.lacks(d, need, s.used) && s.used[d] >= s.capacity[d] {
			return false
		}
	}
	return true
}
