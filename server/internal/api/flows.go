package api

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/admission"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/queue"
)

// flowHandler serves the FlowService.
type flowHandler struct {
	known  knownFields
	flows  *admission.Flows
	images *admission.Images
	runs   *queue.FlowRuns
	peers  *cluster.Peers
}

func (h *flowHandler) RunFlow(ctx context.Context, request *jobv1.RunFlowRequest) (*jobv1.RunFlowResponse, error) {
	if err := h.known.check(request); err != nil {
		return nil, err
	}
	c := callerOf(ctx)
	receipt, err := h.flows.Submit(ctx, c.User, request)
	if err != nil {
		return nil, err
	}
	response := &jobv1.RunFlowResponse{Warnings: receipt.Warnings}
	if receipt.Number == 0 {
		return response, nil
	}
	if !receipt.Existed {
		c.auditLog.RecordEach(c.peer.Name, "start", job.AuditStarts(receipt.Jobs, "flow_run", receipt.Number, "from", c.address))
	}
	response.Run, err = h.runs.Get(receipt.Number)
	return response, err
}

// visible returns a run that the caller may see. One that is out of their reach is missing.
func (h *flowHandler) visible(ctx context.Context, number int64) (*jobv1.FlowRun, error) {
	c := callerOf(ctx)
	run, err := h.runs.Get(number)
	if err == nil && c.Reach() != "" && run.GetOwner() != c.Reach() {
		c.auditDenial("the flow's run is another user's", "flow_run", number)
		return nil, queue.NoSuchRun(number)
	}
	return run, err
}

func (h *flowHandler) GetFlowRun(ctx context.Context, request *jobv1.GetFlowRunRequest) (*jobv1.GetFlowRunResponse, error) {
	run, err := h.visible(ctx, request.GetNumber())
	if err != nil {
		return nil, err
	}
	run.Steps, err = h.runs.Steps(run.GetNumber())
	return &jobv1.GetFlowRunResponse{Run: run}, err
}

func (h *flowHandler) WatchFlowRun(
	ctx context.Context, request *jobv1.WatchFlowRunRequest, stream *connect.ServerStream[jobv1.WatchFlowRunResponse],
) error {
	if _, err := h.visible(ctx, request.GetNumber()); err != nil {
		return err
	}
	return h.runs.Follow(ctx, request.GetNumber(), func(run *jobv1.FlowRun) error {
		return stream.Send(&jobv1.WatchFlowRunResponse{Run: run})
	})
}

func (h *flowHandler) ListFlowRuns(ctx context.Context, request *jobv1.ListFlowRunsRequest) (*jobv1.ListFlowRunsResponse, error) {
	before, err := strconv.ParseInt(cmp.Or(request.GetPageToken(), "0"), 10, 64)
	if err != nil || request.GetPageSize() < 0 {
		return nil, invalid(badPage)
	}
	c := callerOf(ctx)
	only := c.Reach()
	if request.GetMine() {
		only = c.GetName()
	}
	filter := queue.RunFilter{
		Owner:       cmp.Or(request.GetOwner(), only),
		Name:        request.GetName(),
		Unended:     request.GetUnended(),
		Unscheduled: request.GetUnscheduled(),
		Before:      before,
	}
	page := &jobv1.ListFlowRunsResponse{}
	if (only != "" && filter.Owner != only) || strings.ContainsRune(filter.Owner+filter.Name, 0) {
		return page, nil
	}
	count := min(int(cmp.Or(request.GetPageSize(), defaultPageSize)), maxPageSize)
	page.Runs, err = h.runs.List(ctx, filter, count+1)
	if len(page.GetRuns()) > count {
		page.Runs = page.GetRuns()[:count]
		page.NextPageToken = strconv.FormatInt(page.GetRuns()[count-1].GetNumber(), 10)
	}
	return page, err
}

func (h *flowHandler) StopFlowRun(ctx context.Context, request *jobv1.StopFlowRunRequest) (*jobv1.StopFlowRunResponse, error) {
	grace, err := parseGrace(request.GetGrace())
	if err != nil {
		return nil, err
	}
	run, err := h.visible(ctx, request.GetNumber())
	if err != nil {
		return nil, err
	}
	callerOf(ctx).audit("stop", "flow_run", run.GetNumber(), "owner", run.GetOwner())
	return &jobv1.StopFlowRunResponse{}, h.runs.Stop(run.GetNumber(), grace)
}

func (h *flowHandler) GetFlowHistory(ctx context.Context, request *jobv1.GetFlowHistoryRequest) (*jobv1.GetFlowHistoryResponse, error) {
	if err := admission.CheckFlowName(request.GetName()); err != nil {
		return nil, err
	}
	return h.runs.History(callerOf(ctx).GetName(), request.GetName())
}

func (h *flowHandler) ResolveImage(ctx context.Context, request *jobv1.ResolveImageRequest) (*jobv1.ResolveImageResponse, error) {
	answer, err := h.images.Resolve(ctx, callerOf(ctx).User, request)
	if !errors.Is(err, admission.ErrNoImageCache) {
		return answer, err
	}
	answer.Problem = err.Error()
	peers, err := h.peers.Ready(ctx)
	for _, peer := range peers {
		if peer.Worker {
			answer, err = peer.Flows().ResolveImage(ctx, request)
			return answer, peer.Explain(ctx, err)
		}
	}
	return answer, err
}
