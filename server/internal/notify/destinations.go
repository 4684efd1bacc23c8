package notify

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/outbox"
	"github.com/jobd/jobd/server/internal/policy"
)

// ErrUndelivered is the error for a test that did not reach its destination.
var ErrUndelivered = errors.New("the test was not delivered")

// leftConfig is the problem of a destination that has messages, but no table.
const leftConfig = "the destination is not in the config"

// Destinations returns, by name, those in the config and any others that have messages pending.
func (c *Courier) Destinations() (all []*jobv1.Destination, _ error) {
	backlogs, err := c.outbox.Backlogs()
	if err != nil {
		return nil, err
	}
	configured := c.config.Settings().Notify
	names := slices.AppendSeq(slices.Collect(maps.Keys(configured)), maps.Keys(backlogs))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		backlog := backlogs[name]
		shown := &jobv1.Destination{Name: name, Pending: backlog.Count, Problem: leftConfig}
		if backlog.Count > 0 {
			shown.OldestPendingAt = timestamppb.New(backlog.Oldest)
		}
		if destination, exists := configured[name]; exists {
			shown.Kind = string(destination.Kind())
			shown.Domains = destination.Domains
			shown.Problem = backlog.Problem
		}
		all = append(all, shown)
	}
	return all, nil
}

// DestinationsFor returns what a user is shown of [Courier.Destinations]. An admin is shown it all.
func (c *Courier) DestinationsFor(user policy.User) (usable []*jobv1.Destination, _ error) {
	all, err := c.Destinations()
	if user.IsAdmin() {
		return all, err
	}
	for _, shown := range all {
		destination, exists := c.config.Settings().Notify[shown.GetName()]
		_, noAddress := destination.Recipient(user.GetName(), "")
		canBeReached := noAddress == nil || len(destination.Domains) > 0
		if exists && canBeReached && mayUse(user, destination) {
			shown.Problem = ""
			usable = append(usable, shown)
		}
	}
	return usable, err
}

// Test sends a message to NAME or NAME:ADDRESS at once. If that works, what is pending there is tried again too.
func (c *Courier) Test(ctx context.Context, user policy.User, text string) error {
	target := outbox.ParseTarget(text)
	destination, err := findDestination(c.config.Settings(), user, target)
	if err != nil {
		return err
	}
	message := &jobv1.Notification{
		Id:        outbox.NewID(),
		Type:      testType,
		Timestamp: timestamppb.Now(),
		Owner:     user.GetName(),
		Succeeded: true,
		Cause:     "the destination " + target.Destination + " works",
	}
	message.Url = link(c.dashboard(), message)
	if err := send(ctx, destination, target.Address, message); err != nil {
		return fmt.Errorf("%w: %w", ErrUndelivered, err)
	}
	c.retryNow(target.Destination)
	return nil
}
