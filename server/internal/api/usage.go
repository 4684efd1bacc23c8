package api

import (
	"context"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/artifacts"
	"github.com/jobd/jobd/server/internal/runner"
)

// usageHandler serves what jobs have consumed.
type usageHandler struct {
	find    finder
	logs    *artifacts.Logs
	monitor *runner.Monitor
}

func (h *usageHandler) GetJobUsage(ctx context.Context, request *jobv1.GetJobUsageRequest) (*jobv1.GetJobUsageResponse, error) {
	j, err := h.find.visible(ctx, request.GetId())
	attempt := request.GetAttempt()
	switch {
	case err != nil:
		return nil, err
	case j.IsArray():
		return nil, invalid("an array has no usage of its own; ask for a member's, as ID.INDEX")
	case attempt < 0 || attempt > j.Attempt():
		return nil, errorf(connect.CodeNotFound, "the job has no attempt %d", attempt)
	case attempt == 0:
		attempt = latestBegun(j)
	}
	samples, err := h.logs.Samples(ctx, j, attempt)
	return &jobv1.GetJobUsageResponse{Attempt: attempt, Samples: samples}, err
}

func (h *usageHandler) ListUsage(ctx context.Context, request *jobv1.ListUsageRequest) (*jobv1.ListUsageResponse, error) {
	var only string
	if request.GetId() != "" {
		j, err := h.find.visible(ctx, request.GetId())
		if err != nil {
			return nil, err
		}
		only = j.ID
	}
	running, err := h.monitor.ListUsage(ctx, callerOf(ctx).Reach(), only)
	return &jobv1.ListUsageResponse{Jobs: running}, err
}
