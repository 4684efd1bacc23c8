// Package outbox keeps the notifications that have yet to be delivered. [Add] writes them in the transaction that
// stores a result, so that no crash can keep the one and lose the other. Package notify takes them out.
//
// A row is leased, sent, and only then removed. So each is delivered at least once, by one node at a time.
package outbox

import (
	"crypto/rand"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/store"
)

// Wish is the part of a job's request or of a flow that asks for notifications.
type Wish interface {
	GetNotify() []string
	GetNotifyOn() jobv1.NotifyOn
}

// Target is one item of a wish's list.
type Target struct {
	// Destination is the name of a table [notify.NAME], in lower case.
	Destination string
	// Address is the mail address that followed the name, if any.
	Address string
}

// ParseTarget reads NAME or NAME:ADDRESS.
func ParseTarget(text string) Target {
	name, address, _ := strings.Cut(text, ":")
	return Target{Destination: strings.ToLower(name), Address: address}
}

// Add writes a message for each destination of a wish, if that asks to hear of this ending. It fills in the message's
// id, and its sender adds the link.
func Add(tx *store.Tx, wish Wish, notification *jobv1.Notification) {
	if !wantsEnding(wish.GetNotifyOn(), notification.GetSucceeded()) {
		return
	}
	message := proto.CloneOf(notification)
	// Text that is not UTF-8 cannot be encoded, which would fail the transaction and so lose the result.
	message.Name = strings.ToValidUTF8(message.GetName(), "\uFFFD")
	message.Cause = strings.ToValidUTF8(message.GetCause(), "\uFFFD")
	for _, target := range distinctTargets(wish) {
		message.Id = NewID()
		tx.Exec(`INSERT INTO outbox (id, destination, address, created_at, due, holder, retrying, tries, tried_at, problem, message)
			VALUES ($1, $2, $3, $4, $4, '', 0, 0, 0, '', $5)`,
			message.GetId(), target.Destination, target.Address, tx.Now.UnixNano(), tx.Encode(message))
	}
}

// NewID returns an id for a message. It has no dot, since Standard Webhooks signs it with dots between the parts.
func NewID() string { return "msg_" + rand.Text() }

func wantsEnding(on jobv1.NotifyOn, succeeded bool) bool {
	switch on {
	case jobv1.NotifyOn_NOTIFY_ON_FAILURE:
		return !succeeded
	case jobv1.NotifyOn_NOTIFY_ON_SUCCESS:
		return succeeded
	default:
		return true
	}
}

func distinctTargets(wish Wish) (targets []Target) {
	for _, text := range wish.GetNotify() {
		target := ParseTarget(text)
		isSame := func(other Target) bool {
			return other.Destination == target.Destination && strings.EqualFold(other.Address, target.Address)
		}
		if !slices.ContainsFunc(targets, isSame) {
			targets = append(targets, target)
		}
	}
	return targets
}
