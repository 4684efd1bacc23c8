package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/worker"
)

func isCheckpointed(job queue.Job) bool {
	return job.GetStatus().GetReason() == jobv1.EndReason_END_REASON_CHECKPOINTED
}

// Checkpoint saves a running job, and returns it once its end is stored. To do so again changes nothing.
func (s *Scheduler) Checkpoint(ctx context.Context, job queue.Job) (queue.Job, error) {
	switch {
	case job.IsArray() || job.IsMember():
		return job, fmt.Errorf("%w is an array or a member of one, and only a plain job can be checkpointed", queue.ErrState)
	case job.State() == worker.Queued:
		return job, fmt.Errorf("%w is still queued, so there is nothing to checkpoint", queue.ErrState)
	case job.GetRequest().GetGpus() > 0:
		return job, fmt.Errorf("%w has GPUs, whose state no checkpoint holds", queue.ErrState)
	}
	job, peer, err := s.Runner(ctx, job)
	if err != nil {
		return job, err
	} else if peer != nil {
		if _, err := peer.CheckpointJob(ctx, &jobv1.CheckpointJobRequest{Id: job.GetId()}); err != nil {
			return job, peer.Explain(ctx, err)
		}
		return s.Wait(ctx, job)
	}
	// An earlier call may have it saved at any point here, even one that an earlier jobd took.
	job, attempt, err := s.running(ctx, job, "checkpoint")
	if isCheckpointed(job) {
		return job, nil
	} else if err != nil {
		return job, err
	}
	if _, err := s.config.Policy().Runtimes.Choose(job.GetStatus().GetRuntime(), nil, worker.Capabilities{Checkpoint: true}); err != nil {
		return job, err
	}
	if err := s.pinImage(job); err != nil {
		return job, err
	}
	_, err = attempt.Checkpoint(ctx)
	if err != nil && attempt.Status().Reason != worker.Checkpointed {
		return job, err
	}
	return s.Wait(ctx, job)
}

// Restore stores a job that goes on from another's checkpoint, as its owner's entry now allows.
func (s *Scheduler) Restore(saved queue.Job, key string) (Receipt, error) {
	owner, err := s.config.Policy().Find(saved.GetOwner(), true)
	if err := cmp.Or(err, owner.Require(policy.Start)); err != nil {
		return Receipt{}, err
	} else if !isCheckpointed(saved) {
		return Receipt{}, fmt.Errorf("%w has no checkpoint to restore; jobc checkpoint makes one of a running job", queue.ErrState)
	}
	order, err := s.reorder(saved, &jobv1.RetryJobRequest{Key: key})
	if err != nil {
		return Receipt{}, err
	}
	order.RetryOf, order.RestoredFrom, order.Fingerprint = "", saved.GetId(), fingerprint(&jobv1.RestoreJobRequest{Id: saved.GetId(), Key: key})
	// All that it waited for has ended, and its inputs are among the files that the checkpoint brings.
	request := order.Request
	request.After, request.AfterAny, request.Upload = nil, slices.Clone(request.GetInputFrom()), ""
	request.Runtime, request.Pull = saved.GetStatus().GetRuntime(), false
	return s.place(owner, order, func(id string) (queue.Job, error) {
		job, err := s.Queue.Find(id, owner.Reach())
		if errors.Is(err, queue.ErrNotFound) {
			return job, fmt.Errorf("%w read the files of job %s, which has been removed", queue.ErrState, id)
		}
		return job, err
	}, nil)
}

// keepCheckpoint keeps the job that an order is restored from, if any, until the new one has ended,
// and has that run on the node which has the checkpoint.
func (s *Scheduler) keepCheckpoint(order *queue.Order) error {
	if order.RestoredFrom == "" {
		return nil
	}
	saved, err := s.Queue.Find(order.RestoredFrom, "")
	if errors.Is(err, queue.ErrNotFound) {
		return fmt.Errorf("%w was restored from job %s, which has been removed", queue.ErrState, order.RestoredFrom)
	}
	order.After, order.Needs = append(order.After, queue.Dependency{On: saved, Files: true}), order.Needs.On(saved.Node())
	return err
}
