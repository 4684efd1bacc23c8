package scheduler

import (
	"errors"

	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/worker/image"
)

// A checkpoint holds only what the job changed in its image. So the image is pinned in the cache, under the job's id,
// from just before the checkpoint until the job is removed.

// pinImage pins the image that a job has run in, if it has one.
func (s *Scheduler) pinImage(job queue.Job) error {
	name, digest := job.GetRequest().GetImage(), job.GetStatus().GetImageDigest()
	if name == "" {
		return nil
	}
	reference, err := image.Parse(name)
	if err != nil {
		return err
	}
	err = s.config.Images.Pin(job.GetId(), reference.Pin(digest))
	if errors.Is(err, image.ErrNotFound) { // a restore fetches it by its digest
		s.config.Logger.Warn("a checkpoint's image is not in the cache", "job", job.GetId(), "image", name)
		return nil
	}
	return err
}

// reconcilePins pins the images of checkpoints that were made without a pin, and drops the pins that a crash left behind.
func (s *Scheduler) reconcilePins() error {
	if s.config.Images == nil {
		return nil
	}
	for _, id := range s.config.Images.Holders() {
		job, err := s.Queue.Find(id, "")
		if errors.Is(err, queue.ErrNotFound) || err == nil && job.State().Final() && !isCheckpointed(job) {
			s.config.Images.Unpin(id)
		}
	}
	checkpointed, err := s.Queue.Checkpointed()
	for _, job := range checkpointed {
		err = errors.Join(err, s.pinImage(job))
	}
	return err
}
