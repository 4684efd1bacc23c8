package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"connectrpc.com/connect"
)

// Tests shorten these.
var (
	firstPause   = 50 * time.Millisecond
	longestPause = time.Second
)

// repeat persists with a call that does no harm if it takes effect twice.
func repeat[Request, Response any](ctx context.Context, c *Client, call func(context.Context, Request) (Response, error), request Request) (response Response, err error) {
	err = c.persist(ctx, func() error {
		response, err = call(ctx, request)
		return err
	})
	return response, err
}

// persist repeats a call while a server that was there is unavailable, for the client's patience.
func (c *Client) persist(ctx context.Context, call func() error) error {
	return c.persistAdvancing(ctx, func() (bool, error) { return false, call() })
}

// persistAdvancing is for a call that can tell whether it got anywhere, which renews the patience.
func (c *Client) persistAdvancing(ctx context.Context, call func() (advanced bool, err error)) error {
	var since time.Time
	var pause time.Duration
	for {
		began := time.Now()
		turn := c.transport.turn.Load()
		advanced, err := call()
		if connect.CodeOf(err) != connect.CodeUnavailable || !c.transport.reached.Load() {
			return err
		}
		c.transport.moveOn(turn)
		// A call that has nothing to show, such as a wait, was past the last outage if it held its connection for a while.
		while := longestPause
		if connect.IsWireError(err) { // a node takes up to 10 s to find that its database is silent
			while *= 15
		}
		if since.IsZero() || advanced || !errors.Is(err, ErrUnreachable) && time.Since(began) > while {
			since = time.Now()
			pause = firstPause
			if c.config.OnOutage != nil {
				c.config.OnOutage(err)
			}
		}
		if time.Since(since) > c.config.Patience {
			return connect.NewError(connect.CodeUnavailable, fmt.Errorf("gave up after %v: %w", c.config.Patience, errors.Unwrap(err)))
		}
		select {
		case <-time.After(pause):
			pause = min(2*pause, longestPause)
		case <-ctx.Done():
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return connect.NewError(connect.CodeDeadlineExceeded, ctx.Err())
			}
			return connect.NewError(connect.CodeCanceled, ctx.Err())
		}
	}
}
