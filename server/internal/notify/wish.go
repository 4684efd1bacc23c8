package notify

import (
	"slices"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/outbox"
	"github.com/jobd/jobd/server/internal/policy"
)

// maxTargets is how many destinations one wish may list.
const maxTargets = 8

// CheckWish refuses a wish that names a destination which does not exist, or which its owner may not use.
func CheckWish(settings *config.Config, owner policy.User, wish outbox.Wish) error {
	on := wish.GetNotifyOn()
	_, isKnown := jobv1.NotifyOn_name[int32(on)]
	switch {
	case !isKnown:
		return policy.Invalid("notify_on is %d, but must be end, failure or success", on)
	case len(wish.GetNotify()) == 0 && on != jobv1.NotifyOn_NOTIFY_ON_UNSPECIFIED:
		return policy.Invalid("--notify-on needs a destination; add --notify NAME, or drop --notify-on")
	case len(wish.GetNotify()) > maxTargets:
		return policy.Invalid("--notify is given %d times, and the most is %d", len(wish.GetNotify()), maxTargets)
	}
	for _, text := range wish.GetNotify() {
		if _, err := findDestination(settings, owner, outbox.ParseTarget(text)); err != nil {
			return err
		}
	}
	return nil
}

// findDestination returns a target's destination, if a user may send there.
func findDestination(settings *config.Config, user policy.User, target outbox.Target) (config.Destination, error) {
	destination, exists := settings.Notify[target.Destination]
	switch {
	case len(settings.Notify) == 0:
		return destination, policy.Invalid("this server has no destination for notifications; an admin adds one to its config, as [notify.NAME]")
	case !exists:
		return destination, policy.Invalid("there is no destination %.64q; jobc notify lists them", target.Destination)
	case !mayUse(user, destination):
		return destination, policy.Denied("the destination %s is not for you; an admin can add %.100q to its users", target.Destination, user.GetName())
	}
	if _, err := destination.Recipient(user.GetName(), target.Address); err != nil {
		return destination, policy.Invalid("cannot notify %s: %v", target.Destination, err)
	}
	return destination, nil
}

func mayUse(user policy.User, destination config.Destination) bool {
	return user.IsAdmin() || destination.Users == nil || slices.Contains(destination.Users, user.GetName())
}
