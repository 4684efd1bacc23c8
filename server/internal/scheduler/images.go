package scheduler

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/image"
)

// pullPeriod is the least time between two reports of one fetch.
const pullPeriod = 250 * time.Millisecond

// These bound the pause before another try at a registry that could not be reached.
const (
	firstPullPause   = 500 * time.Millisecond
	longestPullPause = 10 * time.Second
)

// These are why a fetch is given up.
var (
	errStopped = errors.New("was stopped while it waited for its image")
	// errInterrupted has the job queued again, unless it has been stopped.
	errInterrupted = errors.New("the launch was interrupted")
)

// isImageError reports whether an error is the image store's, with a text that is fit for a job's owner.
func isImageError(err error) bool {
	return isAny(err, image.ErrNotFound, image.ErrInvalid, image.ErrDenied, image.ErrTooLarge, image.ErrUnavailable)
}

// leaseImage gives a run its image, and reports whether that had to be fetched. job has the whole request.
func (s *Scheduler) leaseImage(r *run, job queue.Job) (fetched bool, _ error) {
	reference, err := s.imageOf(job)
	if err != nil {
		return false, err
	}
	ctx, done := r.interruptible(s.drained)
	defer done()
	var options image.Options
	publish, fetch, leave := s.publisher(r, reference.String()), reference.String(), func() {}
	if job.GetRequest().GetPull() { // once for all of its members and attempts
		options.AskedSince, fetch = job.GetCreatedAt().AsTime(), job.Root
	}
	takeTurn := sync.OnceFunc(func() { leave = s.fetches.enter(ctx, job.GetOwner(), fetch) })
	options.Progress = func(done, total int64) { // which a cached image never calls
		publish(done, total)
		takeTurn()
	}
	r.lease, err = s.getImage(ctx, r, reference, options)
	leave()
	result := "ok"
	switch {
	case errors.Is(context.Cause(ctx), errStopped):
		err, result = errStopped, "cancelled"
	case ctx.Err() != nil:
		err, result = errInterrupted, "cancelled"
	case err != nil:
		result = "failed"
	}
	if fetched = r.pull.Swap(nil) != nil; fetched {
		s.config.Metrics.Pulled(result)
	}
	return fetched, err
}

// getImage tries again while the registry cannot be reached, for as long as pull_retry says.
func (s *Scheduler) getImage(ctx context.Context, r *run, reference image.Reference, options image.Options) (*image.Lease, error) {
	limit := time.Duration(s.config.Policy().Config.PullRetry)
	var deadline time.Time
	for pause := firstPullPause; ; pause = min(2*pause, longestPullPause) {
		lease, err := s.config.Images.Get(ctx, reference, options)
		if !errors.Is(err, image.ErrUnreachable) || limit == 0 {
			return lease, err
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(limit)
		}
		if time.Until(deadline) <= 0 {
			return nil, fmt.Errorf("%w; it was tried for %v, which the server's --pull-retry sets", err, limit)
		}
		problem := fmt.Sprintf("%v; trying again for up to %v", err, limit)
		r.pull.Store(&jobv1.PullProgress{Image: reference.String(), Problem: problem})
		s.watchers.wake(r.job.Root)
		select {
		case <-time.After(min(pause, time.Until(deadline))):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// imageOf pins the image of a restored job, since a tag may have moved.
func (s *Scheduler) imageOf(job queue.Job) (image.Reference, error) {
	reference, err := image.Parse(job.GetRequest().GetImage())
	if err != nil || job.GetRestoredFrom() == "" {
		return reference, err
	}
	saved, err := s.Queue.Find(job.GetRestoredFrom(), "")
	return reference.Pin(saved.GetStatus().GetImageDigest()), err
}

// interruptible returns a context that a stop ends too.
func (r *run) interruptible(parent context.Context) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(parent)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.interrupt = cancel; r.grace != nil {
		cancel(errStopped)
	}
	return ctx, func() { cancel(nil) }
}

// publisher returns what shows a fetch's progress. Watchers hear of its start at once.
func (s *Scheduler) publisher(r *run, name string) func(done, total int64) {
	var due atomic.Bool
	return func(done, total int64) {
		if total == 0 && r.pull.Load().GetProblem() != "" { // the problem stands until the registry has answered
			return
		}
		if r.pull.Swap(&jobv1.PullProgress{Image: name, DoneBytes: done, TotalBytes: total}) == nil {
			s.watchers.wake(r.job.Root)
		} else if due.CompareAndSwap(false, true) {
			time.AfterFunc(pullPeriod, func() {
				due.Store(false)
				s.watchers.wake(r.job.Root)
			})
		}
	}
}

func (r *run) releaseImage() {
	if r.lease != nil {
		r.lease.Close()
		r.lease = nil
	}
}

// Pull returns how far the fetch of a job's image has got, or nil if it is not waiting for one.
func (s *Scheduler) Pull(job queue.Job) *jobv1.PullProgress {
	if job.State() != worker.Created {
		return nil
	} else if r, ok := s.runs.Load(job.GetId()); ok {
		return r.(*run).pull.Load()
	}
	return nil
}

// FollowPull reports each step in the fetch of an attempt's image, until the attempt has been launched or never will be.
func (s *Scheduler) FollowPull(ctx context.Context, job queue.Job, number int32, report func(*jobv1.PullProgress) error) error {
	if job.GetRequest().GetImage() == "" {
		return nil
	}
	var last *jobv1.PullProgress
	var failure error
	_, err := s.Await(ctx, job, func(job queue.Job) bool {
		if launched(job, number) || s.Elsewhere(job) {
			return true
		} else if pull := s.Pull(job); pull != nil && !proto.Equal(pull, last) {
			last, failure = pull, report(pull)
		}
		return failure != nil
	})
	return errors.Join(err, failure)
}
