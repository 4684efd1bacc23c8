package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
)

const (
	minPrefix       = 8
	maxName         = 256
	defaultPageSize = 100
	maxPageSize     = 1000
	maxPageBytes    = 2 << 20 // with one more job, still under gRPC's usual 4 MiB
)

// find returns the job that the caller means by id.
func (s *service) find(ctx context.Context, id string) (*jobv1.Job, error) {
	id = strings.ToLower(strings.TrimSpace(id))
	if len(id) < minPrefix {
		return nil, invalid("%q is no job's id: give the id, or at least its first %d characters", id, minPrefix)
	}
	row, err := s.Store.Find(ctx, id, "")
	if errors.Is(err, store.ErrNotFound) {
		return nil, fmt.Errorf("%w: %.40q", err, id)
	}
	return row.Job, err
}

func (s *service) RunJob(ctx context.Context, request *jobv1.RunJobRequest) (*jobv1.RunJobResponse, error) {
	if len(request.GetName()) > maxName {
		return nil, invalid("the name is longer than the limit of %d bytes", maxName)
	}
	if len(request.ProtoReflect().GetUnknown())+len(request.GetLimits().ProtoReflect().GetUnknown()) > 0 {
		return nil, invalid("the request has a field that this server (%s) does not know, and would not honour", s.Version)
	}
	warnings := s.Defaults.apply(request)
	job, err := s.Scheduler.Submit(ctx, callerOf(ctx), request)
	if err != nil {
		return nil, err
	}
	s.Logger.Info("job submitted", "job", job.GetId(), "user", job.GetOwner(), "program", request.GetProgram())
	return &jobv1.RunJobResponse{Id: job.GetId(), Status: job.GetStatus(), Warnings: warnings}, nil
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
	if job, err = s.Scheduler.Stop(ctx, job.GetId(), grace); err != nil {
		return nil, err
	}
	return &jobv1.StopJobResponse{Status: job.GetStatus()}, nil
}

func (s *service) QueryJob(ctx context.Context, request *jobv1.QueryJobRequest) (*jobv1.QueryJobResponse, error) {
	job, err := s.find(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	s.Scheduler.Refresh(job)
	st := job.GetStatus()
	return &jobv1.QueryJobResponse{State: st.State, ExitCode: st.ExitCode, Reason: st.Reason, Signal: st.Signal, Succeeded: st.Succeeded, Job: job}, nil
}

func (s *service) WaitJob(ctx context.Context, request *jobv1.WaitJobRequest) (*jobv1.WaitJobResponse, error) {
	job, err := s.find(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	if job, err = s.Scheduler.Wait(ctx, job.GetId()); err != nil {
		return nil, err
	}
	st := job.GetStatus()
	return &jobv1.WaitJobResponse{State: st.State, ExitCode: st.ExitCode, Reason: st.Reason, Signal: st.Signal, Succeeded: st.Succeeded, Job: job}, nil
}

func (s *service) ListJobs(ctx context.Context, request *jobv1.ListJobsRequest) (*jobv1.ListJobsResponse, error) {
	last, err := strconv.ParseInt(cmp.Or(request.GetPageToken(), "0"), 10, 64)
	if err != nil || request.GetPageSize() < 0 {
		return nil, invalid("the page size is negative, or the page token is not from an earlier page")
	}
	count, size := min(int(cmp.Or(request.GetPageSize(), defaultPageSize)), maxPageSize), 0
	page := &jobv1.ListJobsResponse{}
	err = s.Store.List(ctx, "", last, func(row store.Row) bool {
		if len(page.Jobs) == count || size > maxPageBytes {
			page.NextPageToken = strconv.FormatInt(last, 10)
			return false
		}
		page.Jobs, last, size = append(page.Jobs, row.Job), row.Seq, size+proto.Size(row.Job)
		return true
	})
	for _, job := range page.Jobs {
		s.Scheduler.Refresh(job)
	}
	return page, err
}

func (s *service) RemoveJob(ctx context.Context, request *jobv1.RemoveJobRequest) (*jobv1.RemoveJobResponse, error) {
	job, err := s.find(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	return &jobv1.RemoveJobResponse{}, s.Scheduler.Remove(ctx, job)
}

func (s *service) GetInfo(ctx context.Context, _ *jobv1.GetInfoRequest) (*jobv1.GetInfoResponse, error) {
	hostname, err := os.Hostname()
	d := s.Defaults
	return &jobv1.GetInfoResponse{
		Version: s.Version, User: callerOf(ctx), Hostname: hostname,
		Cgroups: d.Host.Cgroups, Isolation: d.Host.Isolation == nil, Tracing: d.Host.Tracing == nil,
		RunAs: d.RunAs, DefaultLimits: d.Limits, Warnings: d.Warnings,
	}, err
}
