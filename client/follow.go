package client

import (
	"context"
	"iter"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// presenceDelay spares short jobs a call. It is well within the minute that a job waits.
const presenceDelay = 2 * time.Second

// step is what a follower does with a message.
type step int

const (
	deliver step = iota
	finish       // deliver it as the last
	reopen       // drop it, and ask again
)

func stepFor(status *jobv1.JobStatus) step {
	if status != nil {
		return finish
	}
	return deliver
}

// Output yields a job's output, its gaps, the progress of its pull and the marks where another attempt
// or member begins, and last its status. After a broken connection it resumes with no byte lost or repeated.
func (c *Client) Output(ctx context.Context, request *jobv1.StreamJobOutputRequest) iter.Seq2[*jobv1.StreamJobOutputResponse, error] {
	output := follow(ctx, c, c.StreamJobOutput, request, func(sent, next *jobv1.StreamJobOutputRequest, got *jobv1.StreamJobOutputResponse) step {
		if got.GetPull() != nil {
			return deliver // it has no place in the output
		}
		moved := anotherMember(next.Index, got.Index)
		if moved && got.GetStatus() == nil && hasTail(request) && !hasTail(sent) {
			// The offset that resumed one member took the place of the tail, which the rest need.
			next.Index = got.Index
			next.Attempt = 0
			next.LaterAttempts = true
			next.Start = request.GetStart()
			return reopen
		}
		next.Index = got.Index
		next.Attempt = got.GetAttempt()
		next.LaterAttempts = next.GetLaterAttempts() || request.GetAttempt() == 0 || moved
		next.Start = &jobv1.StreamJobOutputRequest_Offset{Offset: got.GetOffset() + int64(len(got.GetOutput())) + got.GetGap().GetBytes()}
		return stepFor(got.GetStatus())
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

func anotherMember(before, now *int64) bool { return before != nil && now != nil && *before != *now }

func hasTail(request *jobv1.StreamJobOutputRequest) bool {
	switch request.GetStart().(type) {
	case *jobv1.StreamJobOutputRequest_TailBytes, *jobv1.StreamJobOutputRequest_TailLines:
		return true
	default:
		return false
	}
}

// stayPresent keeps a job waiting for its holder, even if the connection breaks while that is
// too stalled to notice.
func (c *Client) stayPresent(ctx context.Context, id string) {
	for ctx.Err() == nil {
		_, err := c.WaitJob(ctx, &jobv1.WaitJobRequest{Id: id, Hold: true})
		if connect.CodeOf(err) != connect.CodeUnavailable {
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
	return follow(ctx, c, c.StreamJobTrace, request, func(_, next *jobv1.StreamJobTraceRequest, got *jobv1.StreamJobTraceResponse) step {
		moved := anotherMember(next.Index, got.Index)
		if got.GetEvent() != nil || moved || next.GetAttempt() != 0 && next.GetAttempt() != got.GetAttempt() {
			next.After = got.GetEvent().GetSequence()
		}
		next.Index = got.Index
		next.Attempt = got.GetAttempt()
		next.LaterAttempts = next.GetLaterAttempts() || request.GetAttempt() == 0 || moved
		return stepFor(got.GetStatus())
	})
}

// Watch yields the changes of jobs' states, without end. After a broken connection it resumes from
// its cursor. Some messages have only a cursor: the first does, and says that the watch has begun.
func (c *Client) Watch(ctx context.Context, request *jobv1.WatchJobsRequest) iter.Seq2[*jobv1.WatchJobsResponse, error] {
	return follow(ctx, c, c.WatchJobs, request, func(_, next *jobv1.WatchJobsRequest, got *jobv1.WatchJobsResponse) step {
		next.Cursor = got.GetCursor()
		return deliver
	})
}

// follow yields a stream's messages. advance moves the next request past one that sent brought.
func follow[Request proto.Message, Response any](
	ctx context.Context, c *Client, open func(context.Context, Request) (*connect.ServerStreamForClient[Response], error),
	request Request, advance func(sent, next Request, got *Response) step,
) iter.Seq2[*Response, error] {
	return func(yield func(*Response, error) bool) {
		next := proto.CloneOf(request)
		done := false
		read := func(sent Request) error {
			ctx, cancel := context.WithCancel(ctx)
			stream, err := open(ctx, sent)
			if err != nil {
				cancel()
				return err
			}
			defer stream.Close()
			defer cancel() // first, or Close would read the rest
			for stream.Receive() {
				step := advance(sent, next, stream.Msg())
				if step == reopen {
					return nil
				}
				done = !yield(stream.Msg(), nil) || step == finish
				if done {
					return nil
				}
			}
			return endedEarly(stream.Err())
		}
		for !done {
			if err := c.persistAdvancing(ctx, func() (bool, error) {
				sent := proto.CloneOf(next)
				err := read(sent)
				return !proto.Equal(sent, next), err
			}); err != nil {
				yield(nil, err)
				return
			}
		}
	}
}
