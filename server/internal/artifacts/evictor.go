package artifacts

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
)

// evictor holds all the output on this node's disk to the server's cap.
type evictor struct {
	config  Config
	archive *archived
	holds   *Holds
	started time.Time
}

// evict drops the output of the attempts that ended first, and then shrinks the largest logs of those that are running.
func (e *evictor) evict(ctx context.Context) error {
	limit := e.config.Policy().TotalOutput
	if limit == 0 {
		return nil
	}
	total, err := e.config.Queue.Outputs.Total()
	if err != nil {
		return err
	}
	running := e.config.Worker.Running()
	sizes := make([]int64, len(running))
	for i, attempt := range running {
		sizes[i] = attempt.StoredOutput()
		total += sizes[i]
	}

	excess, err := e.dropOldest(ctx, total-limit)
	if excess <= 0 || err != nil {
		return err
	}
	level := levelFor(sizes, excess)
	for i, attempt := range running {
		if sizes[i] > level {
			err = errors.Join(err, attempt.ShrinkOutput(level))
		}
	}
	return err
}

// dropOldest returns what is left of an excess. Output that a holding reader may yet come for is kept, but does not
// count against the others.
func (e *evictor) dropOldest(ctx context.Context, excess int64) (int64, error) {
	outputs := e.config.Queue.Outputs
	var last queue.Output
	for excess > 0 && ctx.Err() == nil {
		page, err := outputs.Oldest(last)
		if len(page) == 0 || err != nil {
			return excess, err
		}
		last = page[len(page)-1]

		var dropped []queue.Output
		for _, output := range page {
			if excess <= 0 {
				break
			}
			excess -= output.Bytes
			beingRemoved := output.Job == nil
			if beingRemoved || e.isAwaited(*output.Job) {
				continue
			}
			err := e.drop(ctx, output.Job.AttemptID(output.Attempt))
			if !errors.Is(err, worker.ErrNotFound) {
				store.LogFailure(e.config.Logger, "drop the output of job "+output.Job.ID, err)
			}
			dropped = append(dropped, output)
		}
		if err := outputs.Forget(dropped); err != nil {
			return excess, err
		}
	}
	return 0, nil
}

// drop empties an attempt's log. If the archive has the attempt, it removes all of it, so that readers turn to the archive.
func (e *evictor) drop(ctx context.Context, id worker.ID) error {
	attempt, err := e.config.Worker.Attempt(id)
	if err != nil {
		return err
	}
	if attempt.Status().Reason != worker.Checkpointed && e.archive.hasLog(ctx, id) {
		return e.config.Worker.Remove(id)
	}
	return attempt.ShrinkOutput(0)
}

// isAwaited reports whether a job's holding reader is present, or has not yet had its time to come back.
func (e *evictor) isAwaited(j queue.Job) bool {
	if !j.Options.HoldOutput {
		return false
	}
	absence := min(time.Since(e.started), time.Since(j.Status.GetEndedAt().AsTime()))
	return absence < job.HoldTimeout || e.holds.awaits(j)
}

// levelFor returns the highest level that takes an excess off some sizes, when each larger size is cut down to it.
func levelFor(sizes []int64, excess int64) int64 {
	sorted := slices.Sorted(slices.Values(sizes))
	var sumOfCut int64
	for i, size := range slices.Backward(sorted) {
		sumOfCut += size
		level := (sumOfCut - excess) / int64(len(sorted)-i)
		sparesTheRest := i == 0 || level >= sorted[i-1]
		if level >= 0 && sparesTheRest {
			return level
		}
	}
	return 0
}
