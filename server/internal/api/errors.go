package api

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/jobd/jobd/server/internal/admission"
	"github.com/jobd/jobd/server/internal/archive"
	"github.com/jobd/jobd/server/internal/artifacts"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/ledger"
	"github.com/jobd/jobd/server/internal/pki"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/schedule"
	"github.com/jobd/jobd/server/internal/secrets"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/nss"
)

// ErrShuttingDown is the cause with which to cancel the requests of a server that is closing.
var ErrShuttingDown = errors.New("jobd is shutting down")

// codes lists the errors whose text is fit for a client. The first that matches counts.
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
	{secrets.ErrNotFound, connect.CodeNotFound},
	{secrets.ErrNoKey, connect.CodeFailedPrecondition},
	{secrets.ErrTooMany, connect.CodeResourceExhausted},
	{policy.ErrDenied, connect.CodePermissionDenied},
	{worker.ErrNotAllowed, connect.CodePermissionDenied},
	{policy.ErrInvalid, connect.CodeInvalidArgument},
	{policy.ErrReadOnly, connect.CodeFailedPrecondition},
	{ledger.ErrTooMany, connect.CodeResourceExhausted},
	{queue.ErrTooMany, connect.CodeResourceExhausted},
	{queue.ErrTooManyGroups, connect.CodeResourceExhausted},
	{queue.ErrChanged, connect.CodeAborted},
	{nss.ErrUnavailable, connect.CodeUnavailable},
	{queue.ErrAmbiguous, connect.CodeInvalidArgument},
	{worker.ErrInvalid, connect.CodeInvalidArgument},
	{worker.ErrUnsupported, connect.CodeFailedPrecondition},
	{queue.ErrState, connect.CodeFailedPrecondition},
	{worker.ErrCheckpoint, connect.CodeAborted},
	{worker.ErrTransition, connect.CodeFailedPrecondition},
	{admission.ErrNeverFits, connect.CodeFailedPrecondition},
	{artifacts.ErrLost, connect.CodeDataLoss},
	{cluster.ErrRemoved, connect.CodeDataLoss},
	{artifacts.ErrNoArchive, connect.CodeFailedPrecondition},
	{cluster.ErrNoNode, connect.CodeNotFound},
	{queue.ErrNoInstance, connect.CodeNotFound},
	{queue.ErrNoRun, connect.CodeNotFound},
	{queue.ErrOvertaken, connect.CodeAborted},
	{schedule.ErrNotFound, connect.CodeNotFound},
	{schedule.ErrExists, connect.CodeAlreadyExists},
	{schedule.ErrTooMany, connect.CodeResourceExhausted},
	{schedule.ErrState, connect.CodeFailedPrecondition},
	{cluster.ErrNodeState, connect.CodeFailedPrecondition},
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

// tooBusy refuses a call for what its user has open now. Its header tells that apart from a limit that waiting cannot lift.
func tooBusy(format string, args ...any) error {
	err := connect.NewError(connect.CodeResourceExhausted, fmt.Errorf(format, args...))
	err.Meta().Set(cluster.BusyHeader, "1")
	return err
}

// alreadyAudited wraps the error of a denial that has its record in the audit log.
type alreadyAudited struct{ error }

// forClient gives an error its code, and records it if it is a denial.
func forClient(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	c := callerOf(ctx)
	if audited, ok := errors.AsType[alreadyAudited](err); ok {
		c.failure = connect.CodeOf(audited.error)
		return audited.error
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	err = withCode(err, c.log)
	c.failure = connect.CodeOf(err)
	switch c.failure {
	case connect.CodePermissionDenied, connect.CodeUnauthenticated, connect.CodeResourceExhausted:
		c.auditDenial(err.Error())
	}
	return err
}

// withCode keeps the text of an unexpected error for the log, since it may name the server's files or hosts.
func withCode(err error, log *slog.Logger) error {
	if connect.CodeOf(err) != connect.CodeUnknown {
		return err
	}
	for _, known := range codes {
		if !errors.Is(err, known.err) {
			continue
		}
		coded := connect.NewError(known.code, err)
		if errors.Is(err, queue.ErrNotFound) {
			coded.Meta().Set("Jobd-Not-Found", "job") // as against a file, a pool or a user
		}
		return coded
	}
	log.Error("a request failed", "error", err)
	return errorf(connect.CodeInternal, "the server met an error; its log has the details")
}

// errorInterceptor passes the error of each RPC through [forClient], and charges each unary answer to its call.
type errorInterceptor struct{}

func (errorInterceptor) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		c := callerOf(ctx)
		c.decoded = true
		response, err := next(ctx, request)
		if err == nil {
			_ = c.call.response.SetWriteDeadline(time.Now().Add(time.Minute)) // it fails only if the client has gone
			err = c.call.charge(proto.Size(response.Any().(proto.Message)))
		}
		return response, forClient(ctx, err)
	}
}

func (errorInterceptor) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, conn connect.StreamingHandlerConn) error {
		return forClient(ctx, next(ctx, conn))
	}
}

func (errorInterceptor) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return next
}
