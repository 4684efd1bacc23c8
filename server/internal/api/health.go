package api

import (
	"context"
	"net/http"

	"connectrpc.com/connect"
	"connectrpc.com/grpchealth"

	"github.com/jobd/jobd/gen/job/v1/jobv1connect"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/policy"
)

// healthHandler serves gRPC's health check. A node is not serving while it has lost its database, or during a shutdown.
// One whose disk is full still serves, since jobs must be removed through it.
type healthHandler struct {
	membership cluster.Membership
	policy     func() *policy.Policy
}

// WarningHeader is set on the answer to a health check while the node's disk is running out.
const WarningHeader = "Jobd-Warning"

func (h *healthHandler) route(options connect.HandlerOption) (string, http.Handler) {
	path, handler := grpchealth.NewHandler(h, options)
	return path, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if warning := h.policy().DiskWarning(); warning != "" {
			w.Header().Set(WarningHeader, warning)
		}
		handler.ServeHTTP(w, r)
	})
}

func (h *healthHandler) Check(ctx context.Context, request *grpchealth.CheckRequest) (*grpchealth.CheckResponse, error) {
	response, err := grpchealth.NewStaticChecker(jobv1connect.JobServiceName).Check(ctx, request)
	if err == nil && !h.membership.Standing().Serving() {
		response.Status = grpchealth.StatusNotServing
	}
	return response, err
}
