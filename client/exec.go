package client

import (
	"context"
	"errors"
	"io"
	"iter"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// Exec is a command that runs inside a job. It lives only as long as its connection, so nothing of
// it is resumed or repeated.
type Exec struct {
	stream *connect.ServerStreamForClient[jobv1.ExecJobResponse]
	send   func(*jobv1.WriteJobInputRequest) (*jobv1.WriteJobInputResponse, error)
	cancel context.CancelFunc
}

// Exec starts a command inside a running job. The end of ctx kills it, and so does [Exec.Close],
// which must be called.
func (c *Client) Exec(ctx context.Context, request *jobv1.ExecJobRequest) (*Exec, error) {
	ctx, cancel := context.WithCancel(ctx)
	stream, err := c.ExecJob(ctx, request)
	if err != nil {
		cancel()
		return nil, err
	}
	e := &Exec{stream: stream, cancel: cancel}
	if !stream.Receive() {
		defer e.Close()
		return nil, endedEarly(stream.Err())
	}
	id := request.GetId()
	name := stream.Msg().GetExec()
	e.send = func(input *jobv1.WriteJobInputRequest) (*jobv1.WriteJobInputResponse, error) {
		input.Id = id
		input.Exec = name
		response, err := c.WriteJobInput(ctx, input)
		if connect.CodeOf(err) == connect.CodeNotFound { // the server forgets a command at its end
			return &jobv1.WriteJobInputResponse{Closed: true}, nil
		}
		return response, err
	}
	return e, nil
}

// Output yields what the command writes, and last its status. The command waits for it to be read.
func (e *Exec) Output() iter.Seq2[*jobv1.ExecJobResponse, error] {
	return func(yield func(*jobv1.ExecJobResponse, error) bool) {
		for e.stream.Receive() {
			message := e.stream.Msg()
			if !yield(message, nil) || message.GetStatus() != nil {
				return
			}
		}
		yield(nil, endedEarly(e.stream.Err()))
	}
}

// Input returns the stdin of a command that was given one, or a terminal. A write fails with
// [io.ErrClosedPipe] once the command takes no more. Close ends the input.
func (e *Exec) Input() io.WriteCloser {
	return input(func(data []byte, last bool) (*jobv1.WriteJobInputResponse, error) {
		return e.send(&jobv1.WriteJobInputRequest{Data: data, Close: last})
	})
}

// Resize sets the size of the command's terminal.
func (e *Exec) Resize(size *jobv1.TerminalSize) error {
	_, err := e.send(&jobv1.WriteJobInputRequest{Resize: size})
	return err
}

// Close kills the command, unless it has ended. To interrupt a reader of Output, end the context.
func (e *Exec) Close() {
	e.cancel() // without this, closing would read the stream to its end
	_ = e.stream.Close()
}

// endedEarly returns the error of a stream that ended before its last message.
func endedEarly(err error) error {
	if err == nil {
		return connect.NewError(connect.CodeInternal, errors.New("the server ended the stream early"))
	}
	return err
}
