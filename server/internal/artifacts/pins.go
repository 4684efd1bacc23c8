package artifacts

import (
	"errors"
	"log/slog"

	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/worker/image"
)

// Pins keeps the images that checkpoints need in the cache.
//
// A checkpoint holds only what its job changed in the image. So the image is pinned, under the job's id, from just
// before the checkpoint until the job is removed.
type Pins struct {
	images *image.Store // nil on a node that only serves the API
	jobs   *queue.Jobs
	log    *slog.Logger
}

// NewPins takes nil images on a node that has no worker.
func NewPins(config Config, images *image.Store) *Pins {
	return &Pins{images: images, jobs: config.Queue.Jobs, log: config.Logger}
}

// Pin pins the image that a job has run in on this node, if it has one.
func (p *Pins) Pin(j queue.Job) error {
	if j.Options.Image == "" {
		return nil
	}
	reference, err := image.Parse(j.Options.Image)
	if err != nil {
		return err
	}
	err = p.images.Pin(j.ID, reference.Pin(j.Status.GetImageDigest()))
	if errors.Is(err, image.ErrNotFound) { // a restore pulls it again, by its digest
		p.log.Warn("a checkpoint's image is not in the cache", "job", j.ID, "image", j.Options.Image)
		return nil
	}
	return err
}

// Unpin drops a job's pin, if it has one.
func (p *Pins) Unpin(id string) {
	if p.images != nil {
		p.images.Unpin(id)
	}
}

// reconcile drops the pins that a crash left behind, and pins the images of checkpoints that were made without a pin.
func (p *Pins) reconcile() error {
	if p.images == nil {
		return nil
	}
	for _, id := range p.images.Holders() {
		j, err := p.jobs.Get(id)
		endedWithoutCheckpoint := err == nil && j.Ended() && j.Status.GetReason() != job.Checkpointed
		if endedWithoutCheckpoint || errors.Is(err, queue.ErrNotFound) {
			p.images.Unpin(id)
		}
	}
	checkpointed, err := p.jobs.Checkpointed()
	for _, j := range checkpointed {
		err = errors.Join(err, p.Pin(j))
	}
	return err
}
