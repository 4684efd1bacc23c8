package scheduler

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
)

func attemptID(job *jobv1.Job) worker.ID {
	return worker.ID{Job: job.GetId(), Attempt: int(job.GetStatus().GetAttempt())}
}

func failed(reason worker.Reason, message string) *worker.Status {
	return &worker.Status{State: worker.Failed, Reason: reason, Message: message, EndedAt: time.Now()}
}

// launch returns a job's new attempt, or else its final status.
func (s *Scheduler) launch(job store.Row) (*worker.Attempt, *worker.Status) {
	attempt, err := s.start(job)
	if err == nil {
		s.echo(attempt, worker.OutputOptions{})
		return attempt, nil
	} else if errors.Is(err, policy.ErrDenied) || errors.Is(err, worker.ErrNotAllowed) {
		status := failed(worker.StartFailed, err.Error())
		status.StartFailure = worker.ProgramNotAllowed
		return nil, status
	}
	s.config.Logger.Error("cannot launch a job", "job", job.GetId(), "error", errors.Join(job.Damage, err))
	message := "the server could not launch it; the server's log says why"
	switch {
	case job.Damage != nil:
		message = job.GetStatus().GetMessage()
	case errors.Is(err, worker.ErrInvalid), errors.Is(err, worker.ErrUnsupported):
		message = err.Error()
	case errors.Is(err, unix.ENOSPC):
		message = store.ErrFull.Error()
	}
	return nil, failed(worker.StartFailed, message)
}

// start goes by the owner's entry as it is now, which may be long after the job was submitted.
func (s *Scheduler) start(job store.Row) (*worker.Attempt, error) {
	owner, err := s.config.Policy().Find(context.WithoutCancel(s.closed), job.GetOwner(), true)
	if err := cmp.Or(err, owner.Require(policy.Start)); err != nil {
		return nil, err
	}
	spec := newSpec(job.GetRequest())
	spec.ID = attemptID(job.Job)
	owner.Confine(&spec)
	return s.config.Worker.Start(spec)
}

// resume is launch for a job that an earlier jobd had claimed.
func (s *Scheduler) resume(job store.Row) (*worker.Attempt, *worker.Status) {
	id := attemptID(job.Job)
	attempt, err := s.config.Worker.Attempt(id)
	neverRan := errors.Is(err, worker.ErrNotFound)
	if err == nil {
		status := attempt.Status()
		neverRan = status.Reason == worker.Lost && status.StartedAt.IsZero()
	}
	// The worker's files prove that only if the machine has stayed up, since they are not synced.
	if neverRan && job.BootID == s.bootID && job.GetStatus().GetState() == jobv1.JobState_JOB_STATE_CREATED {
		if err = s.config.Worker.Remove(id); err == nil {
			return s.launch(job)
		}
	}
	if err != nil {
		s.config.Logger.Error("cannot find a job that was running", "job", job.GetId(), "error", err)
		return nil, failed(worker.Lost, "its files are missing or unreadable, so how it ended is not known")
	}
	s.config.Logger.Info("adopted a job", "job", job.GetId())
	s.echo(attempt, worker.OutputOptions{TailBytes: new(int64(0))})
	return attempt, nil
}

// follow stores each change of an attempt's state, until the last or until the scheduler closes.
func (s *Scheduler) follow(job store.Row, attempt *worker.Attempt) {
	for {
		changed, closed := attempt.Changed(), s.closed.Err() != nil
		status := attempt.Status()
		if s.record(job, status, attempt.Dir()); status.State.Final() || closed {
			return
		}
		select {
		case <-changed:
		case <-s.closed.Done():
		}
	}
}

// record stores a status if its state is new, and updates job. While the store refuses, it tries
// again; if the scheduler closes first, the next one finds the result with the worker.
func (s *Scheduler) record(job store.Row, status worker.Status, dir string) {
	from := job.GetStatus().GetState()
	if worker.State(from).CheckTransition(status.State) != nil {
		return
	}
	next := newStatus(job.Job, status, dir)
	for {
		err := s.config.Store.Advance(s.closed, job.GetId(), from, next)
		if err == nil {
			break
		}
		s.config.Logger.Error("cannot store a job's state", "job", job.GetId(), "state", status.State, "error", err)
		select {
		case <-time.After(retryDelay):
		case <-s.closed.Done():
			return
		}
	}
	if job.Status = next; status.StartFailure == worker.ProgramNotAllowed {
		s.config.Audit.Record(job.GetOwner(), "deny", "job", job.GetId(), "reason", status.Message)
	}
	s.watchers.wake(job.GetId())
	if status.State.Final() {
		s.config.Logger.Info("job ended", "job", job.GetId(), "reason", status.Reason, "message", status.Message)
	} else {
		s.config.Logger.Debug("job changed", "job", job.GetId(), "state", status.State)
	}
}
