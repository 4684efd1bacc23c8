package api

import (
	"context"
	"errors"
	"fmt"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/jobd/jobd/server/internal/archive"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/depot"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/pki"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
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
	{pki.ErrNoAuthority, connect.CodeFailedPrecondition},
	{pki.ErrNotRenewable, connect.CodePermissionDenied},
	{queue.ErrNoPool, connect.CodeNotFound},
	{files.ErrNoFile, connect.CodeNotFound},
	{files.ErrNoUpload, connect.CodeNotFound},
	{files.ErrInvalid, connect.CodeInvalidArgument},
	{files.ErrLimit, connect.CodeResourceExhausted},
	{queue.ErrKeyTaken, connect.CodeAlreadyExists},
	{queue.ErrCursor, connect.CodeOutOfRange},
	{queue.ErrNotFound, connect.CodeNotFound},
	{worker.ErrNotFound, connect.CodeNotFound},
	{store.ErrNoUser, connect.CodeNotFound},
	{policy.ErrDenied, connect.CodePermissionDenied},
	{worker.ErrNotAllowed, connect.CodePermissionDenied},
	{policy.ErrInvalid, connect.CodeInvalidArgument},
	{policy.ErrReadOnly, connect.CodeFailedPrecondition},
	{queue.ErrTooMany, connect.CodeResourceExhausted},
	{queue.ErrAmbiguous, connect.CodeInvalidArgument},
	{worker.ErrInvalid, connect.CodeInvalidArgument},
	{worker.ErrUnsupported, connect.CodeFailedPrecondition},
	{queue.ErrState, connect.CodeFailedPrecondition},
	{worker.ErrCheckpoint, connect.CodeAborted},
	{worker.ErrTransition, connect.CodeFailedPrecondition},
	{scheduler.ErrNeverFits, connect.CodeFailedPrecondition},
	{depot.ErrLost, connect.CodeDataLoss},
	{cluster.ErrRemoved, connect.CodeDataLoss},
	{depot.ErrNoArchive, connect.CodeFailedPrecondition},
	{queue.ErrNoNode, connect.CodeNotFound},
	{queue.ErrNoInstance, connect.CodeNotFound},
	{queue.ErrNodeState, connect.CodeFailedPrecondition},
	{store.ErrUnavailable, connect.CodeUnavailable},
	{archive.ErrUnavailable, connect.CodeUnavailable},
	{cluster.ErrUnreachable, connect.CodeUnavailable},
	{store.ErrFull, connect.CodeResourceExhausted},
	{ErrShuttingDown, connect.CodeUnavailable},
	{store.ErrClosed, connect.CodeUnavailable},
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

// audited wraps the error for a denial that has its record already.
type audited struct{ error }

// forClient gives an error its code, and records it if it is a denial.
func (c Config) forClient(ctx context.Context, err error) error {
	if err == nil {
		return nil
	} else if done, ok := errors.AsType[audited](err); ok {
		callerOf(ctx).failure = connect.CodeOf(done.error)
		return done.error
	}
	err = c.coded(ctx, err)
	callerOf(ctx).failure = connect.CodeOf(err)
	if code := connect.CodeOf(err); code == connect.CodePermissionDenied || code == connect.CodeUnauthenticated || code == connect.CodeResourceExhausted {
		c.auditDenial(ctx, err.Error())
	}
	return err
}

func (c Config) auditDenial(ctx context.Context, reason string, details ...any) {
	caller := callerOf(ctx)
	details = append(details, "call", fmt.Sprintf("%.200s", caller.path), "reason", fmt.Sprintf("%.500s", reason), "from", caller.address)
	c.Audit.Deny(caller.peer.Name, details...)
}

// coded keeps the text of an unexpected error for the log.
func (c Config) coded(ctx context.Context, err error) error {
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
	c.Logger.Error("a request failed", "error", err)
	return errorf(connect.CodeInternal, "the server met an error; its log has the details")
}

type errorInterceptor struct{ *service }

func (i errorInterceptor) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		callerOf(ctx).decoded = true
		response, err := next(ctx, request)
		if call := callerOf(ctx).call; err == nil {
			_ = call.response.SetWriteDeadline(time.Now().Add(time.Minute)) // it fails only if the client has gone
			err = call.charge(proto.Size(response.Any().(proto.Message)))
		}
		return response, i.forClient(ctx, err)
	}
}

func (i errorInterceptor) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, conn connect.StreamingHandlerConn) error {
		return i.forClient(ctx, next(ctx, conn))
	}
}

func (errorInterceptor) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return next
}
