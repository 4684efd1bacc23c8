package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// ErrInputInDoubt is wrapped by the error of a write to [Client.MoreInput] that may or may not have
// reached the job. Later writes can still succeed.
var ErrInputInDoubt = errors.New("the last input may not have reached the job")

// inputPiece is the most bytes that go in one call.
const inputPiece = 256 << 10

// Input returns a job's stdin, for its only writer. Across a broken connection no byte is lost or
// repeated. A write blocks while the job is queued or does not read, and fails with
// [io.ErrClosedPipe] once the job takes no more. Close ends the input. It is for one goroutine.
func (c *Client) Input(ctx context.Context, id string) io.WriteCloser {
	var offset int64
	return input(func(data []byte, last bool) (*jobv1.WriteJobInputResponse, error) {
		response, err := repeat(ctx, c, c.WriteJobInput, &jobv1.WriteJobInputRequest{
			Id:     id,
			Data:   data,
			Close:  last,
			Offset: new(offset),
		})
		if err == nil {
			offset += int64(len(data))
		}
		return response, err
	})
}

// MoreInput is like [Client.Input], for a job that may have had input from others. It cannot tell
// what has arrived, so a write that a broken connection cuts short fails with [ErrInputInDoubt].
func (c *Client) MoreInput(ctx context.Context, id string) io.WriteCloser {
	once := func(ctx context.Context, request *jobv1.WriteJobInputRequest) (*jobv1.WriteJobInputResponse, error) {
		response, err := c.WriteJobInput(ctx, request)
		cutShort := connect.CodeOf(err) == connect.CodeUnavailable && !errors.Is(err, ErrUnreachable)
		if cutShort && len(request.GetData()) > 0 {
			err = connect.NewError(connect.CodeAborted, fmt.Errorf("%w: %w", ErrInputInDoubt, errors.Unwrap(err)))
		}
		return response, err
	}
	return input(func(data []byte, last bool) (*jobv1.WriteJobInputResponse, error) {
		return repeat(ctx, c, once, &jobv1.WriteJobInputRequest{Id: id, Data: data, Close: last})
	})
}

// Resize sets the size of a job's terminal. It does not wait behind input that the job has not read.
func (c *Client) Resize(ctx context.Context, id string, size *jobv1.TerminalSize) error {
	_, err := repeat(ctx, c, c.WriteJobInput, &jobv1.WriteJobInputRequest{Id: id, Resize: size})
	return err
}

// input is a job's stdin as an [io.WriteCloser]. The function sends one piece, and last closes the stdin.
type input func(data []byte, last bool) (*jobv1.WriteJobInputResponse, error)

func (send input) Write(data []byte) (written int, _ error) {
	for piece := range slices.Chunk(data, inputPiece) {
		response, err := send(piece, false)
		if err != nil {
			return written, err
		}
		if response.GetClosed() {
			return written, io.ErrClosedPipe
		}
		written += len(piece)
	}
	return written, nil
}

func (send input) Close() error {
	_, err := send(nil, true)
	return err
}
