package cluster

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/gen/job/v1/jobv1connect"
)

var (
	// ErrUnreachable is the error for a node that may answer later.
	ErrUnreachable = errors.New("cannot reach the node")
	// ErrRemoved is the error for a node that the cluster has forgotten.
	ErrRemoved = errors.New("an admin has removed the node")
)

// A relayed call is one of the public API's, with these headers.
const (
	nodeHeader    = "Jobd-Node" // the node that it is meant for, since an address can pass to another
	secretHeader  = "Jobd-Secret"
	userHeader    = "Jobd-User"
	ownHeader     = "Jobd-Own"
	accountHeader = "Jobd-Account"
)

const (
	// peerTimeout is how long another node may give no sign of life.
	peerTimeout = 3 * time.Second
	// streamBuffer is what a slow reader costs the node that relays to it.
	streamBuffer = 256 << 10
)

// Caller is the user on whose behalf a node calls another. The node that is called applies its own policy to them.
type Caller struct {
	Name string
	// Own is whether jobd's own authority vouches for the name.
	Own bool
	// Account is set if the user has called on a node's socket. It is their Unix account there.
	Account string
	// Relayed is whether the call has come through another node, and so must go no further.
	Relayed bool
}

type callerKey struct{}

// WithCaller returns a context for calls on a user's behalf.
func WithCaller(ctx context.Context, c Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

func callerOf(ctx context.Context) Caller {
	c, _ := ctx.Value(callerKey{}).(Caller)
	return c
}

// Relayed reports whether a call has come through another node.
func Relayed(ctx context.Context) bool { return callerOf(ctx).Relayed }

// Peers calls the other nodes, and recognises their calls.
type Peers struct {
	self      string
	nodes     *Nodes
	secret    string
	transport *http.Transport
}

// NewPeers takes this node's name, the cluster's secret, and a TLS configuration that accepts only nodes.
// A standalone server has none of the three, and accepts no node's calls.
func NewPeers(self string, nodes *Nodes, secret string, secure *tls.Config) *Peers {
	transport := &http.Transport{
		TLSClientConfig:     secure,
		Protocols:           new(http.Protocols),
		DisableCompression:  true,
		IdleConnTimeout:     time.Minute,
		DialContext:         (&net.Dialer{Timeout: peerTimeout}).DialContext,
		TLSHandshakeTimeout: peerTimeout,
		HTTP2: &http.HTTP2Config{
			SendPingTimeout:           peerTimeout,
			PingTimeout:               peerTimeout,
			MaxReadFrameSize:          streamBuffer,
			MaxReceiveBufferPerStream: streamBuffer,
		},
	}
	transport.Protocols.SetHTTP2(true)
	return &Peers{self: self, nodes: nodes, secret: secret, transport: transport}
}

// Close closes the connections that no call is using.
func (p *Peers) Close() { p.transport.CloseIdleConnections() }

// Accept returns the user for whom the holder of a node's certificate makes a request.
func (p *Peers) Accept(header http.Header) (Caller, error) {
	switch {
	case p.secret == "":
		return Caller{}, errors.New("this is a node's certificate, and no user's")
	case subtle.ConstantTimeCompare([]byte(header.Get(secretHeader)), []byte(p.secret)) != 1:
		return Caller{}, errors.New("this is a node's certificate, and the caller is no node of this cluster")
	case header.Get(nodeHeader) != p.self:
		return Caller{}, fmt.Errorf("its address is that of the node %s; check --advertise", p.self)
	}
	name, badName := url.QueryUnescape(header.Get(userHeader))
	account, badAccount := url.QueryUnescape(header.Get(accountHeader))
	caller := Caller{Name: name, Own: header.Get(ownHeader) == strconv.FormatBool(true), Account: account, Relayed: true}
	return caller, errors.Join(badName, badAccount)
}

// IsOther reports whether a node's name is that of another node than this one.
func (p *Peers) IsOther(node string) bool { return node != "" && node != p.self }

// Find returns a node that has its lease.
func (p *Peers) Find(ctx context.Context, name string) (*Peer, error) {
	if Relayed(ctx) {
		return nil, fmt.Errorf("%w %s: the job has just moved there", ErrUnreachable, name)
	}
	node, err := p.nodes.Find(name)
	switch {
	case errors.Is(err, ErrNoNode):
		return nil, fmt.Errorf("%w %s", ErrRemoved, name)
	case err != nil:
		return nil, err
	case node.GetState() == jobv1.Node_STATE_UNREACHABLE:
		return nil, fmt.Errorf("%w %s, whose lease has expired", ErrUnreachable, name)
	}
	return p.newPeer(node), nil
}

// Ready returns the other nodes that have been heard from lately. For a relayed call it returns none.
func (p *Peers) Ready(ctx context.Context) ([]*Peer, error) {
	if Relayed(ctx) {
		return nil, nil
	}
	nodes, err := p.nodes.List()
	var peers []*Peer
	for _, node := range nodes {
		if p.IsOther(node.GetName()) && node.GetState() == jobv1.Node_STATE_READY {
			peers = append(peers, p.newPeer(node))
		}
	}
	return peers, err
}

func (p *Peers) newPeer(node *jobv1.Node) *Peer {
	peer := &Peer{
		Ready:   node.GetState() == jobv1.Node_STATE_READY,
		Worker:  node.GetWorker(),
		peers:   p,
		name:    node.GetName(),
		address: node.GetAddress(),
	}
	peer.Jobs = jobv1connect.NewJobServiceClient(peer, "https://"+peer.address, connect.WithGRPC())
	return peer
}
