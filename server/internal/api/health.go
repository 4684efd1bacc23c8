package api

import (
	"context"

	"connectrpc.com/grpchealth"

	"github.com/jobd/jobd/gen/job/v1/jobv1connect"
	"github.com/jobd/jobd/server/internal/cluster"
)

// healthHandler serves gRPC's health check. A node is not serving while it has lost its database, or during a shutdown.
type healthHandler struct{ membership cluster.Membership }

func (h *healthHandler) Check(ctx context.Context, request *grpchealth.CheckRequest) (*grpchealth.CheckResponse, error) {
	response, err := grpchealth.NewStaticChecker(jobv1connect.JobServiceName).Check(ctx, request)
	if err == nil && !h.membership.Standing().Serving() {
		response.Status = grpchealth.StatusNotServing
	}
	return response, err
}
