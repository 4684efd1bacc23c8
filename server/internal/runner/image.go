package runner

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/image"
)

const (
	// progressPeriod is the least time between two reports of one pull.
	progressPeriod = 250 * time.Millisecond
	// These bound the pause before another try at a registry that could not be reached.
	firstPullPause   = 500 * time.Millisecond
	longestPullPause = 10 * time.Second
)

// imagePull gets one run its image, and keeps that in the cache until the shim has it.
type imagePull struct {
	run *run
	// progress is set while the image is being pulled.
	progress atomic.Pointer[jobv1.PullProgress]
	// reportDue is set while watchers are about to be woken.
	reportDue atomic.Bool
	// lease belongs to the run's goroutine.
	lease *image.Lease
}

// get returns the image that a request names, and reports whether that had to be pulled.
// Unless it is trusted, it must be public.
func (p *imagePull) get(request *jobv1.RunJobRequest, trusted bool) (_ worker.Image, pulled bool, _ error) {
	if p.lease != nil {
		return p.lease.Image, false, nil
	}
	reference, err := p.reference(request.GetImage())
	if err != nil {
		return worker.Image{}, false, err
	}
	if !trusted {
		reference = reference.Public()
	}
	ctx, done := p.run.interruptible()
	defer done()
	p.lease, err = p.takeLease(ctx, reference, request.GetPull())

	result := "ok"
	switch {
	case errors.Is(context.Cause(ctx), errStopped):
		err = errStopped
		result = "cancelled"
	case ctx.Err() != nil:
		err = errInterrupted
		result = "cancelled"
	case err != nil:
		result = "failed"
	}
	pulled = p.progress.Swap(nil) != nil
	if pulled {
		p.run.config.Metrics.Pulled(result)
	}
	if err != nil {
		return worker.Image{}, pulled, err
	}
	return p.lease.Image, pulled, nil
}

// reference names the image of a restored job by its digest, since its tag may have moved.
func (p *imagePull) reference(name string) (image.Reference, error) {
	reference, err := image.Parse(name)
	if err != nil || p.run.job.RestoredFrom == "" {
		return reference, err
	}
	saved, err := p.run.config.Jobs.Get(p.run.job.RestoredFrom)
	return reference.Pin(saved.Status.GetImageDigest()), err
}

// takeLease waits for the owner's turn only if the image is not in the cache.
func (p *imagePull) takeLease(ctx context.Context, reference image.Reference, forcePull bool) (*image.Lease, error) {
	j := p.run.job
	var options image.Options
	turnName := reference.String()
	if forcePull { // once for all of the job's members and attempts
		options.AskedSince = j.CreatedAt
		turnName = j.Root
	}
	leave := func() {}
	takeTurn := sync.OnceFunc(func() { leave = p.run.runner.pullTurns.enter(ctx, j.Owner, turnName) })
	options.Progress = func(done, total int64) {
		p.report(&jobv1.PullProgress{Image: reference.String(), DoneBytes: done, TotalBytes: total})
		takeTurn()
	}
	lease, err := p.getWithRetries(ctx, reference, options)
	leave()
	return lease, err
}

// getWithRetries tries again while the registry cannot be reached, for as long as pull_retry says.
func (p *imagePull) getWithRetries(ctx context.Context, reference image.Reference, options image.Options) (*image.Lease, error) {
	config := p.run.config
	limit := time.Duration(config.Policy().Config.PullRetry)
	var deadline time.Time
	for pause := firstPullPause; ; pause = min(2*pause, longestPullPause) {
		lease, err := config.Images.Get(ctx, reference, options)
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
		p.progress.Store(&jobv1.PullProgress{Image: reference.String(), Problem: problem})
		p.wakeWatchers()
		select {
		case <-time.After(min(pause, time.Until(deadline))):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// report shows a pull's progress. Watchers hear of its start at once, and of the rest once in each [progressPeriod].
func (p *imagePull) report(progress *jobv1.PullProgress) {
	registryHasAnswered := progress.GetTotalBytes() > 0
	if !registryHasAnswered && p.progress.Load().GetProblem() != "" {
		return
	}
	isFirst := p.progress.Swap(progress) == nil
	if isFirst {
		p.wakeWatchers()
		return
	}
	if p.reportDue.CompareAndSwap(false, true) {
		time.AfterFunc(progressPeriod, func() {
			p.reportDue.Store(false)
			p.wakeWatchers()
		})
	}
}

func (p *imagePull) wakeWatchers() { p.run.config.Events.Poke(p.run.job) }

// release lets the cache drop the image. It can be repeated.
func (p *imagePull) release() {
	if p.lease != nil {
		p.lease.Close()
		p.lease = nil
	}
}
