package api

import (
	"context"
	"strings"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/fleet"
	"github.com/jobd/jobd/server/internal/queue"
)

// fleetHandler serves the FleetService.
type fleetHandler struct {
	fleets *fleet.Fleets
	stored *queue.Fleets
}

func (h *fleetHandler) ListFleets(ctx context.Context, _ *jobv1.ListFleetsRequest) (*jobv1.ListFleetsResponse, error) {
	fleets, err := h.fleets.List()
	if own := callerOf(ctx).Reach(); own != "" {
		for _, f := range fleets {
			redactFleet(f, own)
		}
	}
	return &jobv1.ListFleetsResponse{Fleets: fleets}, err
}

// redactFleet hides the machines' addresses, and the other users, from a user who sees only their own jobs.
func redactFleet(f *jobv1.Fleet, user string) {
	if f.GetProblem() != "" {
		f.Problem = "it has one, which an admin can see"
	}
	for _, instance := range f.GetInstances() {
		instance.Address = ""
		instance.HostKey = ""
		instance.Message = ""
		if instance.GetUser() != user {
			instance.User = ""
		}
	}
}

func (h *fleetHandler) RetireInstance(ctx context.Context, request *jobv1.RetireInstanceRequest) (*jobv1.RetireInstanceResponse, error) {
	pool := strings.ToLower(request.GetPool())
	if err := h.stored.Retire(pool, request.GetId()); err != nil {
		return nil, err
	}
	callerOf(ctx).audit("retire-instance", "pool", pool, "instance", request.GetId())
	return &jobv1.RetireInstanceResponse{}, nil
}
