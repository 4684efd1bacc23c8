package artifacts

import (
	"context"
	"errors"
	"time"

	"github.com/jobd/jobd/server/internal/crash"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/store"
)

const (
	// retentionPeriod is how often retention and the cap on output are applied.
	retentionPeriod = time.Second
	// sweepPeriod is how often the collector looks for what nothing tells it of.
	sweepPeriod = time.Minute
)

// Collector deletes jobs and their artifacts: on request, after the retention period, and when nobody will come for them.
type Collector struct {
	// KeepsInputs, unless it is nil, reports whether the inputs with an id that no job has are in use all the same, as a
	// schedule's are. Set it before any other call.
	KeepsInputs func(id string) (bool, error)

	config  Config
	storage *Storage
	pins    *Pins
	evictor *evictor

	// These belong to Run.
	archiveSwept time.Time
	// eventCursor is the latest event at the last sweep. A watcher who keeps up is past it, whatever has come since.
	eventCursor int64
}

// NewCollector returns the collector for a storage.
func NewCollector(config Config, storage *Storage, holds *Holds, pins *Pins) *Collector {
	return &Collector{
		config:  config,
		storage: storage,
		pins:    pins,
		evictor: &evictor{config: config, archive: storage.archive, holds: holds, started: time.Now()},
	}
}

// RemoveOrphans deletes the inputs of the submits that a crash cut short. Call it before any submit.
func (c *Collector) RemoveOrphans() {
	c.logFailure("remove the inputs that belong to no job", c.config.Files.Sweep(c.inputsInUse))
}

// inputsInUse reports whether the inputs with an id must stay.
func (c *Collector) inputsInUse(id string) (bool, error) {
	_, err := c.config.Queue.Jobs.Get(id)
	switch {
	case !errors.Is(err, queue.ErrNotFound):
		return true, err
	case c.KeepsInputs == nil:
		return false, nil
	}
	return c.KeepsInputs(id)
}

// Remove deletes a job that has ended, with its output and files. What cannot be deleted now is deleted later.
func (c *Collector) Remove(ctx context.Context, j queue.Job) error {
	removal, err := c.config.Queue.Removals.Hide(j)
	if err != nil {
		return err
	}
	crash.Point("hidden")
	c.logFailure("delete a removed job's files yet", c.purge(context.WithoutCancel(ctx), removal))
	return nil
}

// Discard is Remove, but leaves the job's files for [Collector.Run] to delete.
func (c *Collector) Discard(j queue.Job) error {
	_, err := c.config.Queue.Removals.Hide(j)
	c.config.Queue.Removals.Added().Notify()
	return err
}

// Run collects garbage until ctx ends.
func (c *Collector) Run(ctx context.Context) {
	c.logFailure("delete removed jobs' files", c.purgeAll(ctx))
	c.logFailure("pin the images of checkpoints", c.pins.reconcile())
	ticks := time.Tick(retentionPeriod)
	sweeps := time.Tick(sweepPeriod)
	for {
		select {
		case <-ticks:
			c.logFailure("remove old jobs", c.applyRetention(ctx))
			c.logFailure("hold stored output to its cap", c.config.Files.Deleting(func() error { return c.evictor.evict(ctx) }))
		case <-c.config.Queue.Removals.Added():
			c.logFailure("delete removed jobs' files", c.purgeAll(ctx))
		case <-sweeps:
			c.sweep(ctx)
		case <-ctx.Done():
			return
		}
	}
}

func (c *Collector) logFailure(task string, err error) { store.LogFailure(c.config.Logger, task, err) }

// applyRetention removes the jobs whose time is over, by their own wish or by the server's setting.
func (c *Collector) applyRetention(ctx context.Context) error {
	removals := c.config.Queue.Removals
	count, err := removals.HideExpired(time.Now())
	retention := time.Duration(c.config.Policy().Config.Retention)
	if err == nil && retention > 0 {
		var old int
		old, err = removals.HideOld(time.Now().Add(-retention))
		count += old
	}
	if count == 0 || err != nil {
		return err
	}
	return c.purgeAll(ctx)
}

// purgeAll goes on past a job whose files cannot be deleted, and returns the last such error.
func (c *Collector) purgeAll(ctx context.Context) error {
	removals, lastErr := c.config.Queue.Removals.Pending()
	for _, removal := range removals {
		archiveHangs := errors.Is(lastErr, context.DeadlineExceeded)
		if archiveHangs || ctx.Err() != nil {
			break
		}
		if err := c.purge(ctx, removal); err != nil {
			lastErr = err
		}
	}
	return lastErr
}

func (c *Collector) purge(ctx context.Context, removal queue.Removal) error {
	return c.config.Files.Deleting(func() error {
		if err := c.storage.Remove(ctx, removal.ID); err != nil {
			return err
		}
		c.pins.Unpin(removal.ID)
		return c.config.Queue.Removals.Purge(removal, c.config.Worker.Remove)
	})
}

func (c *Collector) sweep(ctx context.Context) {
	jobs := c.config.Queue.Jobs
	events := c.config.Queue.Events
	c.logFailure("delete removed jobs' files", c.purgeAll(ctx))
	c.logFailure("remove old uploads", errors.Join(c.config.Files.Uploads.Expire(), sweepCopies(c.storage.archive.cache, jobs)))
	if c.storage.archive.exists() && time.Since(c.archiveSwept) >= files.UploadLife {
		c.archiveSwept = time.Now()
		c.logFailure("remove old uploads", sweepArchive(ctx, c.storage.archive.bucket, c.inputsInUse))
	}
	c.logFailure("remove the merged inputs of jobs that have ended", sweepMerged(c.config.Files, jobs))
	c.logFailure("drop old events", events.Trim(c.eventCursor))
	c.eventCursor, _ = events.Cursor() // after an error, the next sweep drops nothing
}
