package runner

import (
	"context"
	"fmt"
	"strconv"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/worker"
)

// Signal sends a signal to a running job, or to each running member of an array.
func (c *Control) Signal(ctx context.Context, j queue.Job, signal worker.Signal) error {
	if !j.IsArray() {
		return c.signalOne(ctx, j, signal)
	}
	running, err := c.Jobs.Running(j.Owner)
	if err != nil {
		return err
	}
	reached := false
	for _, member := range running {
		if member.Root != j.ID {
			continue
		}
		err := c.signalOne(ctx, member, signal)
		if err != nil && c.stillRuns(member) {
			return fmt.Errorf("member %d, and those after it, got no signal: %w", member.Member.Index, err)
		}
		reached = reached || err == nil
	}
	if !reached {
		return fmt.Errorf("%w has no member running, so there is nothing to signal", queue.ErrState)
	}
	return nil
}

func (c *Control) stillRuns(j queue.Job) bool {
	now, err := c.Jobs.Reload(j)
	return err != nil || (now.Running() && now.SameClaim(j))
}

func (c *Control) signalOne(ctx context.Context, j queue.Job, signal worker.Signal) error {
	if j.State() == job.Queued {
		return fmt.Errorf("%w is still queued, so there is nothing to signal", queue.ErrState)
	}
	j, peer, err := c.Locate(ctx, j)
	if err != nil {
		return err
	}
	if peer != nil {
		_, err := peer.Jobs.SignalJob(ctx, &jobv1.SignalJobRequest{
			Id:           j.ID,
			Signal:       strconv.Itoa(int(signal.Number)),
			AllProcesses: signal.All,
			ChildrenOf:   signal.ChildrenOf,
		})
		return peer.Explain(ctx, err)
	}
	attempt, err := c.attemptOf(j, "signal")
	if err != nil {
		return err
	}
	return attempt.Signal(signal)
}
