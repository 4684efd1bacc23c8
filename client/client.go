// Package client talks to jobd over gRPC. Its submissions, followers and waiters carry on across a
// restart of the server, and from one node of a cluster to another.
package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/jobd/jobd/certs"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/gen/job/v1/jobv1connect"
)

// DefaultAddress is where jobd listens unless it is told otherwise.
const DefaultAddress = "localhost:8080"

// Config sets up a [Client].
type Config struct {
	// Bundle holds the user's certificate, and the server's address if that is not the default. Of
	// several addresses, it uses the first until that fails, and then the next.
	Bundle certs.Bundle
	// Patience is how long to try to get back to a server that went away. The default is a minute.
	Patience time.Duration
	// OnOutage, if set, is called when such an effort begins.
	OnOutage func(error)
}

// Client is safe for concurrent use. Its errors are [*connect.Error]s.
type Client struct {
	// These have the plain RPCs, which are tried once. Only one that reads is tried again at another address.
	jobv1connect.JobServiceClient
	jobv1connect.PoolServiceClient
	jobv1connect.UserServiceClient
	jobv1connect.NodeServiceClient
	jobv1connect.FleetServiceClient

	config    Config
	transport *transport
}

// New returns a client. It connects at the first call.
func New(config Config) (*Client, error) {
	addresses, err := certs.SplitAddresses(cmp.Or(config.Bundle.Address, DefaultAddress))
	if err != nil {
		return nil, fmt.Errorf("the server's address must be HOST:PORT: %w", err)
	}
	secure, err := config.Bundle.ClientConfig()
	if err != nil {
		return nil, err
	}
	t := &transport{addresses: addresses, tls: secure, timeout: connectTimeout}
	liveness := &http.HTTP2Config{SendPingTimeout: 30 * time.Second, MaxReadFrameSize: 1 << 20}
	if len(addresses) > 1 {
		t.timeout = failoverTimeout
		liveness.SendPingTimeout = failoverTimeout
		liveness.PingTimeout = failoverTimeout
	}
	secure.VerifyConnection = func(tls.ConnectionState) error { t.reached.Store(true); return nil }
	t.http = &http.Transport{
		TLSClientConfig:     secure.Clone(),
		Protocols:           new(http.Protocols),
		DialContext:         (&net.Dialer{Timeout: t.timeout}).DialContext,
		TLSHandshakeTimeout: t.timeout,
		HTTP2:               liveness,
	}
	t.http.Protocols.SetHTTP2(true)
	config.Patience = cmp.Or(config.Patience, time.Minute)
	url := "https://" + addresses[0]
	grpc := connect.WithClientOptions(connect.WithGRPC(), connect.WithInterceptors(connect.UnaryInterceptorFunc(t.askAround)))
	return &Client{
		JobServiceClient:   jobv1connect.NewJobServiceClient(t, url, grpc),
		PoolServiceClient:  jobv1connect.NewPoolServiceClient(t, url, grpc),
		UserServiceClient:  jobv1connect.NewUserServiceClient(t, url, grpc),
		NodeServiceClient:  jobv1connect.NewNodeServiceClient(t, url, grpc),
		FleetServiceClient: jobv1connect.NewFleetServiceClient(t, url, grpc),
		config:             config,
		transport:          t,
	}, nil
}

// Close closes the connections that no call is using.
func (c *Client) Close() { c.transport.http.CloseIdleConnections() }

// Submit stores a job exactly once, even if the call has to be repeated. For that it gives a random
// key to a request that has none.
func (c *Client) Submit(ctx context.Context, request *jobv1.RunJobRequest) (*jobv1.RunJobResponse, error) {
	keyed := proto.CloneOf(request)
	keyed.Key = cmp.Or(request.GetKey(), newKey())
	response, err := repeat(ctx, c, c.RunJob, keyed)
	if err == nil && request.GetKey() == "" {
		response.Existed = false // only this call can have made it
	}
	return response, err
}

// newKey begins with the time, so that the server's index of keys grows at one end.
func newKey() string { return strconv.FormatInt(time.Now().UnixMilli(), 32) + rand.Text() }

// Retry makes a new job like one that has ended, exactly once, as [Client.Submit] does.
func (c *Client) Retry(ctx context.Context, request *jobv1.RetryJobRequest) (*jobv1.RetryJobResponse, error) {
	keyed := proto.CloneOf(request)
	keyed.Key = cmp.Or(request.GetKey(), newKey())
	return repeat(ctx, c, c.RetryJob, keyed)
}

// Stop ends a job, and returns when it has ended.
func (c *Client) Stop(ctx context.Context, request *jobv1.StopJobRequest) (*jobv1.StopJobResponse, error) {
	return repeat(ctx, c, c.StopJob, request)
}

// Wait returns a job once it has ended.
func (c *Client) Wait(ctx context.Context, id string) (*jobv1.Job, error) {
	response, err := repeat(ctx, c, c.WaitJob, &jobv1.WaitJobRequest{Id: id})
	return response.GetJob(), err
}

// ExitCode returns the code that stands for a final status in a shell: the job's own where that
// tells the story, 124 after a timeout, 127 and 126 for a program that is missing or cannot be
// executed, 143 for a stop that would otherwise look like a success, and 125 for the rest.
// A code of Windows's that a shell has no room for is 255.
func ExitCode(status *jobv1.JobStatus) int {
	reason := status.GetReason()
	switch {
	case uint32(status.GetExitCode()) > 255 && reason != jobv1.EndReason_END_REASON_TIMED_OUT:
		return 255
	case reason == jobv1.EndReason_END_REASON_CANCELLED, reason == jobv1.EndReason_END_REASON_SHUTDOWN:
		return int(cmp.Or(status.GetExitCode(), 143))
	case reason == jobv1.EndReason_END_REASON_TIMED_OUT:
		return 124
	case status.GetStartFailure() == jobv1.StartFailure_START_FAILURE_NOT_FOUND:
		return 127
	case status.GetStartFailure() == jobv1.StartFailure_START_FAILURE_NOT_EXECUTABLE:
		return 126
	case status.GetSucceeded():
		return 0
	default:
		return int(cmp.Or(status.GetExitCode(), 125))
	}
}
