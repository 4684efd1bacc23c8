package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"connectrpc.com/connect"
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

// find returns the job that the caller means by id, as they may see it. One that is out of their
// reach is missing.
func (s *service) find(ctx context.Context, id string) (*jobv1.Job, error) {
	id = strings.ToLower(strings.TrimSpace(id))
	if len(id) < minPrefix {
		return nil, invalid("%q is no job's id: give the id, or at least its first %d characters", id, minPrefix)
	}
	caller := callerOf(ctx)
	row, err := s.Store.Find(ctx, id, caller.Reach())
	if caller.Redact(row.Job); errors.Is(err, store.ErrNotFound) {
		if other, err := s.Store.Find(ctx, id, ""); err == nil {
			s.auditDenial(ctx, "the job is another user's", "job", other.GetId())
		}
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
	warnings, err := s.Policy().Admit(callerOf(ctx).User, request)
	if err != nil {
		return nil, err
	}
	job, err := s.Scheduler.Submit(ctx, callerOf(ctx).User, request)
	if err != nil {
		return nil, err
	}
	if job.GetStatus().GetStartFailure() == jobv1.StartFailure_START_FAILURE_NOT_ALLOWED {
		return nil, audited{errorf(connect.CodePermissionDenied, "%s", job.GetStatus().GetMessage())}
	}
	s.audit(ctx, "start", "job", job.GetId(), "command", summarize(request), "run_as", request.GetRunAs())
	return &jobv1.RunJobResponse{Id: job.GetId(), Status: job.GetStatus(), Warnings: warnings}, nil
}

// summarize returns the start of a command line.
func summarize(request *jobv1.RunJobRequest) string {
	args := request.GetArgs()
	return fmt.Sprintf("%.1000s", shellescape.QuoteCommand(append([]string{request.GetProgram()}, args[:min(len(args), 500)]...)))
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
	if err := checkHolder(ctx, job, request.GetHold()); err != nil {
		return nil, err
	} else if request.GetHold() {
		if attempt, _ := s.Scheduler.Attempt(ctx, job, true); attempt != nil { // an error shows in the wait
			defer attempt.Hold()()
		}
	}
	if job, err = s.Scheduler.Wait(ctx, job.GetId()); err != nil {
		return nil, err
	}
	callerOf(ctx).Redact(job)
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
	err = s.Store.List(ctx, callerOf(ctx).Reach(), last, func(row store.Row) bool {
		if len(page.Jobs) == count || size > maxPageBytes {
			page.NextPageToken = strconv.FormatInt(last, 10)
			return false
		}
		page.Jobs, last, size = append(page.Jobs, row.Job), row.Seq, size+proto.Size(row.Job)
		return true
	})
	for _, job := range page.Jobs {
		callerOf(ctx).Redact(job)
		s.Scheduler.Refresh(job)
	}
	return page, err
}

func (s *service) RemoveJob(ctx context.Context, request *jobv1.RemoveJobRequest) (*jobv1.RemoveJobResponse, error) {
	job, err := s.find(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	if err := s.Scheduler.Remove(ctx, job); err != nil {
		return nil, err
	}
	s.audit(ctx, "remove", "job", job.GetId(), "owner", job.GetOwner())
	return &jobv1.RemoveJobResponse{}, nil
}

func (s *service) GetInfo(ctx context.Context, _ *jobv1.GetInfoRequest) (*jobv1.GetInfoResponse, error) {
	hostname, err := os.Hostname()
	p, defaults := s.Policy(), &jobv1.RunJobRequest{}
	_, _ = p.Admit(callerOf(ctx).User, defaults) // what it fills in stands, whatever it says
	return &jobv1.GetInfoResponse{
		Version: s.Version, User: callerOf(ctx).GetName(), Hostname: hostname,
		Cgroups: p.Host.Cgroups, Isolation: p.Host.Isolation == nil, Tracing: p.Host.Tracing == nil,
		RunAs: defaults.GetRunAs(), DefaultLimits: defaults.GetLimits(), Warnings: p.Warnings,
	}, err
}
