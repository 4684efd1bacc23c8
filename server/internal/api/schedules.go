package api

import (
	"cmp"
	"context"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/admission"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/schedule"
)

// scheduleHandler serves the ScheduleService.
type scheduleHandler struct {
	known     knownFields
	schedules *schedule.Schedules
}

// namesSchedule is a request about one schedule.
type namesSchedule interface {
	GetName() string
	GetOwner() string
}

func ownerIn(ctx context.Context, request namesSchedule) string {
	return cmp.Or(request.GetOwner(), callerOf(ctx).GetName())
}

// visible returns a schedule that the caller may see. One that is out of their reach is missing.
func (h *scheduleHandler) visible(ctx context.Context, request namesSchedule) (schedule.Entry, error) {
	owner := ownerIn(ctx, request)
	if cmp.Or(callerOf(ctx).Reach(), owner) != owner {
		return schedule.Entry{}, schedule.NoSuch(request.GetName())
	}
	return h.schedules.Find(owner, request.GetName())
}

// owned is visible for a call that only the schedule's owner and admins may make. action completes "only its owner may".
func (h *scheduleHandler) owned(ctx context.Context, request namesSchedule, action string) (schedule.Entry, error) {
	c := callerOf(ctx)
	e, err := h.visible(ctx, request)
	if err == nil && ownerIn(ctx, request) != c.GetName() && !c.IsAdmin() {
		return e, errorf(connect.CodePermissionDenied, "only a schedule's owner or an admin may %s", action)
	}
	return e, err
}

// startable is owned for a call that leads to new jobs, which may run outside any sandbox.
func (h *scheduleHandler) startable(ctx context.Context, request namesSchedule, action string) (schedule.Entry, error) {
	e, err := h.owned(ctx, request, action)
	if err != nil {
		return e, err
	}
	whole, err := h.schedules.Whole(e)
	for _, jobRequest := range admission.RequestsOf(whole) {
		err = cmp.Or(err, callerOf(ctx).CheckActsAs(job.HereAccount(jobRequest)))
	}
	return e, err
}

func auditSchedule(ctx context.Context, action string, request namesSchedule, details ...any) {
	callerOf(ctx).audit(action, append([]any{"schedule", request.GetName(), "owner", ownerIn(ctx, request)}, details...)...)
}

func (h *scheduleHandler) AddSchedule(ctx context.Context, request *jobv1.AddScheduleRequest) (*jobv1.AddScheduleResponse, error) {
	if err := h.known.check(request); err != nil {
		return nil, err
	}
	c := callerOf(ctx)
	asked := request.GetSchedule()
	if ownerIn(ctx, asked) != c.GetName() {
		return nil, errorf(connect.CodePermissionDenied, "a schedule belongs to whoever adds it, so it takes no other owner")
	}
	warnings, err := h.schedules.Add(ctx, c.User, asked, request.GetReplace())
	if err != nil {
		return nil, err
	}
	e, err := h.visible(ctx, asked)
	if err != nil {
		return nil, err
	}
	added, err := h.schedules.Summary(e)
	auditSchedule(ctx, "add-schedule", asked, "runs", added.GetSummary())
	return &jobv1.AddScheduleResponse{Schedule: added, Warnings: warnings}, err
}

func (h *scheduleHandler) ListSchedules(ctx context.Context, request *jobv1.ListSchedulesRequest) (*jobv1.ListSchedulesResponse, error) {
	reach := callerOf(ctx).Reach()
	owner := cmp.Or(request.GetOwner(), reach)
	if reach != "" && owner != reach {
		return &jobv1.ListSchedulesResponse{}, nil
	}
	schedules, err := h.schedules.List(owner)
	return &jobv1.ListSchedulesResponse{Schedules: schedules}, err
}

func (h *scheduleHandler) GetSchedule(ctx context.Context, request *jobv1.GetScheduleRequest) (*jobv1.GetScheduleResponse, error) {
	e, err := h.visible(ctx, request)
	if err != nil {
		return nil, err
	}
	shown, err := h.schedules.Summary(e)
	if err != nil {
		return nil, err
	}
	whole, err := h.schedules.Whole(e)
	if err != nil {
		return nil, err
	}
	redactSchedule(ctx, whole)
	shown.Job = whole.GetJob()
	shown.Flow = whole.GetFlow()
	runs, err := h.schedules.Runs(e)
	return &jobv1.GetScheduleResponse{Schedule: shown, Runs: runs}, err
}

// redactSchedule takes out of a schedule the variables that it has captured, and what else the caller may not see.
func redactSchedule(ctx context.Context, whole *jobv1.Schedule) {
	c := callerOf(ctx)
	for _, request := range admission.RequestsOf(whole) {
		request.Here = job.WithoutCaptured(request).GetHere()
		c.Redact(&jobv1.Job{Owner: whole.GetOwner(), Request: request})
	}
	if c.SeesVariablesOf(whole.GetOwner()) {
		return
	}
	for _, step := range whole.GetFlow().GetSteps() {
		step.Params = nil
		step.Fingerprint = nil
	}
}

func (h *scheduleHandler) RunSchedule(ctx context.Context, request *jobv1.RunScheduleRequest) (*jobv1.RunScheduleResponse, error) {
	e, err := h.startable(ctx, request, "run it")
	if err != nil {
		return nil, err
	}
	run, err := h.schedules.RunNow(ctx, e)
	if err != nil {
		return nil, err
	}
	auditSchedule(ctx, "run-schedule", request)
	return &jobv1.RunScheduleResponse{Run: run}, nil
}

func (h *scheduleHandler) PauseSchedule(ctx context.Context, request *jobv1.PauseScheduleRequest) (*jobv1.PauseScheduleResponse, error) {
	e, err := h.visible(ctx, request)
	if err != nil {
		return nil, err
	}
	e, err = h.schedules.SetPaused(e, true)
	if err != nil {
		return nil, err
	}
	auditSchedule(ctx, "pause-schedule", request)
	summary, err := h.schedules.Summary(e)
	return &jobv1.PauseScheduleResponse{Schedule: summary}, err
}

func (h *scheduleHandler) ResumeSchedule(ctx context.Context, request *jobv1.ResumeScheduleRequest) (*jobv1.ResumeScheduleResponse, error) {
	e, err := h.startable(ctx, request, "resume it")
	if err != nil {
		return nil, err
	}
	e, err = h.schedules.SetPaused(e, false)
	if err != nil {
		return nil, err
	}
	auditSchedule(ctx, "resume-schedule", request)
	summary, err := h.schedules.Summary(e)
	return &jobv1.ResumeScheduleResponse{Schedule: summary}, err
}

func (h *scheduleHandler) RemoveSchedule(ctx context.Context, request *jobv1.RemoveScheduleRequest) (*jobv1.RemoveScheduleResponse, error) {
	e, err := h.owned(ctx, request, "remove it")
	if err != nil {
		return nil, err
	}
	if err := h.schedules.Remove(ctx, e); err != nil {
		return nil, err
	}
	auditSchedule(ctx, "remove-schedule", request)
	return &jobv1.RemoveScheduleResponse{}, nil
}
