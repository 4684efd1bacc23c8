package artifacts

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/jobd/jobd/server/internal/archive"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/server/internal/wake"
	"github.com/jobd/jobd/worker"
)

const (
	// resultTimeout is how long a result waits for its attempt to be archived.
	resultTimeout = 30 * time.Second
	// settleTimeout bounds a later try, and settlePeriod is the pause before one.
	settleTimeout = time.Hour
	settlePeriod  = 5 * time.Second
)

// Exporter is the part of a [worker.Attempt] that writes its log as a tar archive.
type Exporter interface {
	Export(io.Writer) error
}

// EndedAttempt is the part of a [worker.Attempt] that the archiver needs.
type EndedAttempt interface {
	Exporter
	ID() worker.ID
	StoredOutput() int64
}

// Archiver puts the attempts that have ended on this node in the archive, if there is one.
//
// An attempt is archived before its result is stored, so that a result outlives its node only together with its
// output. If that fails or is slow, the result goes ahead and the attempt is unsettled until [Archiver.Run] catches up.
type Archiver struct {
	config  Config
	archive *archived
	wake    wake.Signal
	// behind is set while the archive has failed lately, so that results do not wait for it.
	behind atomic.Bool
}

// NewArchiver returns the archiver for a storage.
func NewArchiver(config Config, storage *Storage) *Archiver {
	return &Archiver{config: config, archive: storage.archive, wake: wake.New()}
}

// Finish archives an attempt that has just ended, unless it never ran, and returns what it leaves on this node.
func (a *Archiver) Finish(attempt EndedAttempt, ran bool) queue.Remains {
	remains := queue.Remains{Output: attempt.StoredOutput()}
	if !a.archive.exists() || !ran {
		return remains
	}
	// A shutdown waits for this, so that the results that it stores are archived too.
	archived := !a.behind.Load() && a.put(context.Background(), attempt.ID(), attempt, true, resultTimeout) == nil
	remains.Unarchived = !archived
	return remains
}

// put copies an attempt to the archive, within a timeout. A failure marks the archiver as behind.
func (a *Archiver) put(ctx context.Context, id worker.ID, log Exporter, withFiles bool, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	limit := int64(a.config.Policy().Config.MaxUpload)
	done := make(chan error, 1)
	// Nothing waits for this goroutine, since a call to an NFS server that hangs cannot be interrupted.
	go func() { done <- a.archive.putAttempt(ctx, id, log, withFiles, limit) }()

	var err error
	select {
	case err = <-done:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if errors.Is(err, errFilesLeftOut) {
		a.config.Logger.Warn("cannot archive all of an attempt", "attempt", id, "error", err)
		err = nil
	}
	a.behind.Store(err != nil)
	return err
}

// Wake says that there may be new unsettled attempts.
func (a *Archiver) Wake() { a.wake.Notify() }

// Run settles the unsettled attempts until ctx ends: it archives them, and counts the output of those that were lost.
func (a *Archiver) Run(ctx context.Context) {
	for {
		store.LogFailure(a.config.Logger, "archive an attempt yet", a.settleAll(ctx))
		select {
		case <-a.wake:
		case <-time.After(settlePeriod):
		case <-ctx.Done():
			return
		}
	}
}

// settleAll goes on past an attempt that fails, unless the archive itself is unavailable.
func (a *Archiver) settleAll(ctx context.Context) error {
	outputs := a.config.Queue.Outputs
	var last queue.Output
	var failure error
	for ctx.Err() == nil {
		page, err := outputs.Unsettled(last)
		if err != nil || len(page) == 0 {
			a.behind.Store(failure != nil)
			return errors.Join(err, failure)
		}
		last = page[len(page)-1]

		var settled []queue.Output
		for _, attempt := range page {
			done, err := a.settle(ctx, &attempt)
			switch {
			case errors.Is(err, archive.ErrUnavailable):
				return errors.Join(err, outputs.Settle(settled))
			case err != nil:
				failure = err
			case done:
				settled = append(settled, attempt)
			}
		}
		if err := outputs.Settle(settled); err != nil {
			return err
		}
	}
	return nil
}

// settle measures an attempt's log and archives what is missing of the attempt. It reports whether nothing is left to do.
func (a *Archiver) settle(ctx context.Context, o *queue.Output) (done bool, _ error) {
	if o.Job == nil {
		return false, nil
	}
	id := o.Job.AttemptID(o.Attempt)
	var log Exporter
	attempt, err := a.config.Worker.Attempt(id)
	switch {
	case errors.Is(err, worker.ErrNotFound): // its output was dropped, or there never was any
	case err != nil || !attempt.State().Final():
		return false, nil //nolint:nilerr // an attempt that cannot be opened is left for later
	default:
		o.Bytes = attempt.StoredOutput()
		log = attempt
	}
	if !a.archive.exists() {
		return true, nil
	}

	run, err := lastRun(a.config.Queue.Jobs, *o.Job)
	if err != nil {
		return false, err
	}
	if log != nil && a.archive.hasLog(ctx, id) {
		log = nil
	}
	// Until the job has ended, its next attempt may take over the directory.
	ownsFiles := run.GetAttempt() == o.Attempt
	err = a.put(ctx, id, log, ownsFiles && o.Job.Ended(), settleTimeout)
	return !ownsFiles || o.Job.Ended(), err
}
