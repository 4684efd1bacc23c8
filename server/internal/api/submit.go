package api

import (
	"context"
	"slices"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/admission"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/runner"
)

// submitHandler serves the calls that make a job.
type submitHandler struct {
	find      finder
	known     knownFields
	admission *admission.Service
	monitor   *runner.Monitor
}

func (h *submitHandler) RunJob(ctx context.Context, request *jobv1.RunJobRequest) (*jobv1.RunJobResponse, error) {
	if err := h.known.check(request); err != nil {
		return nil, err
	}
	receipt, err := h.admission.Submit(ctx, callerOf(ctx).User, request, h.find.forCaller(ctx))
	if err != nil {
		return nil, err
	}
	status, err := h.acknowledge(ctx, receipt)
	if err != nil {
		return nil, err
	}
	return &jobv1.RunJobResponse{
		Id:       receipt.ID,
		Number:   receipt.Number,
		Status:   status,
		Warnings: receipt.Warnings,
		Existed:  receipt.Existed,
	}, nil
}

func (h *submitHandler) RetryJob(ctx context.Context, request *jobv1.RetryJobRequest) (*jobv1.RetryJobResponse, error) {
	if err := h.known.check(request); err != nil {
		return nil, err
	}
	old, err := h.find.owned(ctx, request.GetId(), "retry it")
	if err != nil {
		return nil, err
	}
	receipt, err := h.admission.Retry(ctx, callerOf(ctx).User, old, request, h.find.forCaller(ctx))
	if err != nil {
		return nil, err
	}
	status, err := h.acknowledge(ctx, receipt, "retry_of", old.ID, "owner", old.Owner)
	if err != nil {
		return nil, err
	}
	return &jobv1.RetryJobResponse{Id: receipt.ID, Number: receipt.Number, Status: status}, nil
}

func (h *submitHandler) RestoreJob(ctx context.Context, request *jobv1.RestoreJobRequest) (*jobv1.RestoreJobResponse, error) {
	if err := h.known.check(request); err != nil {
		return nil, err
	}
	saved, err := h.find.owned(ctx, request.GetId(), "restore it")
	if err != nil {
		return nil, err
	}
	receipt, err := h.admission.Restore(ctx, saved, request.GetKey())
	if err != nil {
		return nil, err
	}
	status, err := h.acknowledge(ctx, receipt, "restored_from", saved.ID, "owner", saved.Owner)
	if err != nil {
		return nil, err
	}
	return &jobv1.RestoreJobResponse{Id: receipt.ID, Status: status}, nil
}

// acknowledge audits a job that has been stored, while that is launched, and returns its status after the launch.
// Its only error is for a program that was refused at once.
func (h *submitHandler) acknowledge(ctx context.Context, receipt admission.Receipt, details ...any) (*job.Status, error) {
	if !receipt.Existed {
		callerOf(ctx).audit("start", slices.Concat([]any{"job", receipt.ID}, job.AuditDetails(receipt.Request), details)...)
	}
	launched := h.monitor.AwaitLaunch(ctx, receipt.Submitted)
	if launched.IsArray() {
		return launched.Status, nil
	}
	return launched.Status, refusalOf(launched.Status)
}

// refusalOf returns the error for a job whose program its owner may not run, and nil for any other.
func refusalOf(status *job.Status) error {
	if status.GetStartFailure() != job.NotAllowed {
		return nil
	}
	return alreadyAudited{errorf(connect.CodePermissionDenied, "%s", status.GetMessage())}
}
