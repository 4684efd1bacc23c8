package cluster

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/gen/job/v1/jobv1connect"
	"github.com/jobd/jobd/server/internal/queue"
)

var (
	// ErrUnreachable is the error for a node that may answer later.
	ErrUnreachable = errors.New("cannot reach the node")
	// ErrRemoved is the error for one that the cluster has forgotten.
	ErrRemoved = errors.New("an admin has removed the node")
)

// A relayed call is one of the public API's, with these headers.
const (
	nodeHeader   = "Jobd-Node" // that it is meant for, since an address can pass to another
	secretHeader = "Jobd-Secret"
	userHeader   = "Jobd-User"
	ownHeader    = "Jobd-Own"
)

// patience is how long another node may give no sign of life.
const patience = 3 * time.Second

// streamBuffer is what a slow reader costs the node that relays to it.
const streamBuffer = 256 << 10

// Caller is on whose behalf a node calls another. That one applies its own policy to them.
type Caller struct {
	Name string
	Own  bool // as in pki.Peer
	// Relayed is whether the call has come through another node, and so must go no further.
	Relayed bool
}

type callerKey struct{}

// For returns a context for calls on a caller's behalf.
func For(ctx context.Context, c Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

// Relayed reports whether a call has come through another node.
func Relayed(ctx context.Context) bool {
	c, _ := ctx.Value(callerKey{}).(Caller)
	return c.Relayed
}

// Peers calls the other nodes.
type Peers struct {
	queue     *queue.Queue
	secret    string
	transport *http.Transport
}

// NewPeers takes the cluster's secret, and a configuration that accepts only nodes.
func NewPeers(q *queue.Queue, secret string, secure *tls.Config) *Peers {
	transport := &http.Transport{
		TLSClientConfig: secure, Protocols: new(http.Protocols), DisableCompression: true, IdleConnTimeout: time.Minute,
		DialContext: (&net.Dialer{Timeout: patience}).DialContext, TLSHandshakeTimeout: patience,
		HTTP2: &http.HTTP2Config{SendPingTimeout: patience, PingTimeout: patience, MaxReadFrameSize: streamBuffer, MaxReceiveBufferPerStream: streamBuffer},
	}
	transport.Protocols.SetHTTP2(true)
	return &Peers{q, secret, transport}
}

// Close closes the connections that no call is using.
func (p *Peers) Close() { p.transport.CloseIdleConnections() }

// Accept returns whom a request from the holder of a node's certificate is for.
func (p *Peers) Accept(header http.Header) (name string, own bool, err error) {
	if subtle.ConstantTimeCompare([]byte(header.Get(secretHeader)), []byte(p.secret)) != 1 {
		return "", false, errors.New("this is a node's certificate, and the caller is no node of this cluster")
	} else if header.Get(nodeHeader) != p.queue.Node {
		return "", false, fmt.Errorf("its address is that of the node %s; check --advertise", p.queue.Node)
	}
	name, err = url.QueryUnescape(header.Get(userHeader))
	return name, header.Get(ownHeader) == strconv.FormatBool(true), err
}

// Peer is another node. Pass the errors of its calls through [Peer.Explain].
type Peer struct {
	jobv1connect.JobServiceClient
	// Ready is whether it has been heard from lately.
	Ready bool

	peers         *Peers
	name, address string
}

// Users returns a client for the node's service of that name.
func (p *Peer) Users() jobv1connect.UserServiceClient {
	return jobv1connect.NewUserServiceClient(p, "https://"+p.address, connect.WithGRPC())
}

// Find returns a node that has its lease.
func (p *Peers) Find(ctx context.Context, name string) (*Peer, error) {
	if Relayed(ctx) {
		return nil, fmt.Errorf("%w %s: the job has just moved there", ErrUnreachable, name)
	}
	node, err := p.queue.FindNode(name)
	switch {
	case errors.Is(err, queue.ErrNoNode):
		return nil, fmt.Errorf("%w %s", ErrRemoved, name)
	case err != nil:
		return nil, err
	case node.GetState() == jobv1.Node_STATE_UNREACHABLE:
		return nil, fmt.Errorf("%w %s, whose lease has expired", ErrUnreachable, name)
	}
	peer := &Peer{Ready: node.GetState() == jobv1.Node_STATE_READY, peers: p, name: name, address: node.GetAddress()}
	peer.JobServiceClient = jobv1connect.NewJobServiceClient(peer, "https://"+peer.address, connect.WithGRPC())
	return peer, nil
}

// Do sends a request on behalf of its context's caller.
func (p *Peer) Do(request *http.Request) (*http.Response, error) {
	caller, _ := request.Context().Value(callerKey{}).(Caller)
	request.Header.Set(nodeHeader, p.name)
	request.Header.Set(secretHeader, p.peers.secret)
	request.Header.Set(userHeader, url.QueryEscape(caller.Name))
	request.Header.Set(ownHeader, strconv.FormatBool(caller.Own))
	return p.peers.transport.RoundTrip(request)
}

// Explain passes on the node's own answer, and makes any other failure an [ErrUnreachable].
func (p *Peer) Explain(ctx context.Context, err error) error {
	answer, coded := errors.AsType[*connect.Error](err)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case !coded:
		return fmt.Errorf("%w %s: %v", ErrUnreachable, p.name, err) //nolint:errorlint // the cause must not lend it another meaning
	case connect.IsWireError(err) && answer.Code() != connect.CodeUnavailable && answer.Code() != connect.CodeUnauthenticated:
		return connect.NewError(answer.Code(), errors.New(answer.Message()))
	}
	return fmt.Errorf("%w %s: %s", ErrUnreachable, p.name, answer.Message())
}

// Fetch calls a plain route with no body. An answer that is a refusal becomes an error, which is explained.
func (p *Peer) Fetch(ctx context.Context, method string, route url.URL, header http.Header) (*http.Response, error) {
	route.Scheme, route.Host = "https", p.address
	request, err := http.NewRequestWithContext(ctx, method, route.String(), nil)
	if err != nil {
		return nil, p.Explain(ctx, err)
	}
	maps.Copy(request.Header, header)
	response, err := p.Do(request)
	if err != nil || response.StatusCode < http.StatusBadRequest || response.Header.Get("Content-Type") != "application/json" {
		return response, p.Explain(ctx, err)
	} else if method == http.MethodHead && response.StatusCode != http.StatusServiceUnavailable && response.StatusCode != http.StatusUnauthorized {
		return response, nil // its status is all there is
	}
	defer response.Body.Close()
	var refusal struct {
		Code    connect.Code
		Message string
	}
	if err = json.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(&refusal); err == nil {
		err = connect.NewWireError(refusal.Code, errors.New(refusal.Message))
	}
	return nil, p.Explain(ctx, err)
}

// Body returns that of an answer to [Peer.Fetch], with its errors explained.
func (p *Peer) Body(ctx context.Context, response *http.Response) io.Reader {
	return readerFunc(func(buffer []byte) (int, error) {
		n, err := response.Body.Read(buffer)
		if err != io.EOF { //nolint:errorlint // a wrapped one is a broken connection
			err = p.Explain(ctx, err)
		}
		return n, err
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
