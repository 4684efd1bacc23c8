package scheduler

import (
	"context"
	"errors"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/crash"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/worker"
)

// ErrFilesLost is the error for reading a job that ran and whose files are gone or damaged.
var ErrFilesLost = errors.New("the job's output and trace are missing from the server's disk, or damaged")

// Await returns a job once it is ready.
func (s *Scheduler) Await(ctx context.Context, job queue.Job, ready func(queue.Job) bool) (_ queue.Job, err error) {
	if ready(job) {
		return job, nil
	}
	changed, stop := s.watchers.watch(job.Root)
	defer stop()
	for {
		if job, err = s.Queue.Reload(job); err != nil || ready(job) {
			return job, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return job, ctx.Err()
		}
	}
}

// Changes returns a channel that gets a value after a job or array has changed, until stop is called.
// The empty id stands for any.
func (s *Scheduler) Changes(id string) (_ <-chan struct{}, stop func()) { return s.watchers.watch(id) }

// Wait returns a job once it has ended.
func (s *Scheduler) Wait(ctx context.Context, job queue.Job) (queue.Job, error) {
	return s.Await(ctx, job, func(job queue.Job) bool { return job.State().Final() })
}

// Stop ends a job, and returns it once it has ended. The stop goes ahead even if ctx ends first.
func (s *Scheduler) Stop(ctx context.Context, job queue.Job, grace time.Duration) (queue.Job, error) {
	if err := s.Queue.Stop(job, grace); err != nil {
		return job, err
	}
	return s.Wait(ctx, job)
}

// Remove deletes a job that has ended, with its output and files.
func (s *Scheduler) Remove(job queue.Job) error {
	removal, err := s.Queue.Remove(job)
	if err != nil {
		return err
	}
	crash.Point("hidden")
	s.complain("delete a removed job's files yet", s.purge(removal))
	return nil
}

func (s *Scheduler) purge(removal queue.Removal) error {
	if err := s.config.Files.Remove(removal.ID); err != nil {
		return err
	}
	return s.Queue.Purge(removal, s.config.Worker.Remove)
}

// Refresh brings the usage in a running job's status up to date, or the progress of its image.
func (s *Scheduler) Refresh(job queue.Job) {
	if job.Status.Pull = s.Pull(job); !job.Running() || job.State() == worker.Created || job.IsArray() || job.LeaseEnd() != nil {
		return
	}
	if attempt, err := s.config.Worker.Attempt(attemptID(job, job.Attempt())); err == nil {
		status := attempt.Status()
		job.Status.Usage, job.Status.OutputBytes = newUsage(status.Usage), status.OutputBytes
	}
}

// launched reports whether one of a job's attempts has begun to run, or never will.
func launched(job queue.Job, number int32) bool {
	return job.Attempt() > number || job.State() != worker.Queued && job.State() != worker.Created
}

// Attempt returns one of a job's attempts, or nil if it has not run here. With wait, that is nil
// only if it never will.
func (s *Scheduler) Attempt(ctx context.Context, job queue.Job, number int32, wait bool) (_ *worker.Attempt, err error) {
	if !launched(job, number) && !wait {
		return nil, nil
	} else if job, err = s.Await(ctx, job, func(job queue.Job) bool { return launched(job, number) }); err != nil || job.BootID == "" {
		return nil, err
	}
	attempt, err := s.config.Worker.Attempt(attemptID(job, number))
	if err == nil || errors.Is(err, worker.ErrClosed) {
		return attempt, err
	}
	// The files of an attempt that wrote nothing are not synced, so a power cut can take them.
	status, unread := s.Status(job, number)
	silent := status.GetStartedAt() == nil || status.ExitCode != nil && status.GetOutputBytes() == 0
	if unread != nil || errors.Is(err, worker.ErrNotFound) && silent {
		return nil, unread
	}
	s.config.Logger.Error("cannot open a job's files", "job", job.GetId(), "error", err)
	return nil, ErrFilesLost
}

// Status returns that of one of a job's attempts.
func (s *Scheduler) Status(job queue.Job, number int32) (*jobv1.JobStatus, error) {
	if number >= job.Attempt() {
		return job.GetStatus(), nil
	}
	earlier, err := s.Queue.Earlier(job, number+1, 1)
	if len(earlier) == 0 {
		return nil, errors.Join(err, queue.ErrNotFound)
	}
	return earlier[0], nil
}
