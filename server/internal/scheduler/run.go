package scheduler

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/crash"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/image"
)

// These are how long a plain job and a member run before that is stored.
const (
	briefRun       = 10 * time.Millisecond
	briefMemberRun = 50 * time.Millisecond
)

// run is the following of one attempt, from its claim until its result is stored.
type run struct {
	job   queue.Job
	began time.Time
	wake  chan struct{} // gets a value when a stop is asked for

	pull atomic.Pointer[jobv1.PullProgress] // set while its image is being fetched
	// disowned is set once the claim is known to be no longer this node's.
	disowned atomic.Bool

	// These belong to its goroutine.
	handed time.Time // to the runtime; zero if the attempt was adopted
	lease  *image.Lease

	mu        sync.Mutex // guards the rest
	grace     *time.Duration
	interrupt context.CancelCauseFunc // of the fetch, if one has begun
}

func (r *run) askStop(grace time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.grace != nil && grace >= *r.grace {
		return
	}
	r.grace = &grace
	if signal(r.wake); r.interrupt != nil {
		r.interrupt(errStopped)
	}
}

// passStop passes on a stop, without waiting for it.
func (r *run) passStop(attempt *worker.Attempt) {
	r.mu.Lock()
	grace := *r.grace
	r.mu.Unlock()
	ended, end := context.WithCancel(context.Background())
	end()
	_, _ = attempt.Stop(ended, grace) // the attempt's state shows what comes of it
}

// begin follows a claimed job. obtain returns its attempt, or else has stored why there is none.
func (s *Scheduler) begin(job queue.Job, obtain func(*run) *worker.Attempt) {
	r := &run{job: job, began: time.Now(), wake: make(chan struct{}, 1)}
	if job.StopGrace != nil {
		r.askStop(*job.StopGrace)
	}
	s.runs.Store(job.GetId(), r)
	s.launches.Add(1)
	s.tasks.Go(func() {
		defer s.runs.CompareAndDelete(job.GetId(), r) // its next attempt may have begun
		defer r.releaseImage()
		attempt := obtain(r)
		if s.launches.Done(); attempt != nil {
			s.follow(r, attempt)
		}
	})
}

// follow stores each change of an attempt's state, until the last or until the scheduler closes.
func (s *Scheduler) follow(r *run, attempt *worker.Attempt) {
	if r.job.GetRequest().GetHoldOutput() {
		defer s.holders.attach(r.job.Root, attempt)()
	}
	if s.member != nil && r.job.Leased() {
		s.tasks.Go(func() { s.passLeases(r, attempt) })
	}
	// A job that ends at once goes from CREATED straight to its result, which saves a commit.
	brief, briefly := true, briefRun
	if r.job.IsMember() {
		briefly = briefMemberRun
	}
	var patience <-chan time.Time
	for stored := r.job.State(); ; {
		changed, closed := attempt.Changed(), s.closed.Err() != nil
		state := attempt.State()
		if state != worker.Created { // its shim holds the layers now
			r.releaseImage()
		}
		switch {
		case stored.CheckTransition(state) != nil:
		case state == worker.Started && brief && !closed:
			patience = cmp.Or(patience, time.After(briefly))
		default:
			status := attempt.Status()
			if stored == worker.Created && !r.handed.IsZero() {
				s.noteStart(r, status)
			}
			if !r.disowned.Load() {
				s.record(r.job, status, attempt)
			}
			stored = status.State
		}
		if stored.Final() || closed {
			return
		}
		select {
		case <-changed:
		case <-patience:
			brief = false
		case <-r.wake:
			crash.Point("stop-asked")
			r.passStop(attempt)
		case <-s.closed.Done():
		}
	}
}

// noteStart takes note of the first news of an attempt that this scheduler launched.
func (s *Scheduler) noteStart(r *run, status worker.Status) {
	if status.StartedAt.After(r.handed) {
		s.config.Metrics.Started(r.job.GetRequest().GetPool(), status.StartedAt.Sub(r.began))
		s.config.Metrics.Ran(status.Runtime, status.StartedAt.Sub(r.handed))
	} else if status.Reason == worker.StartFailed && status.StartFailure == 0 {
		s.config.Metrics.LaunchFailed(status.Runtime)
		s.config.Policy().Runtimes.Recheck(status.Runtime)
	}
}

// record stores a status. The attempt is nil if there is none.
func (s *Scheduler) record(job queue.Job, status worker.Status, attempt *worker.Attempt) {
	crash.Point("seen-" + status.State.String())
	if status.StartFailure == worker.ProgramNotAllowed {
		if attempt != nil && s.configUnsettled(job) && s.config.Worker.Remove(attempt.ID()) == nil {
			s.postponeRefused(job, status.Message)
			return
		}
		s.config.Audit.Deny(job.GetOwner(), "job", job.GetId(), "reason", status.Message)
	}
	var dir string
	if attempt != nil {
		dir = attempt.Dir()
	}
	var remains queue.Remains
	if status.State.Final() {
		status = s.syncFiles(job, status)
	}
	if status.State.Final() && attempt != nil {
		remains = s.remains(attempt, !status.StartedAt.IsZero())
		remains.FilesRefused = status.FilesRefused
	}
	if !s.persist(job, func() error { return s.report(job, status, dir, remains) }) {
		return
	}
	crash.Point("stored-" + status.State.String())
	if status.State.Final() && status.ImageDigest != "" && status.Reason != worker.Checkpointed { // a checkpoint may have failed
		s.config.Images.Unpin(job.GetId())
	}
	if status.State.Final() {
		s.config.Logger.Info("job ended", "job", job.GetId(), "attempt", job.Attempt(), "reason", status.Reason, "message", status.Message)
	} else {
		s.config.Logger.Debug("job changed", "job", job.GetId(), "state", status.State)
	}
}

// syncFiles syncs the files of a job that has ended, unless its shim has: after a power cut, a stored result must not
// have truncated files. It returns the status to store, which is no success if the sync failed.
func (s *Scheduler) syncFiles(job queue.Job, status worker.Status) worker.Status {
	if status.FilesSynced || status.StartedAt.IsZero() {
		return status
	}
	err := s.config.Files.SyncResults(job.GetId())
	if err == nil {
		return status
	}
	s.config.Logger.Error("cannot sync a job's files", "job", job.GetId(), "error", err)
	if status.Succeeded() || status.Reason == worker.Checkpointed {
		status.State = worker.Failed
		status.Reason = worker.Lost
		status.ExitCode = nil
		status.Message += ", but its files could not be synced to disk, and may be incomplete"
	}
	return status
}

// report writes a status to the queue. A failure's hints speak of the job's whole request, so that is read first.
func (s *Scheduler) report(job queue.Job, status worker.Status, dir string, remains queue.Remains) error {
	if status.State.Final() && !status.Succeeded() {
		job.Job = proto.CloneOf(job.Job)
		if err := s.Queue.Detail(&job); err != nil && !errors.Is(err, queue.ErrNotFound) {
			return err
		}
	}
	stored := newStatus(job.Job, status, dir)
	if job.Damage != nil {
		stored.Hints = nil
	}
	return s.Queue.Report(job, stored, remains)
}

// persist repeats a write while the store refuses it, and reports whether it was made. If the
// scheduler closes first, the next one finds the result with the worker.
func (s *Scheduler) persist(job queue.Job, write func() error) bool {
	for first := true; ; first = false {
		err := write()
		if err == nil {
			return true
		}
		if first || !errors.Is(err, store.ErrUnavailable) {
			s.config.Logger.Error("cannot store a job's state", "job", job.GetId(), "error", store.Cause(err))
		}
		if s.draining() {
			return false
		}
		select {
		case <-time.After(retryDelay):
		case <-s.closed.Done():
			return false
		}
	}
}
