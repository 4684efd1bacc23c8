package runner

import (
	"errors"
	"time"

	"github.com/jobd/jobd/server/internal/crash"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
)

// recorder stores what comes of one run.
type recorder struct{ *run }

// record stores a status. The attempt is nil if there is none.
func (r recorder) record(status worker.Status, attempt Attempt) {
	crash.Point("seen-" + status.State.String())
	if status.StartFailure == worker.ProgramNotAllowed {
		if attempt != nil && r.configInGrace() && r.config.Worker.Remove(r.id) == nil {
			r.postponeForGrace(status.Message)
			return
		}
		r.config.Audit.Deny(r.job.Owner, "job", r.job.ID, "reason", status.Message)
	}

	ended := status.State.Final()
	var remains queue.Remains
	if ended {
		status = r.syncFiles(status)
	}
	if ended && attempt != nil {
		remains = r.config.Archiver.Finish(attempt, !status.StartedAt.IsZero())
		remains.FilesRefused = status.FilesRefused
	}
	if !r.persist(func() error { return r.report(status, attempt, remains) }) {
		return
	}
	crash.Point("stored-" + status.State.String())

	if !ended {
		r.config.Logger.Debug("job changed", "job", r.job.ID, "state", status.State)
		return
	}
	if status.ImageDigest != "" && status.Reason != worker.Checkpointed { // a checkpoint that failed has left its pin
		r.config.Pins.Unpin(r.job.ID)
	}
	r.config.Logger.Info("job ended", "job", r.job.ID, "attempt", r.job.Attempt(), "reason", status.Reason, "message", status.Message)
}

// recordLost ends an adopted attempt that the worker cannot find.
func (r recorder) recordLost(cause error) {
	message := "it was running when the backup was made that this server was restored from, so how it ended is not known"
	if !r.job.InBackup {
		message = "its files are missing or unreadable, so how it ended is not known"
		r.config.Logger.Error("cannot find a job that was running", "job", r.job.ID, "error", cause)
	}
	r.record(worker.Status{State: worker.Failed, Reason: worker.Lost, EndedAt: time.Now(), Message: message}, nil)
}

// syncFiles syncs the files of a job that has ended, unless its shim has: after a power cut, a stored result must not
// have truncated files. It returns the status to store, which is no success if the sync failed.
func (r recorder) syncFiles(status worker.Status) worker.Status {
	if status.FilesSynced || status.StartedAt.IsZero() {
		return status
	}
	err := r.config.Files.SyncResults(r.job.ID)
	if err == nil {
		return status
	}
	r.config.Logger.Error("cannot sync a job's files", "job", r.job.ID, "error", err)
	if status.Succeeded() || status.Reason == worker.Checkpointed {
		status.State = worker.Failed
		status.Reason = worker.Lost
		status.ExitCode = nil
		status.Message += ", but its files could not be synced to disk, and may be incomplete"
	}
	return status
}

// report writes a status to the queue.
func (r recorder) report(reported worker.Status, attempt Attempt, remains queue.Remains) error {
	status := statusOf(reported)
	status.Attempt = r.job.Attempt()
	if attempt != nil {
		status.Directory = validText(attempt.Dir())
	}
	if reported.State.Final() && !reported.Succeeded() {
		details, err := r.config.Jobs.Details(r.job)
		if err != nil && !errors.Is(err, queue.ErrNotFound) {
			return err
		}
		if details.Damage == nil {
			status.Hints = hints(details.Spec.Request, reported)
		}
	}
	return r.config.Claims.Report(r.job, status, remains)
}

// postpone gives the claim back.
func (r recorder) postpone(why string, delay time.Duration) {
	r.persist(func() error { return r.config.Claims.Postpone(r.job, why, delay) })
}

// configInGrace reports whether the config has just changed, so that it must not yet end a job that it had accepted.
func (r recorder) configInGrace() bool { return r.config.Policy().InGrace(r.job.CreatedAt) }

func (r recorder) postponeForGrace(refusal string) {
	r.postpone(policy.DescribeGrace(refusal), policy.GraceRetryDelay)
}

// persist repeats a write for as long as the store refuses it, and reports whether it was made.
// If the runner is drained first, the next runner finds the result with the worker.
func (r recorder) persist(write func() error) bool {
	for tries := 0; ; tries++ {
		err := write()
		if err == nil {
			return true
		}
		if tries == 0 || !errors.Is(err, store.ErrUnavailable) {
			r.config.Logger.Error("cannot store a job's state", "job", r.job.ID, "error", store.Cause(err))
		}
		if r.runner.draining() {
			return false
		}
		select {
		case <-time.After(retryDelay):
		case <-r.runner.alive.Done():
			return false
		}
	}
}
