package api

import (
	"context"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

func (s *service) CheckpointJob(ctx context.Context, request *jobv1.CheckpointJobRequest) (*jobv1.CheckpointJobResponse, error) {
	if err := s.checkParts(request); err != nil {
		return nil, err
	}
	job, err := s.findOwn(ctx, request.GetId(), "checkpoint it")
	if err != nil {
		return nil, err
	}
	s.audit(ctx, "checkpoint", "job", job.GetId(), "owner", job.GetOwner()) // now, since it goes ahead even if the call ends
	if job, err = s.Scheduler.Checkpoint(ctx, job); err != nil {
		return nil, err
	}
	return &jobv1.CheckpointJobResponse{Status: job.GetStatus()}, nil
}

func (s *service) RestoreJob(ctx context.Context, request *jobv1.RestoreJobRequest) (*jobv1.RestoreJobResponse, error) {
	if err := s.checkParts(request); err != nil {
		return nil, err
	}
	saved, err := s.findOwn(ctx, request.GetId(), "restore it")
	if err != nil {
		return nil, err
	}
	receipt, err := s.Scheduler.Restore(saved, request.GetKey())
	if err == nil {
		err = s.acknowledge(ctx, &receipt, "restored_from", saved.GetId(), "owner", saved.GetOwner())
	}
	if err != nil {
		return nil, err
	}
	return &jobv1.RestoreJobResponse{Id: receipt.GetId(), Status: receipt.GetStatus()}, nil
}
