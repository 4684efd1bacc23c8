package api

import (
	"cmp"
	"context"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/queue"
)

// groupHandler serves the GroupService.
type groupHandler struct{ groups *queue.Groups }

func (h *groupHandler) ListGroups(ctx context.Context, _ *jobv1.ListGroupsRequest) (*jobv1.ListGroupsResponse, error) {
	groups, err := h.groups.List(callerOf(ctx).GetName())
	return &jobv1.ListGroupsResponse{Groups: groups}, err
}

func (h *groupHandler) UpdateGroup(ctx context.Context, request *jobv1.UpdateGroupRequest) (*jobv1.UpdateGroupResponse, error) {
	name, err := job.GroupName(cmp.Or(request.GetName(), job.DefaultGroup))
	if err != nil {
		return nil, err
	}
	parallel := request.GetParallel()
	if parallel < 1 || parallel > job.MaxGroupParallel {
		return nil, invalid("a group runs from 1 to %d jobs at a time; to start none, pause its jobs", job.MaxGroupParallel)
	}
	c := callerOf(ctx)
	if err := h.groups.SetParallel(c.GetName(), name, parallel); err != nil {
		return nil, err
	}
	c.audit("update-group", "name", name, "parallel", parallel)

	groups, err := h.groups.List(c.GetName())
	response := &jobv1.UpdateGroupResponse{Group: &jobv1.Group{Name: name, Parallel: parallel}}
	for _, group := range groups {
		if group.GetName() == name {
			response.Group = group
		}
	}
	return response, err
}
