package api

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/runner"
	"github.com/jobd/jobd/worker"
)

// inputChunk is how much of a request's body is written to a job at once.
const inputChunk = 32 << 10

// inputHandler feeds the stdin of jobs, and of the commands inside them.
type inputHandler struct {
	find    finder
	control *runner.Control
	execs   *execs
}

func (h *inputHandler) WriteJobInput(ctx context.Context, request *jobv1.WriteJobInputRequest) (*jobv1.WriteJobInputResponse, error) {
	stdin, err := h.openInput(ctx, request.GetId(), request.GetExec())
	if err == nil {
		err = stdin.Write(ctx, worker.Input{
			Data:   request.GetData(),
			Offset: request.Offset,
			Close:  request.GetClose(),
			Resize: job.TerminalSize(request.GetResize()),
		})
	}
	if errors.Is(err, worker.ErrInputClosed) {
		return &jobv1.WriteJobInputResponse{Closed: true}, nil
	}
	return &jobv1.WriteJobInputResponse{}, err
}

// openInput returns the stdin of a job or, if exec is not empty, of the command with that name inside it.
func (h *inputHandler) openInput(ctx context.Context, id, exec string) (runner.InputWriter, error) {
	j, err := h.find.owned(ctx, id, "write to it")
	if err != nil {
		return nil, err
	}
	if exec != "" {
		onPeer, err := h.control.PeerExecInput(ctx, j, exec)
		if onPeer != nil || err != nil {
			return onPeer, err
		}
		return h.execs.input(j.ID, callerOf(ctx).GetName(), exec)
	}
	if !j.Options.Stdin {
		return nil, errorf(connect.CodeFailedPrecondition, "job %s was started without stdin or a terminal", j.ID)
	}
	return h.control.Input(ctx, j)
}

// serveStdin streams the request's body to a job's stdin, and closes that unless the body is cut short.
func (h *inputHandler) serveStdin(w *response, r *http.Request) error {
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{}) // a pipe may be idle for long
	if err := parseQuery(r, nil); err != nil {
		return err
	}
	stdin, err := h.openInput(r.Context(), r.PathValue("id"), "")
	if err == nil {
		err = copyInput(r.Context(), stdin, r.Body)
	}
	if errors.Is(err, worker.ErrInputClosed) {
		return connect.NewError(connect.CodeFailedPrecondition, err)
	}
	return w.endEmpty(err)
}

// copyInput copies a request's body to a job's stdin, and closes that at the body's end.
func copyInput(ctx context.Context, stdin runner.InputWriter, body io.Reader) error {
	buffer := make([]byte, inputChunk)
	for {
		n, err := body.Read(buffer)
		isLast := errors.Is(err, io.EOF)
		if err != nil && !isLast {
			return context.Canceled // the client has gone
		}
		err = stdin.Write(ctx, worker.Input{Data: buffer[:n], Close: isLast})
		if n == 0 && errors.Is(err, worker.ErrInputClosed) { // a job that ends once it has had the last byte has missed nothing
			err = nil
		}
		if err != nil || isLast {
			return err
		}
	}
}
