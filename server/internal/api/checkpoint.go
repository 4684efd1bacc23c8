package api

import (
	"context"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/runner"
)

// checkpointHandler saves running jobs. [submitHandler] restores them.
type checkpointHandler struct {
	find    finder
	known   knownFields
	control *runner.Control
}

func (h *checkpointHandler) CheckpointJob(ctx context.Context, request *jobv1.CheckpointJobRequest) (*jobv1.CheckpointJobResponse, error) {
	if err := h.known.check(request); err != nil {
		return nil, err
	}
	j, err := h.find.owned(ctx, request.GetId(), "checkpoint it")
	if err != nil {
		return nil, err
	}
	// The record comes first, since the checkpoint goes ahead even if the call ends.
	callerOf(ctx).audit("checkpoint", "job", j.ID, "owner", j.Owner)
	j, err = h.control.Checkpoint(ctx, j)
	if err != nil {
		return nil, err
	}
	return &jobv1.CheckpointJobResponse{Status: j.Status}, nil
}
