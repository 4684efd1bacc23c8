package scheduler

import (
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
)

var (
	// ErrNotEnded is the error for removing a job that is queued or running.
	ErrNotEnded = errors.New("the job has not ended; stop it first")
	// ErrFilesLost is the error for reading a job that ran and whose files are gone or damaged.
	ErrFilesLost = errors.New("the job's output and trace are missing from the server's disk, or damaged")
)

func stateOf(job *jobv1.Job) worker.State { return worker.State(job.GetStatus().GetState()) }

// Submit stores a job whose request has its defaults filled in. If there is a slot, it returns once
// the job has started or failed to.
func (s *Scheduler) Submit(ctx context.Context, owner policy.User, request *jobv1.RunJobRequest) (*jobv1.Job, error) {
	spec := newSpec(request)
	owner.Confine(&spec)
	if err := s.config.Worker.Check(spec); err != nil {
		return nil, err
	}
	job := &jobv1.Job{
		Id: uuid.NewString(), Owner: owner.GetName(), CreatedAt: timestamppb.Now(), Request: request,
		Status: &jobv1.JobStatus{State: jobv1.JobState_JOB_STATE_QUEUED, Attempt: 1},
	}
	if err := s.config.Store.Create(ctx, job, int64(s.config.Policy().Config.MaxUserQueued)); err != nil {
		return nil, err
	}
	s.Dispatch()
	// The job is stored, so its submitter must get its id whatever happens now.
	ctx, cancel := context.WithTimeout(ctx, launchWait)
	defer cancel()
	if launched, err := s.await(ctx, job.GetId(), func(state worker.State) bool { return state != worker.Created }); err == nil {
		return launched, nil
	}
	return job, nil
}

const launchWait = 10 * time.Second

// await returns a job once its state satisfies ready.
func (s *Scheduler) await(ctx context.Context, id string, ready func(worker.State) bool) (*jobv1.Job, error) {
	changed, stop := s.watchers.watch(id)
	defer stop()
	for {
		row, err := s.config.Store.Get(ctx, id)
		if err != nil || ready(stateOf(row.Job)) {
			return row.Job, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Wait returns a job once it has ended.
func (s *Scheduler) Wait(ctx context.Context, id string) (*jobv1.Job, error) {
	return s.await(ctx, id, worker.State.Final)
}

// Stop ends a job, and returns it once it has ended.
func (s *Scheduler) Stop(ctx context.Context, id string, grace time.Duration) (*jobv1.Job, error) {
	changed, stop := s.watchers.watch(id)
	defer stop()
	for {
		row, err := s.config.Store.Get(ctx, id)
		if err != nil || stateOf(row.Job).Final() {
			return row.Job, err
		}
		if err := s.tryStop(ctx, row.Job, grace); err != nil {
			return nil, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// tryStop may find that the job has moved on. Its watchers are woken in any case.
func (s *Scheduler) tryStop(ctx context.Context, job *jobv1.Job, grace time.Duration) error {
	if stateOf(job) == worker.Queued {
		defer s.watchers.wake(job.GetId())
		status := worker.Status{State: worker.Stopped, Reason: worker.Cancelled, Message: "was stopped before it ran", EndedAt: time.Now()}
		if err := s.config.Store.Advance(ctx, job.GetId(), jobv1.JobState_JOB_STATE_QUEUED, newStatus(job, status, "")); !errors.Is(err, store.ErrStale) {
			return err
		}
		return nil
	}
	attempt, err := s.config.Worker.Attempt(attemptID(job))
	if err != nil {
		return nil // it is being launched, or about to be found lost
	}
	if _, err = attempt.Stop(ctx, grace); errors.Is(err, worker.ErrTransition) { // it has just ended
		return nil
	}
	return err
}

// Remove deletes a job that has ended. The files go first, so that a crash leaves none unowned.
func (s *Scheduler) Remove(ctx context.Context, job *jobv1.Job) error {
	if !stateOf(job).Final() {
		return ErrNotEnded
	}
	for id := attemptID(job); id.Attempt > 0; id.Attempt-- {
		if err := s.config.Worker.Remove(id); err != nil {
			return err
		}
	}
	return s.config.Store.Delete(ctx, job.GetId())
}

// Refresh brings the usage in a running job's status up to date.
func (s *Scheduler) Refresh(job *jobv1.Job) {
	if state := stateOf(job); state != worker.Started && state != worker.Stopping {
		return
	}
	if attempt, err := s.config.Worker.Attempt(attemptID(job)); err == nil {
		status := attempt.Status()
		job.Status.Usage, job.Status.OutputBytes = newUsage(status.Usage), status.OutputBytes
	}
}

// Attempt returns a job's latest attempt, or nil if it has not run. With wait, that is nil only if
// it never will.
func (s *Scheduler) Attempt(ctx context.Context, job *jobv1.Job, wait bool) (_ *worker.Attempt, err error) {
	launched := func(state worker.State) bool { return state != worker.Queued && state != worker.Created }
	if !launched(stateOf(job)) {
		if !wait {
			return nil, nil
		}
		if job, err = s.await(ctx, job.GetId(), launched); err != nil {
			return nil, err
		}
	}
	attempt, err := s.config.Worker.Attempt(attemptID(job))
	switch {
	case err == nil || errors.Is(err, worker.ErrClosed):
		return attempt, err
	case errors.Is(err, worker.ErrNotFound) && job.GetStatus().GetStartedAt() == nil:
		return nil, nil
	}
	s.config.Logger.Error("cannot open a job's files", "job", job.GetId(), "error", err)
	return nil, ErrFilesLost
}
