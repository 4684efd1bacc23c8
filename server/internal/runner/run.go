package runner

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/jobd/jobd/server/internal/crash"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/wake"
	"github.com/jobd/jobd/worker"
)

// These are how long a plain job and a member run before STARTED is stored. One that ends sooner goes from CREATED
// straight to its result, which saves a commit.
const (
	startedDelay       = 10 * time.Millisecond
	memberStartedDelay = 50 * time.Millisecond
)

// run is one attempt's way from its claim to its stored result.
type run struct {
	runner *Runner
	config *Config
	// job is as it was at the claim.
	job     queue.Job
	id      worker.ID
	claimed time.Time
	stop    stopRequest
	pause   pauseRequest
	image   imagePull
	// withWorker is set once the launch is over. From then on, the worker counts the job's memory.
	withWorker atomic.Bool
	// disowned is set once the claim is known to be no longer this node's.
	disowned atomic.Bool
	// handedOver is when the worker was given the spec. It is zero for an adopted attempt, and belongs to the run's goroutine.
	handedOver time.Time
}

func newRun(runner *Runner, j queue.Job) *run {
	r := &run{runner: runner, config: &runner.config, job: j, id: j.AttemptID(j.Attempt()), claimed: time.Now()}
	r.stop.asked = wake.New()
	r.pause.asked = wake.New()
	r.image.run = r
	if j.PauseAsked() || j.Status.GetPaused() {
		r.pause.ask(j.PauseAsked())
	}
	if j.StopGrace != nil {
		r.stop.ask(*j.StopGrace)
	}
	return r
}

// disown kills the attempt, and keeps its result from being reported.
func (r *run) disown() {
	r.disowned.Store(true)
	r.stop.ask(0)
}

// interruptible returns a context for a step of the launch, which a stop or a drain ends.
func (r *run) interruptible() (context.Context, func()) {
	return r.stop.interruptible(r.runner.accepting)
}

// follow stores each change of an attempt's state, until the last or until the runner closes.
func (r *run) follow(attempt Attempt) {
	detach := r.config.Holds.Attach(r.job, attempt)
	defer detach()
	if r.job.Options.Rerun {
		r.runner.tasks.Go(func() { r.renewLease(attempt) })
	}

	stored := r.job.State()
	var startedDue <-chan time.Time
	mayStoreStarted := false
	for {
		changed := attempt.Changed()
		closing := r.runner.alive.Err() != nil
		state := job.State(attempt.State())
		if state != job.Created { // the shim holds the image's layers now
			r.image.release()
		}
		switch {
		case job.CheckTransition(stored, state) != nil: // nothing has changed
		case state != job.Started || mayStoreStarted || closing:
			stored = r.storeChange(attempt, stored)
		case startedDue == nil:
			startedDue = time.After(r.startedDelay())
		}
		if job.IsFinal(stored) || closing {
			return
		}

		var pauseAsked wake.Signal // a nil channel is never ready
		if stored == job.Started {
			pauseAsked = r.pause.asked
		}
		select {
		case <-changed:
		case <-pauseAsked:
			r.applyPause(attempt)
		case <-startedDue:
			mayStoreStarted = true
		case <-r.stop.asked:
			crash.Point("stop-asked")
			r.stop.send(attempt)
		case <-r.runner.alive.Done():
		}
	}
}

func (r *run) startedDelay() time.Duration {
	if r.job.IsMember() {
		return memberStartedDelay
	}
	return startedDelay
}

// storeChange stores an attempt's status, and returns its state.
func (r *run) storeChange(attempt Attempt, before job.State) job.State {
	status := attempt.Status()
	if before == job.Created && !r.handedOver.IsZero() {
		r.measureStart(status)
	}
	if !r.disowned.Load() {
		recorder{r}.record(status, attempt)
	}
	return job.State(status.State)
}

// measureStart takes the first status of an attempt that this runner has launched.
func (r *run) measureStart(status worker.Status) {
	runtimeFailed := status.Reason == worker.StartFailed && status.StartFailure == 0
	switch {
	case status.StartedAt.After(r.handedOver):
		r.config.Metrics.Started(r.job.Pool, status.StartedAt.Sub(r.claimed))
		r.config.Metrics.Ran(status.Runtime, status.StartedAt.Sub(r.handedOver))
	case runtimeFailed:
		r.config.Metrics.LaunchFailed(status.Runtime)
		r.config.Policy().Runtimes.Recheck(status.Runtime)
	}
}

// awaitLease waits until this node has a lease, and returns when the attempt must be dead unless that is renewed.
// It returns the zero time for an attempt that no other node would repeat.
func (r *run) awaitLease(ctx context.Context) (time.Time, error) {
	for {
		lease := r.config.Membership.Lease()
		// The claim is checked after the lease is read, since a claim is given up before a new lease is shown.
		switch {
		case r.disowned.Load() || ctx.Err() != nil:
			return time.Time{}, errInterrupted
		case lease.Valid() && r.job.Options.Rerun:
			return lease.Deadline, nil
		case lease.Valid():
			return time.Time{}, nil
		}
		select {
		case <-lease.Renewed:
		case <-ctx.Done():
		}
	}
}

// renewLease gives an attempt's shim each new deadline.
func (r *run) renewLease(attempt Attempt) {
	for {
		lease := r.config.Membership.Lease()
		if lease.Endless || r.disowned.Load() {
			return
		}
		attempt.Renew(lease.Deadline)
		select {
		case <-lease.Renewed:
		case <-attempt.Done():
			return
		case <-r.runner.alive.Done():
			return
		}
	}
}
