package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"

	"connectrpc.com/connect"

	"github.com/jobd/jobd/gen/job/v1/jobv1connect"
)

// ErrBusy marks a node's refusal of a call for which the caller has too much open there. A later call may get in.
var ErrBusy = errors.New("the node is busy")

// BusyHeader comes with such a refusal.
const BusyHeader = "Retry-After"

// Peer is a client of another node. Pass the error of each RPC through [Peer.Explain].
type Peer struct {
	Jobs jobv1connect.JobServiceClient
	// Ready is whether the node has been heard from lately.
	Ready bool
	// Worker is whether it runs jobs.
	Worker bool

	peers   *Peers
	name    string
	address string
}

// Users returns a client for the node's UserService.
func (p *Peer) Users() jobv1connect.UserServiceClient {
	return jobv1connect.NewUserServiceClient(p, "https://"+p.address, connect.WithGRPC())
}

// Flows returns a client for the node's FlowService.
func (p *Peer) Flows() jobv1connect.FlowServiceClient {
	return jobv1connect.NewFlowServiceClient(p, "https://"+p.address, connect.WithGRPC())
}

// Do sends a request on behalf of its context's [Caller].
func (p *Peer) Do(request *http.Request) (*http.Response, error) {
	caller := callerOf(request.Context())
	request.Header.Set(nodeHeader, p.name)
	request.Header.Set(secretHeader, p.peers.secret)
	request.Header.Set(userHeader, url.QueryEscape(caller.Name))
	request.Header.Set(ownHeader, strconv.FormatBool(caller.Own))
	request.Header.Set(accountHeader, url.QueryEscape(caller.Account))
	return p.peers.transport.RoundTrip(request)
}

// Explain passes on the node's own answer, and makes any other failure an [ErrUnreachable].
func (p *Peer) Explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	answer, coded := errors.AsType[*connect.Error](err)
	if !coded {
		return fmt.Errorf("%w %s: %v", ErrUnreachable, p.name, err) //nolint:errorlint // the cause must not lend it another meaning
	}
	outOfService := answer.Code() == connect.CodeUnavailable || answer.Code() == connect.CodeUnauthenticated
	if !connect.IsWireError(err) || outOfService {
		return fmt.Errorf("%w %s: %s", ErrUnreachable, p.name, answer.Message())
	}
	if answer.Meta().Get(BusyHeader) != "" {
		return connect.NewError(answer.Code(), busyError(answer.Message()))
	}
	return connect.NewError(answer.Code(), errors.New(answer.Message()))
}

// busyError is an [ErrBusy] with the node's own text.
type busyError string

func (e busyError) Error() string { return string(e) }

func (busyError) Unwrap() error { return ErrBusy }

// Fetch calls a plain route, with no body. A refusal becomes an error, which is already explained.
func (p *Peer) Fetch(ctx context.Context, method string, route url.URL, header http.Header) (*http.Response, error) {
	return p.callRoute(ctx, method, route, header, nil)
}

// callRoute is [Peer.Fetch] with a body, which may be nil.
func (p *Peer) callRoute(ctx context.Context, method string, route url.URL, header http.Header, body io.Reader) (*http.Response, error) {
	route.Scheme = "https"
	route.Host = p.address
	request, err := http.NewRequestWithContext(ctx, method, route.String(), body)
	if err != nil {
		return nil, p.Explain(ctx, err)
	}
	maps.Copy(request.Header, header)
	response, err := p.Do(request)
	if err != nil {
		return nil, p.Explain(ctx, err)
	}
	if !isRefusal(method, response) {
		return response, nil
	}
	defer response.Body.Close()
	return nil, p.Explain(ctx, readRefusal(response))
}

// isRefusal is false for most failures of a HEAD, whose status is all that there is to pass on.
func isRefusal(method string, response *http.Response) bool {
	if response.StatusCode < http.StatusBadRequest || response.Header.Get("Content-Type") != "application/json" {
		return false
	}
	outOfService := response.StatusCode == http.StatusServiceUnavailable || response.StatusCode == http.StatusUnauthorized
	return method != http.MethodHead || outOfService
}

func readRefusal(response *http.Response) error {
	var body struct {
		Code    connect.Code
		Message string
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(&body); err != nil {
		return err
	}
	refusal := connect.NewWireError(body.Code, errors.New(body.Message))
	maps.Copy(refusal.Meta(), response.Header)
	return refusal
}

// Body returns the body of an answer to [Peer.Fetch], with its errors explained.
func (p *Peer) Body(ctx context.Context, response *http.Response) io.Reader {
	return readerFunc(func(buffer []byte) (int, error) {
		n, err := response.Body.Read(buffer)
		if err == io.EOF { // a wrapped EOF is a broken connection
			return n, io.EOF
		}
		return n, p.Explain(ctx, err)
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
