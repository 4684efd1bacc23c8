package cluster

import (
	"context"

	"connectrpc.com/connect"
)

// RelayStream opens a server stream on a peer, and calls pass with each of its messages.
func RelayStream[Request, Response any](
	ctx context.Context,
	peer *Peer,
	open func(context.Context, Request) (*connect.ServerStreamForClient[Response], error),
	request Request,
	pass func(*Response) error,
) error {
	reading, cancel := context.WithCancel(ctx)
	stream, err := open(reading, request)
	if err != nil {
		cancel()
		return peer.Explain(ctx, err)
	}
	defer func() {
		cancel() // first, since Close would otherwise read the rest of the stream
		_ = stream.Close()
	}()
	for stream.Receive() {
		if err := pass(stream.Msg()); err != nil {
			return err
		}
	}
	return peer.Explain(ctx, stream.Err())
}
