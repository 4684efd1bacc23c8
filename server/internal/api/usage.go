package api

import (
	"context"
	"fmt"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/scheduler"
)

func (s *service) GetJobUsage(ctx context.Context, request *jobv1.GetJobUsageRequest) (*jobv1.GetJobUsageResponse, error) {
	job, err := s.find(ctx, request.GetId())
	response := &jobv1.GetJobUsageResponse{Attempt: request.GetAttempt()}
	switch {
	case err != nil:
		return nil, err
	case job.IsArray():
		return nil, invalid("an array has no usage of its own; ask for a member's, as ID.INDEX")
	case response.GetAttempt() < 0 || response.GetAttempt() > job.Attempt():
		return nil, errorf(connect.CodeNotFound, "the job has no attempt %d", response.GetAttempt())
	case response.GetAttempt() == 0:
		response.Attempt = latestBegun(job)
	}
	attempt, err := s.Scheduler.Attempt(ctx, job, response.GetAttempt(), false)
	if attempt != nil {
		response.Samples = scheduler.Samples(attempt, 0)
	}
	return response, err
}

func (s *service) ListUsage(ctx context.Context, request *jobv1.ListUsageRequest) (*jobv1.ListUsageResponse, error) {
	only, reach, response := "", callerOf(ctx).Reach(), &jobv1.ListUsageResponse{}
	if request.GetId() != "" {
		job, err := s.find(ctx, request.GetId())
		if err != nil {
			return nil, err
		}
		only = job.GetId()
	}
	jobs, err := s.Scheduler.Queue.Running(reach)
	for _, job := range jobs {
		if only != "" && only != job.GetId() && only != job.Root {
			continue
		}
		// One that has just ended, or been removed, is left out.
		attempt, _ := s.Scheduler.Attempt(ctx, job, job.Attempt(), false)
		if attempt == nil || s.Scheduler.Queue.Detail(&job) != nil {
			continue
		}
		if request, samples := job.GetRequest(), scheduler.Samples(attempt, 2); len(samples) > 0 {
			response.Jobs = append(response.Jobs, &jobv1.RunningJob{
				Id: job.GetId(), Owner: job.GetOwner(), Name: request.GetName(), Command: fmt.Sprintf("%.200s", summarize(request)),
				Limits: request.GetLimits(), StartedAt: job.GetStatus().GetStartedAt(), Previous: samples[0], Latest: samples[len(samples)-1],
			})
		}
	}
	return response, err
}
