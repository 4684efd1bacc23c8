package client

import (
	"cmp"
	"context"
	"errors"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// SubmitFlow stores a flow's run exactly once, as [Client.Submit] does a job.
func (c *Client) SubmitFlow(ctx context.Context, request *jobv1.RunFlowRequest) (*jobv1.RunFlowResponse, error) {
	keyed := proto.CloneOf(request)
	keyed.Key = cmp.Or(request.GetKey(), newKey())
	return repeat(ctx, c, c.RunFlow, keyed)
}

// FollowFlow calls report with a flow's run and the steps that have changed, until that run has ended. At first, and after
// an outage, it reports every step. It returns the run as it ended, without its steps.
func (c *Client) FollowFlow(ctx context.Context, number int64, report func(*jobv1.FlowRun)) (ended *jobv1.FlowRun, _ error) {
	err := c.retryWithProgress(ctx, func() (progressed bool, _ error) {
		stream, err := c.WatchFlowRun(ctx, &jobv1.WatchFlowRunRequest{Number: number})
		if err != nil {
			return false, err
		}
		defer stream.Close()
		for stream.Receive() {
			progressed = true
			run := stream.Msg().GetRun()
			report(run)
			if run.GetEndedAt() != nil {
				ended = proto.CloneOf(run)
				ended.Steps = nil
				return true, nil
			}
		}
		return progressed, cmp.Or(stream.Err(), error(connect.NewError(connect.CodeUnavailable, errors.New("the connection broke"))))
	})
	return ended, err
}
