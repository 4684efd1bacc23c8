package notify

import (
	"context"
	"errors"
	"time"

	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/crash"
	"github.com/jobd/jobd/server/internal/metrics"
	"github.com/jobd/jobd/server/internal/outbox"
	"github.com/jobd/jobd/server/internal/store"
)

// leaseMargin is how much longer a lease is than its destination's timeout. It is for storing the try's result.
const leaseMargin = 30 * time.Second

// backoff is a wait that doubles with each failure.
type backoff struct {
	first   time.Duration
	longest time.Duration
}

// after takes the number of failures before the one that has just happened.
func (b backoff) after(failures int) time.Duration {
	const mostDoublings = 24 // more might overflow
	return min(b.first<<min(failures, mostDoublings), b.longest)
}

// drain sends a lane's messages, one at a time, until none is due. Its error is the store's.
func (c *Courier) drain(ctx context.Context, lane outbox.Lane) error {
	outages := 0 // in a row
	for ctx.Err() == nil {
		destination, exists := c.config.Settings().Notify[lane.Destination]
		if !exists {
			return nil
		}
		entry, err := c.outbox.Lease(lane, time.Duration(destination.Timeout)+leaseMargin)
		if entry == nil {
			return err
		}
		failure := c.try(ctx, destination, entry)
		isCutShort := failure != nil && ctx.Err() != nil
		if isCutShort { // by the shutdown, which is no fault of the destination's
			break
		}
		if err := c.record(lane.Destination, entry, failure); err != nil {
			return err
		}
		if failure == nil || isRefusal(failure) {
			outages = 0
			continue
		}
		select {
		case <-time.After(c.pace.lane.after(outages)):
		case <-ctx.Done():
		}
		outages++
	}
	return nil
}

func (c *Courier) try(ctx context.Context, destination config.Destination, entry *outbox.Entry) error {
	if entry.Message == nil {
		return refusal{errors.New(store.DamagedRecord)}
	}
	entry.Message.Url = link(c.dashboard(), entry.Message)
	return send(ctx, destination, entry.Address, entry.Message)
}

// record stores how a try went. Of a message's failures, only the first is logged.
func (c *Courier) record(destination string, entry *outbox.Entry, failure error) error {
	if failure == nil {
		crash.Point("delivered")
		c.count(destination, metrics.Delivered, 1)
		return c.outbox.Remove(entry.ID)
	}
	if entry.Tries == 0 {
		c.config.Logger.Warn("cannot deliver a notification yet", "destination", destination, "id", entry.ID, "problem", failure.Error())
	}
	c.count(destination, metrics.Failed, 1)
	return c.outbox.Postpone(entry.ID, failure.Error(), c.pace.message.after(entry.Tries))
}
