package client

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// Checkpoint saves a running job's processes, which may take minutes, and returns the status that
// it ends with. If the server says that it could not, the job runs on.
func (c *Client) Checkpoint(ctx context.Context, request *jobv1.CheckpointJobRequest) (*jobv1.CheckpointJobResponse, error) {
	return repeat(ctx, c, c.CheckpointJob, request)
}

// Restore makes a new job that goes on from a checkpoint, exactly once, as [Client.Submit] does.
func (c *Client) Restore(ctx context.Context, request *jobv1.RestoreJobRequest) (*jobv1.RestoreJobResponse, error) {
	keyed := proto.CloneOf(request)
	keyed.Key = cmp.Or(request.GetKey(), newKey())
	return repeat(ctx, c, c.RestoreJob, keyed)
}
