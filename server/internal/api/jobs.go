package api

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/worker"
)

const (
	minPrefix     = 8
	shownAttempts = 100
)

// lookUp returns the job that an id means, among owner's or, if that is empty, all.
func (s *service) lookUp(id, owner string) (queue.Job, error) {
	id = strings.ToLower(strings.TrimSpace(id))
	if prefix, _, _ := strings.Cut(id, "."); len(prefix) < minPrefix {
		return queue.Job{}, invalid("%.60q is no job's id: give the id, or at least its first %d characters", id, minPrefix)
	}
	job, err := s.Scheduler.Queue.Find(id, owner)
	if errors.Is(err, queue.ErrNotFound) {
		return job, notFound(id)
	}
	return job, err
}

func notFound(id string) error { return fmt.Errorf("%w: %.60q", queue.ErrNotFound, id) }

// find returns the job that the caller means by id. One that is out of their reach is missing.
func (s *service) find(ctx context.Context, id string) (queue.Job, error) {
	job, err := s.lookUp(id, callerOf(ctx).Reach())
	if errors.Is(err, queue.ErrNotFound) {
		if other, err := s.lookUp(id, ""); err == nil {
			s.auditDenial(ctx, "the job is another user's", "job", other.GetId())
		}
	}
	return job, err
}

// findOwn is find for a call that acts with the rights of the job's owner.
func (s *service) findOwn(ctx context.Context, id, action string) (queue.Job, error) {
	job, err := s.find(ctx, id)
	if caller := callerOf(ctx); err == nil && job.GetOwner() != caller.GetName() && !caller.IsAdmin() {
		return job, errorf(connect.CodePermissionDenied, "only a job's owner or an admin may %s", action)
	}
	return job, err
}

// show returns a job as the caller may see it, with its usage so far.
func (s *service) show(ctx context.Context, job queue.Job) *jobv1.Job {
	s.Scheduler.Refresh(job)
	callerOf(ctx).Redact(job.Job)
	return job.Job
}

func (s *service) StopJob(ctx context.Context, request *jobv1.StopJobRequest) (*jobv1.StopJobResponse, error) {
	grace := worker.DefaultGrace
	if request.GetGrace() != nil {
		grace = request.GetGrace().AsDuration()
	}
	if grace < 0 {
		return nil, invalid("the grace period is negative")
	}
	job, err := s.find(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	s.audit(ctx, "stop", "job", job.GetId(), "owner", job.GetOwner())
	if job, err = s.Scheduler.Stop(ctx, job, grace); err != nil {
		return nil, err
	}
	return &jobv1.StopJobResponse{Status: job.GetStatus()}, nil
}

func (s *service) QueryJob(ctx context.Context, request *jobv1.QueryJobRequest) (*jobv1.QueryJobResponse, error) {
	job, err := s.find(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	job.EarlierAttempts, err = s.Scheduler.Queue.Earlier(job, job.Attempt(), shownAttempts)
	if err == nil && job.State() == worker.Queued {
		job.Status.Waiting, err = s.Scheduler.Queue.Explain(job)
	}
	if err := errors.Join(err, s.Scheduler.Queue.Detail(&job)); err != nil {
		return nil, err
	}
	if s.Scheduler.Elsewhere(job) {
		s.refreshElsewhere(ctx, job)
	}
	st := s.show(ctx, job).GetStatus()
	return &jobv1.QueryJobResponse{State: st.State, ExitCode: st.ExitCode, Reason: st.Reason, Signal: st.Signal, Succeeded: st.Succeeded, Job: job.Job}, nil
}

func (s *service) WaitJob(ctx context.Context, request *jobv1.WaitJobRequest) (*jobv1.WaitJobResponse, error) {
	job, err := s.find(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	release, err := s.hold(ctx, job, request.GetHold())
	if err != nil {
		return nil, err
	}
	defer release()
	if job, err = s.Scheduler.Wait(ctx, job); err != nil {
		return nil, err
	} else if err := s.Scheduler.Queue.Detail(&job); err != nil {
		return nil, err
	}
	st := s.show(ctx, job).GetStatus()
	return &jobv1.WaitJobResponse{State: st.State, ExitCode: st.ExitCode, Reason: st.Reason, Signal: st.Signal, Succeeded: st.Succeeded, Job: job.Job}, nil
}

func (s *service) RemoveJob(ctx context.Context, request *jobv1.RemoveJobRequest) (*jobv1.RemoveJobResponse, error) {
	job, err := s.find(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	if err := s.Scheduler.Remove(job); err != nil {
		return nil, err
	}
	s.audit(ctx, "remove", "job", job.GetId(), "owner", job.GetOwner())
	return &jobv1.RemoveJobResponse{}, nil
}

func (s *service) GetInfo(ctx context.Context, _ *jobv1.GetInfoRequest) (*jobv1.GetInfoResponse, error) {
	hostname, err := os.Hostname()
	p := s.Policy().ForAdmission()
	defaults := p.Defaults(callerOf(ctx).User)
	info := &jobv1.GetInfoResponse{
		Version: s.Version, User: callerOf(ctx).GetName(), Hostname: hostname, Node: s.Scheduler.Queue.Node, RunAs: defaults.GetRunAs(), DefaultLimits: defaults.GetLimits(),
		RemotePools: p.RemotePools(),
	}
	if warning, _ := s.Scheduler.RestoreWarning(); warning != "" { // the rest is of use while the store is away
		info.Warnings = []string{warning}
	}
	if info.GetNode() != "" {
		return info, errors.Join(err, s.describeWorkers(info))
	}
	info.Cgroups, info.Isolation, info.Tracing = p.Host.Cgroups, p.Host.Isolation == nil, p.Host.Tracing == nil
	info.Warnings = slices.Concat(info.Warnings, p.Warnings, p.Runtimes.Warnings())
	info.Runtimes, info.Gpus, info.BridgeProblem = p.Runtimes.Describe(), p.Runtimes.GPUs(), p.BridgeProblem()
	return info, err
}
