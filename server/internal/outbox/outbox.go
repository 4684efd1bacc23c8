// Package outbox keeps the notifications that have yet to be delivered.
package outbox

import (
	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/store"
)

// Wish is the part of a job's request or of a flow that asks for notifications.
type Wish interface {
	GetNotify() []string
	GetNotifyOn() jobv1.NotifyOn
}

// Add writes a message for each destination of a wish, if that asks to hear of this ending. It fills in the message's
// id, and its sender adds the link.
func Add(*store.Tx, Wish, *jobv1.Notification) {}
