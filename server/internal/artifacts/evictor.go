package artifacts

import (
	"context"
	"errors"
	"maps"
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

// evict cuts the users who hold the most down to one level, which is as high as the cap allows. Those who hold less
// lose nothing.
func (e *evictor) evict(ctx context.Context) error {
	limit := e.config.Policy().TotalOutput
	if limit == 0 {
		return nil
	}
	held, err := e.config.Queue.Outputs.ByOwner()
	if err != nil {
		return err
	}
	running := map[string][]*worker.Attempt{}
	for _, attempt := range e.config.Worker.Running() {
		running[attempt.Group()] = append(running[attempt.Group()], attempt)
		held[attempt.Group()] += attempt.StoredOutput()
	}
	excess := -limit
	for _, bytes := range held {
		excess += bytes
	}
	if excess <= 0 {
		return nil
	}

	level := levelFor(slices.Collect(maps.Values(held)), excess)
	for owner, bytes := range held {
		if bytes > level {
			err = errors.Join(err, e.evictFrom(ctx, owner, running[owner], bytes-level))
		}
	}
	return err
}

// evictFrom frees some of one user's output. It first cuts the logs that ended first down to their tails, and then the
// largest of those that are running. Only if that is not enough do the oldest tails go.
func (e *evictor) evictFrom(ctx context.Context, owner string, running []*worker.Attempt, excess int64) error {
	outputs := e.config.Queue.Outputs
	excess, err := e.cutOldest(ctx, excess, queue.OutputTail, func(after queue.Output) ([]queue.Output, error) {
		return outputs.OldestLong(owner, after)
	})
	if excess <= 0 || err != nil {
		return err
	}

	sizes := make([]int64, len(running))
	for i, attempt := range running {
		sizes[i] = attempt.StoredOutput()
	}
	level := max(levelFor(sizes, excess), queue.OutputTail)
	for i, attempt := range running {
		if sizes[i] > level {
			err = errors.Join(err, attempt.ShrinkOutput(level))
			excess -= sizes[i] - level
		}
	}

	_, dropErr := e.cutOldest(ctx, excess, 0, func(after queue.Output) ([]queue.Output, error) { return outputs.Oldest(owner, after) })
	return errors.Join(err, dropErr)
}

// cutOldest cuts each log of some pages down to a tail, and returns what is then left of an excess. Output that a
// holding reader may yet come for is kept, but does not count against the rest.
func (e *evictor) cutOldest(ctx context.Context, excess, tail int64, pageAfter func(queue.Output) ([]queue.Output, error)) (int64, error) {
	var last queue.Output
	for excess > 0 && ctx.Err() == nil {
		page, err := pageAfter(last)
		if len(page) == 0 || err != nil {
			return excess, err
		}
		last = page[len(page)-1]

		var cut []queue.Output
		for _, output := range page {
			if excess <= 0 {
				break
			}
			beingRemoved := output.Job == nil
			if beingRemoved || e.isAwaited(*output.Job) {
				excess -= output.Bytes
				continue
			}
			left, err := e.cut(ctx, output.Job.AttemptID(output.Attempt), tail)
			if !errors.Is(err, worker.ErrNotFound) {
				store.LogFailure(e.config.Logger, "drop the output of job "+output.Job.ID, err)
			}
			excess -= output.Bytes - left
			output.Bytes = left
			cut = append(cut, output)
		}
		if err := e.config.Queue.Outputs.Shrink(cut); err != nil {
			return excess, err
		}
	}
	return 0, nil
}

// cut leaves only a tail of an attempt's log, and returns how much that is. If the archive has the attempt, it removes
// all of it, so that readers turn to the archive.
func (e *evictor) cut(ctx context.Context, id worker.ID, tail int64) (left int64, _ error) {
	attempt, err := e.config.Worker.Attempt(id)
	if err != nil {
		return 0, err
	}
	if attempt.Status().Reason != worker.Checkpointed && e.archive.hasLog(ctx, id) {
		return 0, e.config.Worker.Remove(id)
	}
	return tail, attempt.ShrinkOutput(tail)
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
