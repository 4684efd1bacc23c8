package api

import (
	"context"
	"errors"
	"fmt"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/notify"
)

// notificationHandler serves the NotificationService.
type notificationHandler struct{ courier *notify.Courier }

func (h *notificationHandler) ListDestinations(ctx context.Context, _ *jobv1.ListDestinationsRequest) (*jobv1.ListDestinationsResponse, error) {
	destinations, err := h.courier.DestinationsFor(callerOf(ctx).User)
	return &jobv1.ListDestinationsResponse{Destinations: destinations}, err
}

func (h *notificationHandler) TestDestination(ctx context.Context, request *jobv1.TestDestinationRequest) (*jobv1.TestDestinationResponse, error) {
	c := callerOf(ctx)
	err := h.courier.Test(ctx, c.User, request.GetDestination())
	c.audit("test-destination", "destination", fmt.Sprintf("%.320s", request.GetDestination()), "delivered", err == nil)
	if errors.Is(err, notify.ErrUndelivered) { // a client would take Unavailable to be about jobd
		return nil, connect.NewError(connect.CodeFailedPrecondition, err)
	}
	return &jobv1.TestDestinationResponse{}, err
}
