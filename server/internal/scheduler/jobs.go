package scheduler

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/crash"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/worker"
)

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
	var away []string
	job, err := s.Queue.Reload(job)
	if err == nil {
		job, err = s.Await(ctx, job, func(job queue.Job) bool {
			if job.State().Final() {
				return true
			}
			away = s.strandedOn(job)
			return len(away) > 0
		})
	}
	if err == nil && !job.State().Final() {
		err = fmt.Errorf("%w %s; the stop is stored, and takes effect when it returns", cluster.ErrUnreachable, strings.Join(away, ", "))
	}
	return job, err
}

// strandedOn returns the nodes that have what is left of a job or an array, if all of them are unreachable.
func (s *Scheduler) strandedOn(job queue.Job) []string {
	if job.GetStatus().GetUnreachable() {
		return []string{job.Node()}
	} else if s.member == nil || !job.IsArray() {
		return nil
	}
	names, _ := s.Queue.NodesOf(job) // the wait fails in any case if the database is away
	for _, name := range names {
		if node, _ := s.Queue.FindNode(name); node.GetState() != jobv1.Node_STATE_UNREACHABLE {
			return nil
		}
	}
	return names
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
	return s.config.Files.Deleting(func() error {
		if err := s.Depot.Remove(s.closed, removal.ID); err != nil {
			return err
		} else if s.config.Worker == nil {
			return s.Queue.Purge(removal, func(worker.ID) error { return nil })
		}
		s.config.Images.Unpin(removal.ID)
		return s.Queue.Purge(removal, s.config.Worker.Remove)
	})
}

// Refresh brings the usage in the status of an array, or of a job that is running here, up to date. It does the same for
// the progress of a job's image.
func (s *Scheduler) Refresh(job queue.Job) {
	if job.IsArray() && job.GetStatus().GetUsage() == nil {
		usage, err := s.Queue.ArrayUsage(job)
		s.complain("read an array's usage", err)
		job.Status.Usage = usage
	}
	if s.Elsewhere(job) {
		return
	}
	job.Status.Pull = s.Pull(job)
	if !job.Running() || job.State() == worker.Created || job.IsArray() || job.LeaseEnd() != nil {
		return
	}
	if attempt, err := s.attempt(attemptID(job, job.Attempt())); err == nil {
		status := attempt.Status()
		job.Status.Usage = measuredUsage(status)
		job.Status.OutputBytes = status.OutputBytes
	}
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
