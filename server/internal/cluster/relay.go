package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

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

// RelayPut streams a body to a plain route of a peer's. If the body fails, the peer sees it cut short, and its error is
// returned as it is.
func RelayPut(ctx context.Context, peer *Peer, route url.URL, body io.Reader) error {
	// The transport may read on after the call has returned, when a handler's body must be left alone. So it gets a pipe.
	reader, writer := io.Pipe()
	answered := make(chan error, 1)
	go func() {
		defer reader.Close()
		answered <- peer.put(ctx, route, reader)
	}()
	_, bodyErr := io.Copy(writer, body)
	writer.CloseWithError(bodyErr)
	err := <-answered
	if err != nil && bodyErr != nil && !errors.Is(bodyErr, io.ErrClosedPipe) {
		return bodyErr
	}
	return err
}

func (p *Peer) put(ctx context.Context, route url.URL, body io.Reader) error {
	response, err := p.callRoute(ctx, http.MethodPut, route, nil, body)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusNoContent {
		return p.Explain(ctx, fmt.Errorf("it answered %s", response.Status))
	}
	return nil
}
