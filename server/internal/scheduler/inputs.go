package scheduler

import (
	"context"
	"errors"
	"slices"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/queue"
)

// offerInput returns the directory that a job sees as $JOB_INPUTS/ID. The reader must have its whole request.
func (s *Scheduler) offerInput(ctx context.Context, reader queue.Job, id string) (dir string, _ error) {
	sources := reader.GetInputSources()
	place := slices.IndexFunc(sources, func(source *jobv1.InputSource) bool { return source.GetId() == id })
	if place < 0 {
		return s.Depot.Offer(ctx, id)
	}
	suppliers := sources[place].GetJobs()
	if len(suppliers) == 1 {
		return s.Depot.Offer(ctx, suppliers[0])
	}
	return s.config.Files.Merge(reader.Root, id, func() (map[int64]string, error) { return s.locateMembers(ctx, suppliers) })
}

// locateMembers returns, by index, the directory of the array that has each member's result.
func (s *Scheduler) locateMembers(ctx context.Context, arrayIDs []string) (map[int64]string, error) {
	var arrays []queue.Job
	var dirs []string
	for _, id := range arrayIDs {
		array, err := s.Queue.Find(id, "")
		if err != nil {
			return nil, err
		}
		dir, err := s.Depot.Offer(ctx, id)
		if err != nil {
			return nil, err
		}
		arrays = append(arrays, array)
		dirs = append(dirs, dir)
	}
	places, err := s.Queue.Retries().MemberSources(arrays)
	located := map[int64]string{}
	for index, place := range places {
		located[index] = dirs[place]
	}
	return located, err
}

// sweepMerged deletes the merged inputs of the jobs that have ended.
func (s *Scheduler) sweepMerged() error {
	return s.config.Files.SweepMerged(func(reader string) (bool, error) {
		job, err := s.Queue.Find(reader, "")
		if errors.Is(err, queue.ErrNotFound) {
			return true, nil
		}
		return err == nil && job.State().Final(), err
	})
}
