package api

import (
	"github.com/jobd/jobd/gen/job/v1/jobv1connect"
	"github.com/jobd/jobd/server/internal/notify"
)

// notificationHandler serves the NotificationService.
type notificationHandler struct {
	jobv1connect.UnimplementedNotificationServiceHandler
	courier *notify.Courier
}
