package api

import (
	"context"
	"fmt"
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
		callerOf(ctx).audit("start", slices.Concat([]any{"job", receipt.ID}, requestDetails(receipt.Request), details)...)
	}
	launched := h.monitor.AwaitLaunch(ctx, receipt.Submitted)
	if launched.Status.GetStartFailure() == job.NotAllowed && !launched.IsArray() {
		return nil, alreadyAudited{errorf(connect.CodePermissionDenied, "%s", launched.Status.GetMessage())}
	}
	return launched.Status, nil
}

// requestDetails returns what the audit log says of a job: its command, its account, and all that it has beyond a
// plain sandbox.
func requestDetails(request *jobv1.RunJobRequest) []any {
	details := []any{"command", job.Summarize(request), "run_as", request.GetRunAs()}
	if request.GetHere() != nil {
		details = append(details, "here", fmt.Sprintf("%.1000s", request.GetWorkdir()))
	}
	if request.GetStdoutFile() != "" || request.GetStderrFile() != "" {
		details = append(details, "output_files", fmt.Sprintf("%.1000q %.1000q", request.GetStdoutFile(), request.GetStderrFile()))
	}
	if len(request.GetSecrets()) > 0 {
		details = append(details, "secrets", request.GetSecrets())
	}
	if len(request.GetSecretFiles()) > 0 {
		details = append(details, "secret_files", request.GetSecretFiles())
	}
	if request.GetHold() {
		details = append(details, "hold", true)
	}
	switch {
	case request.GetImage() != "":
		details = append(details, "runtime", request.GetRuntime(), "image", request.GetImage())
	case request.GetRootfs() != "":
		details = append(details, "runtime", request.GetRuntime(), "rootfs", request.GetRootfs())
	}
	if request.GetNetwork() == jobv1.Network_NETWORK_BRIDGE {
		details = append(details, "network", "bridge")
	}
	if len(request.GetMounts()) > 0 {
		details = append(details, "mounts", describeMounts(request.GetMounts()))
	}
	if len(request.GetDevices()) > 0 {
		details = append(details, "devices", request.GetDevices())
	}
	if request.GetGpus() > 0 {
		details = append(details, "gpus", request.GetGpus())
	}
	return details
}

func describeMounts(mounts []*jobv1.Mount) []string {
	var described []string
	for _, mount := range mounts {
		text := fmt.Sprintf("%.200s:%.200s", mount.GetSource(), mount.GetTarget())
		if mount.GetReadOnly() {
			text += ":ro"
		}
		described = append(described, text)
	}
	return described
}
