package api

import (
	"context"
	"fmt"
	"slices"

	"al.essio.dev/pkg/shellescape"
	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/scheduler"
)

func (s *service) RunJob(ctx context.Context, request *jobv1.RunJobRequest) (*jobv1.RunJobResponse, error) {
	parts := []proto.Message{
		request, request.GetLimits(), request.GetArray(), request.GetTerminal(), request.GetTimeout(), request.GetDelay(), request.GetRetryDelay(), request.GetStartAt(),
	}
	for _, mount := range request.GetMounts() {
		parts = append(parts, mount)
	}
	if err := s.checkParts(parts...); err != nil {
		return nil, err
	}
	receipt, err := s.Scheduler.Submit(ctx, callerOf(ctx).User, request, func(id string) (queue.Job, error) { return s.find(ctx, id) })
	if err == nil {
		err = s.acknowledge(ctx, &receipt)
	}
	if err != nil {
		return nil, err
	}
	return &jobv1.RunJobResponse{Id: receipt.GetId(), Status: receipt.GetStatus(), Warnings: receipt.Warnings, Existed: receipt.Existed}, nil
}

// checkParts refuses a request, given as all the messages in it, that has more than this server understands.
func (s *service) checkParts(parts ...proto.Message) error {
	for _, part := range parts {
		if len(part.ProtoReflect().GetUnknown()) > 0 {
			return invalid("the request has a field that this server (%s) does not know, and would not honour", s.Version)
		}
		// JSON has no form for such a time, so every answer that held this job would fail.
		if time, ok := part.(interface{ IsValid() bool }); ok && part.ProtoReflect().IsValid() && !time.IsValid() {
			return invalid("a time in the request is out of range")
		}
	}
	return nil
}

func (s *service) RetryJob(ctx context.Context, request *jobv1.RetryJobRequest) (*jobv1.RetryJobResponse, error) {
	old, err := s.findOwn(ctx, request.GetId(), "retry it")
	if err != nil {
		return nil, err
	}
	receipt, err := s.Scheduler.Retry(ctx, old, request)
	if err == nil {
		err = s.acknowledge(ctx, &receipt, "retry_of", old.GetId(), "owner", old.GetOwner())
	}
	if err != nil {
		return nil, err
	}
	return &jobv1.RetryJobResponse{Id: receipt.GetId(), Status: receipt.GetStatus()}, nil
}

// acknowledge records a job that is stored, while that is launched, and brings the receipt up to date with the launch.
// Its only error is for a program that was refused at once.
func (s *service) acknowledge(ctx context.Context, receipt *scheduler.Receipt, details ...any) error {
	if request := receipt.Request; !receipt.Existed {
		basics := []any{"job", receipt.GetId(), "command", summarize(request), "run_as", request.GetRunAs()}
		s.audit(ctx, "start", slices.Concat(basics, surroundings(request), details)...)
	}
	receipt.Job = s.Scheduler.AwaitLaunch(ctx, *receipt)
	if receipt.GetStatus().GetStartFailure() == jobv1.StartFailure_START_FAILURE_NOT_ALLOWED && !receipt.IsArray() {
		return audited{errorf(connect.CodePermissionDenied, "%s", receipt.GetStatus().GetMessage())}
	}
	return nil
}

// surroundings returns the details to record of a job that has more than the host's files.
func surroundings(request *jobv1.RunJobRequest) (details []any) {
	if request.GetImage() != "" {
		details = append(details, "runtime", request.GetRuntime(), "image", request.GetImage())
	} else if request.GetRootfs() != "" {
		details = append(details, "runtime", request.GetRuntime(), "rootfs", request.GetRootfs())
	}
	if request.GetNetwork() == jobv1.Network_NETWORK_BRIDGE {
		details = append(details, "network", "bridge")
	}
	var mounts []string
	for _, mount := range request.GetMounts() {
		mounts = append(mounts, fmt.Sprintf("%.200s:%.200s%s", mount.GetSource(), mount.GetTarget(), map[bool]string{true: ":ro"}[mount.GetReadOnly()]))
	}
	if mounts != nil {
		details = append(details, "mounts", mounts)
	}
	if len(request.GetDevices()) > 0 {
		details = append(details, "devices", request.GetDevices())
	}
	if request.GetGpus() > 0 {
		details = append(details, "gpus", request.GetGpus())
	}
	return details
}

// command is what the requests to run a job and to run something inside one have in common.
type command interface {
	GetProgram() string
	GetArgs() []string
}

// summarize returns the start of a command line.
func summarize(request command) string {
	words := request.GetArgs()[:min(len(request.GetArgs()), 500)]
	if request.GetProgram() != "" {
		words = append([]string{request.GetProgram()}, words...)
	}
	return fmt.Sprintf("%.1000s", shellescape.QuoteCommand(words))
}
