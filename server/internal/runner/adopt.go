package runner

import (
	"errors"

	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/worker"
)

// adopt returns the attempt of a job that an earlier jobd had claimed, or else stores why there is none.
func adopt(r *run) Attempt {
	attempt, err := r.config.Worker.Attempt(r.id)
	// The worker's files are not synced before a launch, so their absence proves nothing after a reboot.
	mayRunAgain := r.job.State() == job.Created && r.config.Claims.InThisBoot(r.job) && neverBegan(attempt, err)
	if mayRunAgain {
		err = r.config.Worker.Remove(r.id)
		if err == nil {
			recorder{r}.postpone("", 0)
			return nil
		}
	}
	if err != nil {
		recorder{r}.recordLost(err)
		return nil
	}
	if attempt.Status().Paused { // the earlier jobd may have died before it stored that
		r.pause.asked.Notify()
	}
	r.config.Logger.Info("adopted a job", "job", r.job.ID)
	echo(r, attempt, worker.OutputOptions{TailBytes: new(int64(0))})
	return attempt
}

// neverBegan reports whether the worker's answer for an attempt shows no sign that its program has run.
func neverBegan(attempt Attempt, err error) bool {
	if err != nil {
		return errors.Is(err, worker.ErrNotFound)
	}
	status := attempt.Status()
	return status.Reason == worker.Lost && status.StartedAt.IsZero()
}
