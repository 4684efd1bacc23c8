package schedule

import (
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

const (
	// lateness is how long after its due time a run still counts as on time.
	lateness = time.Minute
	// maxBacklog bounds the due times that are caught up.
	maxBacklog = 100
)

// situation is what a schedule that is due goes by.
type situation struct {
	settings *jobv1.Schedule
	times    timetable
	// due is the earliest due time that nothing has come of yet. It is no later than now.
	due time.Time
	now time.Time
	// goingSince is when the newest run that has not ended was submitted. It is zero if all have ended.
	goingSince time.Time
}

// action is what to do about a due time.
type action int

const (
	// wait leaves the due time for later, and records nothing.
	wait action = iota
	submit
	skip
	// miss records the due time, with those before it, as missed.
	miss
)

// decision is one step forward for a schedule.
type decision struct {
	action action
	// due is the last of the due times that the step deals with, and count is how many those are.
	due   time.Time
	count int64
}

// decide deals with the earliest due time, or with all those that are not to be caught up.
func decide(s situation) decision {
	isGoing := !s.goingSince.IsZero() && s.settings.GetOverlap() != jobv1.Overlap_OVERLAP_ALLOW
	// A due time that had passed when the last run was submitted belongs to the same backlog.
	inBacklog := s.settings.GetCatchUp() == jobv1.CatchUp_CATCH_UP_ALL && !s.due.After(s.goingSince)
	if isGoing && (inBacklog || s.settings.GetOverlap() == jobv1.Overlap_OVERLAP_WAIT) {
		return decision{action: wait}
	}
	missed := s.missed()
	switch {
	case missed.count > 0:
		return missed
	case isGoing:
		return decision{action: skip, due: s.due, count: 1}
	}
	return decision{action: submit, due: s.due, count: 1}
}

// missed returns the due times so far that make no run, which are the earliest.
func (s situation) missed() decision {
	caughtUp := 1
	if s.settings.GetCatchUp() == jobv1.CatchUp_CATCH_UP_ALL {
		caughtUp = maxBacklog
	}
	missed := decision{action: miss}
	var pending []time.Time
	for due := s.due; !due.After(s.now); due = s.times.next(due) {
		pending = append(pending, due)
		tooLate := s.settings.GetCatchUp() == jobv1.CatchUp_CATCH_UP_NONE && s.now.Sub(pending[0]) >= lateness
		if len(pending) > caughtUp || tooLate {
			missed.due = pending[0]
			missed.count++
			pending = pending[1:]
		}
	}
	return missed
}
