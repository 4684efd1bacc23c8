package api

import (
	"context"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/admission"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/runner"
)

// steerHandler serves the calls that change a job on its way: edits, pauses, moves and signals.
type steerHandler struct {
	find      finder
	view      viewer
	known     knownFields
	admission *admission.Service
	pauses    *queue.Pauses
	edits     *queue.Edits
	control   *runner.Control
}

func (h *steerHandler) EditJob(ctx context.Context, request *jobv1.EditJobRequest) (*jobv1.EditJobResponse, error) {
	if err := h.known.check(request); err != nil {
		return nil, err
	}
	j, err := h.find.owned(ctx, request.GetId(), "edit it")
	if err != nil {
		return nil, err
	}
	c := callerOf(ctx)
	changes := admission.Changes{Set: request.GetChanges(), Unset: request.GetUnset()}
	receipt, err := h.admission.Edit(ctx, c.User, j, changes, h.find.forCaller(ctx))
	if err != nil {
		return nil, err
	}
	details := []any{"job", j.ID, "owner", j.Owner, "fields", changes.Fields()}
	c.audit("edit", append(details, job.AuditDetails(receipt.Request)...)...)

	shown, err := h.view.load(ctx, receipt.Job)
	if err != nil {
		return nil, err
	}
	return &jobv1.EditJobResponse{Job: shown, Warnings: receipt.Warnings}, nil
}

func (h *steerHandler) PauseJob(ctx context.Context, request *jobv1.PauseJobRequest) (*jobv1.PauseJobResponse, error) {
	if request.GetQueuedOnly() {
		return h.hold(ctx, request.GetId())
	}
	status, err := h.setPaused(ctx, request.GetId(), "pause", true)
	if err != nil {
		return nil, err
	}
	return &jobv1.PauseJobResponse{Status: status}, nil
}

func (h *steerHandler) hold(ctx context.Context, id string) (*jobv1.PauseJobResponse, error) {
	j, err := h.find.visible(ctx, id)
	if err != nil {
		return nil, err
	}
	j, err = h.pauses.Hold(j)
	if err != nil {
		return nil, err
	}
	callerOf(ctx).audit("pause", "job", j.ID, "owner", j.Owner)
	return &jobv1.PauseJobResponse{Status: j.Status}, nil
}

func (h *steerHandler) ResumeJob(ctx context.Context, request *jobv1.ResumeJobRequest) (*jobv1.ResumeJobResponse, error) {
	status, err := h.setPaused(ctx, request.GetId(), "resume", false)
	if err != nil {
		return nil, err
	}
	return &jobv1.ResumeJobResponse{Status: status}, nil
}

func (h *steerHandler) setPaused(ctx context.Context, id, action string, paused bool) (*job.Status, error) {
	j, err := h.find.visible(ctx, id)
	if err != nil {
		return nil, err
	}
	if err := h.pauses.Ask(j, paused); err != nil {
		return nil, err
	}
	callerOf(ctx).audit(action, "job", j.ID, "owner", j.Owner)
	j, err = h.pauses.Await(ctx, j, paused)
	return j.Status, err
}

func (h *steerHandler) MoveJobFirst(ctx context.Context, request *jobv1.MoveJobFirstRequest) (*jobv1.MoveJobFirstResponse, error) {
	j, err := h.find.visible(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	j, err = h.edits.MoveFirst(j)
	if err != nil {
		return nil, err
	}
	callerOf(ctx).audit("first", "job", j.ID, "owner", j.Owner)
	return &jobv1.MoveJobFirstResponse{Status: j.Status}, nil
}

func (h *steerHandler) SignalJob(ctx context.Context, request *jobv1.SignalJobRequest) (*jobv1.SignalJobResponse, error) {
	signal, err := job.ParseSignal(request)
	if err != nil {
		return nil, err
	}
	j, err := h.find.owned(ctx, request.GetId(), "signal it")
	if err != nil {
		return nil, err
	}
	if err := h.control.Signal(ctx, j, signal); err != nil {
		return nil, err
	}
	callerOf(ctx).audit("signal", "job", j.ID, "owner", j.Owner, "signal", int(signal.Number), "all_processes", signal.All)
	return &jobv1.SignalJobResponse{}, nil
}
