package client

import (
	"context"
	"errors"

	"connectrpc.com/connect"
)

// endpoint is the address that was current at some moment.
type endpoint struct {
	address   string
	failovers int64 // the transport's count at that moment
}

func (t *transport) current() endpoint {
	failovers := t.failovers.Load()
	return endpoint{address: t.addresses[failovers%int64(len(t.addresses))], failovers: failovers}
}

// failOver sends later calls to the address after one that failed. Many calls may see the same failure, and only the
// first of them moves on.
func (t *transport) failOver(failed endpoint) {
	t.failovers.CompareAndSwap(failed.failovers, failed.failovers+1)
}

// retryOnOtherNodes is an interceptor that fails over when a node answers that it is unavailable. If the schema marks
// the RPC as idempotent, it also repeats the call, once at each of the other nodes.
func (t *transport) retryOnOtherNodes(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		idempotent := request.Spec().IdempotencyLevel != connect.IdempotencyUnknown
		for tries := 1; ; tries++ {
			tried := t.current()
			response, err := next(ctx, request)
			if connect.CodeOf(err) != connect.CodeUnavailable {
				return response, err
			}
			t.failOver(tried)
			// ErrUnreachable means that Do has itself been to every address.
			triedAll := tries == len(t.addresses) || errors.Is(err, ErrUnreachable)
			if !idempotent || triedAll {
				return response, err
			}
		}
	}
}
