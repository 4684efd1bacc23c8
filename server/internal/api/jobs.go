package api

import (
	"context"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/artifacts"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/worker"
)

// shownAttempts is how many of a job's earlier attempts QueryJob returns.
const shownAttempts = 100

// jobHandler serves the calls that read, await, stop, requeue and remove jobs.
type jobHandler struct {
	find      finder
	view      viewer
	jobs      *queue.Jobs
	members   *queue.Members
	events    *queue.Events
	pools     *queue.Pools
	stops     *queue.Stops
	holds     *artifacts.Holds
	collector *artifacts.Collector
}

func (h *jobHandler) QueryJob(ctx context.Context, request *jobv1.QueryJobRequest) (*jobv1.QueryJobResponse, error) {
	j, err := h.find.visible(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	if j.State() == job.Queued {
		if err := h.describeWait(j); err != nil {
			return nil, err
		}
	}
	if request.GetQueuedIndexes() && j.Status.GetArray().GetQueued() > 0 {
		j.Status.Array.QueuedIndexes, err = h.members.QueuedIndexes(j)
		if err != nil {
			return nil, err
		}
	}
	h.view.monitor.RefreshFromPeer(ctx, j)
	details, err := h.jobs.Details(j)
	if err != nil {
		return nil, err
	}
	shown := h.view.show(ctx, details)
	if request.GetCapturedVariables() {
		addCaptured(ctx, shown, details)
	}
	shown.EarlierAttempts, err = h.jobs.Earlier(j, shownAttempts)
	if err != nil {
		return nil, err
	}
	status := shown.GetStatus()
	return &jobv1.QueryJobResponse{
		State:     status.GetState(),
		ExitCode:  status.ExitCode,
		Reason:    status.GetReason(),
		Signal:    status.GetSignal(),
		Succeeded: status.GetSucceeded(),
		Job:       shown,
	}, nil
}

// describeWait adds to a queued job's status why it waits, and for how long it may.
func (h *jobHandler) describeWait(j queue.Job) (err error) {
	j.Status.Waiting, err = h.pools.Explain(j)
	if err != nil {
		return err
	}
	forecast, err := h.pools.Predict(j)
	j.Status.Place = int32(forecast.Place)
	j.Status.EstimatedStartAt = job.Timestamp(forecast.Start)
	return err
}

func (h *jobHandler) WaitJob(ctx context.Context, request *jobv1.WaitJobRequest) (*jobv1.WaitJobResponse, error) {
	j, err := h.find.visible(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	release, err := holdIfAsked(ctx, h.holds, j, request.GetHold())
	if err != nil {
		return nil, err
	}
	defer release()
	j, err = h.jobs.Wait(ctx, j)
	if err != nil {
		return nil, err
	}
	shown, err := h.view.load(ctx, j)
	if err != nil {
		return nil, err
	}
	status := shown.GetStatus()
	return &jobv1.WaitJobResponse{
		State:     status.GetState(),
		ExitCode:  status.ExitCode,
		Reason:    status.GetReason(),
		Signal:    status.GetSignal(),
		Succeeded: status.GetSucceeded(),
		Job:       shown,
	}, nil
}

// holdIfAsked counts the caller as the reader that a job waits for. Only its owner may be that, since anyone else
// could stall the job, or let its output be overwritten.
func holdIfAsked(ctx context.Context, holds *artifacts.Holds, j queue.Job, asked bool) (release func(), _ error) {
	if !asked {
		return func() {}, nil
	}
	if j.Owner != callerOf(ctx).GetName() {
		return nil, errorf(connect.CodePermissionDenied, "only a job's owner may hold its output")
	}
	return holds.Hold(ctx, j), nil
}

func (h *jobHandler) StopJob(ctx context.Context, request *jobv1.StopJobRequest) (*jobv1.StopJobResponse, error) {
	grace, err := parseGrace(request.GetGrace())
	if err != nil {
		return nil, err
	}
	j, err := h.find.visible(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	callerOf(ctx).audit("stop", "job", j.ID, "owner", j.Owner)
	if request.GetNoWait() {
		j, err = h.stops.Begin(j, grace)
	} else {
		j, err = h.stops.Stop(ctx, j, grace)
	}
	if err != nil {
		return nil, err
	}
	return &jobv1.StopJobResponse{Status: j.Status}, nil
}

func (h *jobHandler) RequeueJob(ctx context.Context, request *jobv1.RequeueJobRequest) (*jobv1.RequeueJobResponse, error) {
	grace, err := parseGrace(request.GetGrace())
	if err != nil {
		return nil, err
	}
	j, err := h.find.owned(ctx, request.GetId(), "requeue it")
	if err != nil {
		return nil, err
	}
	if err := h.stops.Requeue(j, grace, request.GetHold()); err != nil {
		return nil, err
	}
	callerOf(ctx).audit("requeue", "job", j.ID, "owner", j.Owner)
	return &jobv1.RequeueJobResponse{}, nil
}

func parseGrace(grace *durationpb.Duration) (time.Duration, error) {
	switch {
	case grace == nil:
		return worker.DefaultGrace, nil
	case grace.AsDuration() < 0:
		return 0, invalid("the grace period is negative")
	}
	return grace.AsDuration(), nil
}

func (h *jobHandler) RemoveJob(ctx context.Context, request *jobv1.RemoveJobRequest) (*jobv1.RemoveJobResponse, error) {
	j, err := h.find.visible(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	if err := h.collector.Remove(ctx, j); err != nil {
		return nil, err
	}
	callerOf(ctx).audit("remove", "job", j.ID, "owner", j.Owner)
	return &jobv1.RemoveJobResponse{}, nil
}
