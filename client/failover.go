package client

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"path"
	"strings"
	"sync/atomic"

	"connectrpc.com/connect"
)

// Do sends a request to the current address or, if it gets no connection there, to the next.
func (t *transport) Do(request *http.Request) (*http.Response, error) {
	var failures []error
	for range t.addresses {
		turn := t.turn.Load()
		var connected atomic.Bool
		try := request.WithContext(httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}))
		try.URL = new(*request.URL)
		try.Host = ""
		try.URL.Host = t.address(turn)
		if request.Body != nil && request.Body != http.NoBody {
			try.Body = keptBody{request.Body, &connected}
		}
		response, err := t.http.RoundTrip(try)
		if err == nil {
			response.Body = &body{response.Body, request, t, turn}
			return response, nil
		}
		err = t.explain(request.Context(), turn, err, connected.Load())
		if connected.Load() || request.Context().Err() != nil {
			failures = []error{err}
			break
		}
		failures = append(failures, err)
	}
	if request.Body != nil {
		_ = request.Body.Close() // perhaps again
	}
	return nil, mostTelling(failures)
}

// keptBody outlasts a try that got no connection.
type keptBody struct {
	io.ReadCloser
	connected *atomic.Bool
}

func (b keptBody) Close() error {
	if !b.connected.Load() {
		return nil
	}
	return b.ReadCloser.Close()
}

// mostTelling returns the error for a request that no address took. It is worth repeating if any try is.
func mostTelling(failures []error) error {
	if len(failures) == 1 {
		return failures[0]
	}
	code := connect.CodeOf(failures[0])
	causes := joined{}
	for _, failure := range failures {
		causes = append(causes, errors.Unwrap(failure))
		if connect.CodeOf(failure) == connect.CodeUnavailable {
			code = connect.CodeUnavailable
		}
	}
	return connect.NewError(code, causes)
}

// joined is [errors.Join] on one line.
type joined []error

func (j joined) Unwrap() []error { return j }
func (j joined) Error() string   { return strings.ReplaceAll(errors.Join(j...).Error(), "\n", "; ") }

func (t *transport) address(turn int64) string { return t.addresses[turn%int64(len(t.addresses))] }

// moveOn has later calls go to the next address, unless another call has seen to that since this turn.
func (t *transport) moveOn(turn int64) { t.turn.CompareAndSwap(turn, turn+1) }

// askAround moves on from a node that is unavailable, and repeats a call that only reads at each of the others.
func (t *transport) askAround(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		method := path.Base(request.Spec().Procedure)
		reads := strings.HasPrefix(method, "Get") || strings.HasPrefix(method, "List") || strings.HasPrefix(method, "Query")
		for left := len(t.addresses); ; {
			turn := t.turn.Load()
			response, err := next(ctx, request)
			if connect.CodeOf(err) != connect.CodeUnavailable {
				return response, err
			}
			t.moveOn(turn)
			if !reads || errors.Is(err, ErrUnreachable) {
				return response, err
			}
			left--
			if left == 0 {
				return response, err
			}
		}
	}
}
