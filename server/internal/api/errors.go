package api

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	"connectrpc.com/connect"

	"github.com/jobd/jobd/server/internal/scheduler"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
)

// ErrShuttingDown is the cause with which to cancel the requests of a server that is closing.
var ErrShuttingDown = errors.New("jobd is shutting down")

// codes lists the errors whose text is fit for a client.
var codes = []struct {
	err  error
	code connect.Code
}{
	{store.ErrNotFound, connect.CodeNotFound},
	{worker.ErrNotFound, connect.CodeNotFound},
	{store.ErrAmbiguous, connect.CodeInvalidArgument},
	{worker.ErrInvalid, connect.CodeInvalidArgument},
	{worker.ErrUnsupported, connect.CodeFailedPrecondition},
	{scheduler.ErrNotEnded, connect.CodeFailedPrecondition},
	{scheduler.ErrFilesLost, connect.CodeDataLoss},
	{store.ErrFull, connect.CodeResourceExhausted},
	{ErrShuttingDown, connect.CodeUnavailable},
	{worker.ErrClosed, connect.CodeUnavailable},
	{context.Canceled, connect.CodeCanceled},
	{context.DeadlineExceeded, connect.CodeDeadlineExceeded},
}

func errorf(code connect.Code, format string, args ...any) error {
	return connect.NewError(code, fmt.Errorf(format, args...))
}

func invalid(format string, args ...any) error {
	return errorf(connect.CodeInvalidArgument, format, args...)
}

// forClient gives an error its code. The text of an unexpected one goes only to the log.
func forClient(ctx context.Context, log *slog.Logger, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if coded, ok := errors.AsType[*connect.Error](err); ok && coded.Code() != connect.CodeUnknown {
		return err
	}
	for _, known := range codes {
		if errors.Is(err, known.err) {
			return connect.NewError(known.code, err)
		}
	}
	log.Error("a request failed", "error", err)
	return errorf(connect.CodeInternal, "the server met an error; its log has the details")
}

type errorInterceptor struct{ log *slog.Logger }

func (i errorInterceptor) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		response, err := next(ctx, request)
		return response, forClient(ctx, i.log, err)
	}
}

func (i errorInterceptor) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, conn connect.StreamingHandlerConn) error {
		return forClient(ctx, i.log, next(ctx, conn))
	}
}

func (errorInterceptor) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return next
}

var errorWriter = connect.NewErrorWriter()

// writeError answers in the request's own protocol or, on a plain route, in Connect's JSON.
func writeError(w http.ResponseWriter, r *http.Request, err error) {
	_ = errorWriter.Write(w, r, err) // fails only if the client has gone
}
