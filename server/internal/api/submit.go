package api

import (
	"context"
	"fmt"

	"al.essio.dev/pkg/shellescape"
	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/scheduler"
)

func (s *service) RunJob(ctx context.Context, request *jobv1.RunJobRequest) (*jobv1.RunJobResponse, error) {
	for _, part := range []proto.Message{request, request.GetLimits(), request.GetArray(), request.GetTerminal(),
		request.GetTimeout(), request.GetDelay(), request.GetRetryDelay(), request.GetStartAt()} {
		if len(part.ProtoReflect().GetUnknown()) > 0 {
			return nil, invalid("the request has a field that this server (%s) does not know, and would not honour", s.Version)
		}
		// JSON has no form for such a time, so every answer that held this job would fail.
		if time, ok := part.(interface{ IsValid() bool }); ok && part.ProtoReflect().IsValid() && !time.IsValid() {
			return nil, invalid("a time in the request is out of range")
		}
	}
	receipt, err := s.Scheduler.Submit(ctx, callerOf(ctx).User, request, func(id string) (queue.Job, error) { return s.find(ctx, id) })
	if err == nil {
		err = s.acknowledge(ctx, receipt)
	}
	if err != nil {
		return nil, err
	}
	return &jobv1.RunJobResponse{Id: receipt.GetId(), Status: receipt.GetStatus(), Warnings: receipt.Warnings, Existed: receipt.Existed}, nil
}

func (s *service) RetryJob(ctx context.Context, request *jobv1.RetryJobRequest) (*jobv1.RetryJobResponse, error) {
	old, err := s.findOwn(ctx, request.GetId(), "retry it")
	if err != nil {
		return nil, err
	}
	receipt, err := s.Scheduler.Retry(ctx, old, request)
	if err == nil {
		err = s.acknowledge(ctx, receipt, "retry_of", old.GetId(), "owner", old.GetOwner())
	}
	if err != nil {
		return nil, err
	}
	return &jobv1.RetryJobResponse{Id: receipt.GetId(), Status: receipt.GetStatus()}, nil
}

// acknowledge records a job that is stored. Its only error is for a program that was refused at once.
func (s *service) acknowledge(ctx context.Context, job scheduler.Receipt, details ...any) error {
	if job.GetStatus().GetStartFailure() == jobv1.StartFailure_START_FAILURE_NOT_ALLOWED && !job.IsArray() {
		return audited{errorf(connect.CodePermissionDenied, "%s", job.GetStatus().GetMessage())}
	}
	if request := job.Request; !job.Existed {
		s.audit(ctx, "start", append([]any{"job", job.GetId(), "command", summarize(request), "run_as", request.GetRunAs()}, details...)...)
	}
	return nil
}

// summarize returns the start of a command line.
func summarize(request *jobv1.RunJobRequest) string {
	args := request.GetArgs()
	return fmt.Sprintf("%.1000s", shellescape.QuoteCommand(append([]string{request.GetProgram()}, args[:min(len(args), 500)]...)))
}
