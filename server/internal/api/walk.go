package api

import (
	"context"

	"connectrpc.com/connect"

	"github.com/jobd/jobd/server/internal/artifacts"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/runner"
)

// membersPerPage is small, so that each member is fresh when a reader gets to it.
const membersPerPage = 16

// position is what the requests for output and for a trace have in common.
type position interface {
	GetId() string
	GetAttempt() int32
	GetLaterAttempts() bool
	GetNoFollow() bool
}

// walker starts walks.
type walker struct {
	find    finder
	jobs    *queue.Jobs
	members *queue.Members
	monitor *runner.Monitor
}

// start takes the index of the member to begin with, or nil.
func (wr walker) start(ctx context.Context, request position, index *int64) (*walk, error) {
	j, err := wr.find.readable(ctx, request.GetId())
	attempt := request.GetAttempt()
	switch {
	case err != nil:
		return nil, err
	case attempt < 0 || (attempt > j.Attempt() && !j.IsArray()):
		return nil, errorf(connect.CodeNotFound, "the job has no attempt %d", attempt)
	case index != nil && !j.IsArray():
		return nil, invalid("an index is for an array, and job %s is none", j.ID)
	}
	w := &walk{
		walker:        wr,
		job:           j,
		firstAttempt:  attempt,
		laterAttempts: request.GetLaterAttempts(),
		follow:        !request.GetNoFollow(),
	}
	if index != nil {
		w.firstIndex = *index
	}
	return w, nil
}

// walk is a reader's way through a job's attempts, and through an array's members.
type walk struct {
	walker
	job        queue.Job
	firstIndex int64
	// firstAttempt is the one to begin with. 0 is the latest that has begun, and those after it.
	firstAttempt  int32
	laterAttempts bool
	follow        bool
	// allAttempts begins each job with its first attempt, in place of its latest.
	allAttempts bool
	// mustBeWhole is for a reader who could not be told that an attempt was left out.
	mustBeWhole bool

	begun bool
}

// step is one attempt on a walk.
type step struct {
	job     queue.Job
	attempt int32
	isFirst bool
	// index is set on the walk of an array.
	index *int64
	// previous is set if another attempt of the same job came before on this walk.
	previous *job.Status
}

// isAnnounced reports whether a reader is told that the step begins.
func (s step) isAnnounced() bool { return s.index != nil || s.previous != nil }

// run calls visit with each step, and returns the status that ends the stream.
func (w *walk) run(ctx context.Context, visit func(step) error) (*job.Status, error) {
	if !w.job.IsArray() {
		return w.visitAttempts(ctx, w.job, visit)
	}
	for member, err := range w.members.From(w.job, w.firstIndex, membersPerPage) {
		if err != nil {
			return nil, err
		}
		if _, err := w.visitAttempts(ctx, member, visit); err != nil {
			return nil, err
		}
	}
	array, err := w.jobs.Reload(w.job)
	if err == nil && w.follow {
		array, err = w.jobs.Wait(ctx, array)
	}
	return array.Status, err
}

// firstStep returns where a plain job or a member is entered, and whether its later attempts follow.
func (w *walk) firstStep(j queue.Job) (_ step, later bool, _ error) {
	s := step{job: j, isFirst: !w.begun}
	w.begun = true
	if w.job.IsArray() {
		s.index = j.Index()
	}
	switch {
	case s.isFirst && w.firstAttempt > j.Attempt():
		return s, false, errorf(connect.CodeNotFound, "job %s has no attempt %d", j.ID, w.firstAttempt)
	case s.isFirst && w.firstAttempt != 0:
		s.attempt = w.firstAttempt
		return s, w.laterAttempts, nil
	case w.allAttempts:
		s.attempt = 1
	default:
		s.attempt = latestBegun(j)
	}
	return s, true, nil
}

// visitAttempts is run for a plain job or a member.
func (w *walk) visitAttempts(ctx context.Context, j queue.Job, visit func(step) error) (*job.Status, error) {
	s, later, err := w.firstStep(j)
	if err != nil {
		return nil, err
	}
	for {
		err := visit(s)
		if err != nil && (!later || !w.mayPassOver(s, err)) {
			return nil, err
		}
		j, err = w.jobs.Await(ctx, s.job, func(j queue.Job) bool { return !w.follow || j.Attempt() > s.attempt || j.Ended() })
		if err != nil {
			return nil, err
		}
		isLatest := j.Attempt() == s.attempt || (later && !w.follow && s.attempt >= latestBegun(j))
		if isLatest {
			w.monitor.Refresh(j)
			return j.Status, nil
		}
		status, err := w.jobs.AttemptStatus(j, s.attempt)
		if err != nil || !later {
			return status, err
		}
		s = step{job: j, attempt: s.attempt + 1, index: s.index, previous: status}
	}
}

// mayPassOver reports whether an error only says that an attempt was lost with its node, while the walk has more to
// tell. The reader then gets that attempt's status.
func (w *walk) mayPassOver(s step, err error) bool {
	isLastStep := s.job.Ended() && s.job.Attempt() == s.attempt && !w.job.IsArray()
	if w.mustBeWhole || isLastStep || !artifacts.IsNodeAway(err) {
		return false
	}
	j, err := w.jobs.Reload(s.job)
	if err != nil {
		return false
	}
	status, _ := w.jobs.AttemptStatus(j, s.attempt)
	return status.GetReason() == job.Lost
}

// latestBegun returns the number of a job's latest attempt that has left the queue, or 1 if none has.
func latestBegun(j queue.Job) int32 {
	if j.Status.GetStartedAt() == nil && j.State() != job.Created {
		return max(1, j.Attempt()-1)
	}
	return j.Attempt()
}
