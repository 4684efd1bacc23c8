package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

const (
	firstPause   = 50 * time.Millisecond
	longestPause = time.Second
	// presenceDelay spares short jobs a call. It is well within the minute that a job waits.
	presenceDelay = 2 * time.Second
)

// Output yields a job's output and gaps, and last its status. After a broken connection it resumes
// with no byte lost or repeated.
func (c *Client) Output(ctx context.Context, request *jobv1.StreamJobOutputRequest) iter.Seq2[*jobv1.StreamJobOutputResponse, error] {
	output := follow(ctx, c, c.StreamJobOutput, request, func(next *jobv1.StreamJobOutputRequest, got *jobv1.StreamJobOutputResponse) bool {
		next.Attempt = got.GetAttempt()
		next.Start = &jobv1.StreamJobOutputRequest_Offset{Offset: got.GetOffset() + int64(len(got.GetOutput())) + got.GetGap().GetBytes()}
		return got.GetStatus() != nil
	})
	if !request.GetHold() {
		return output
	}
	return func(yield func(*jobv1.StreamJobOutputResponse, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer time.AfterFunc(presenceDelay, func() { c.stayPresent(ctx, request.GetId()) }).Stop()
		output(yield)
	}
}

// stayPresent keeps a job waiting for its holder, even if the connection breaks while that is
// too stalled to notice.
func (c *Client) stayPresent(ctx context.Context, id string) {
	for ctx.Err() == nil {
		if _, err := c.WaitJob(ctx, &jobv1.WaitJobRequest{Id: id, Hold: true}); connect.CodeOf(err) != connect.CodeUnavailable {
			return
		}
		select {
		case <-time.After(longestPause):
		case <-ctx.Done():
		}
	}
}

// Trace yields a job's events, and last its status. It resumes as [Client.Output] does.
func (c *Client) Trace(ctx context.Context, request *jobv1.StreamJobTraceRequest) iter.Seq2[*jobv1.StreamJobTraceResponse, error] {
	return follow(ctx, c, c.StreamJobTrace, request, func(next *jobv1.StreamJobTraceRequest, got *jobv1.StreamJobTraceResponse) bool {
		next.Attempt, next.After = got.GetAttempt(), got.GetEvent().GetSequence()
		return got.GetStatus() != nil
	})
}

// follow yields a stream's messages. advance moves the request past one, and tells if it is the last.
func follow[Request proto.Message, Response any](
	ctx context.Context, c *Client, open func(context.Context, Request) (*connect.ServerStreamForClient[Response], error),
	request Request, advance func(Request, *Response) bool,
) iter.Seq2[*Response, error] {
	return func(yield func(*Response, error) bool) {
		next := proto.CloneOf(request)
		err := c.persist(ctx, func() error {
			ctx, cancel := context.WithCancel(ctx)
			stream, err := open(ctx, next)
			if err != nil {
				cancel()
				return err
			}
			defer stream.Close()
			defer cancel() // first, or Close would read the rest
			for stream.Receive() {
				if last := advance(next, stream.Msg()); !yield(stream.Msg(), nil) || last {
					return nil
				}
			}
			if stream.Err() == nil {
				return connect.NewError(connect.CodeInternal, errors.New("the server ended the stream without a status"))
			}
			return stream.Err()
		})
		if err != nil {
			yield(nil, err)
		}
	}
}

// persist repeats a call while a server that was there is unavailable, for the client's patience.
func (c *Client) persist(ctx context.Context, call func() error) error {
	var since time.Time
	var pause time.Duration
	for {
		began := time.Now()
		err := call()
		if connect.CodeOf(err) != connect.CodeUnavailable || !c.transport.reached.Load() {
			return err
		}
		// A call that held its connection for a while was past the last outage.
		if since.IsZero() || !errors.Is(err, ErrUnreachable) && time.Since(began) > longestPause {
			if since, pause = time.Now(), firstPause; c.config.OnOutage != nil {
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
