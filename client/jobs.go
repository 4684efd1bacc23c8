package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// Submit stores a job exactly once, even if the call has to be repeated. To that end, a request that has no key gets
// a random one.
func (c *Client) Submit(ctx context.Context, request *jobv1.RunJobRequest) (*jobv1.RunJobResponse, error) {
	keyed := proto.CloneOf(request)
	keyed.Key = cmp.Or(request.GetKey(), newKey())
	response, err := repeat(ctx, c, c.RunJob, keyed)
	if err == nil && request.GetKey() == "" {
		response.Existed = false // only this call can have made it
	}
	return response, err
}

// newKey returns a random idempotency key. It begins with the time, so that the server's index of keys grows at one end.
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

// Query returns a job as it is now.
func (c *Client) Query(ctx context.Context, id string) (*jobv1.Job, error) {
	response, err := repeat(ctx, c, c.QueryJob, &jobv1.QueryJobRequest{Id: id})
	return response.GetJob(), err
}

// Wait returns a job once it has ended.
func (c *Client) Wait(ctx context.Context, id string) (*jobv1.Job, error) {
	response, err := repeat(ctx, c, c.WaitJob, &jobv1.WaitJobRequest{Id: id})
	return response.GetJob(), err
}

// Checkpoint saves a running job's processes, which may take minutes, and returns the job's final status. If the
// server reports that the checkpoint failed, the job is still running.
func (c *Client) Checkpoint(ctx context.Context, request *jobv1.CheckpointJobRequest) (*jobv1.CheckpointJobResponse, error) {
	return repeat(ctx, c, c.CheckpointJob, request)
}

// Restore makes a new job that goes on from a checkpoint, exactly once, as [Client.Submit] does.
func (c *Client) Restore(ctx context.Context, request *jobv1.RestoreJobRequest) (*jobv1.RestoreJobResponse, error) {
	keyed := proto.CloneOf(request)
	keyed.Key = cmp.Or(request.GetKey(), newKey())
	return repeat(ctx, c, c.RestoreJob, keyed)
}
