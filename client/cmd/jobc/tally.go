package main

import (
	"context"
	"fmt"
	"sync"

	"github.com/jobd/jobd/client/internal/jobstate"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// tallyCalls is how many jobs a progress bar follows at once, each with a call of its own.
const tallyCalls = 64

// tally is a progress bar that counts jobs, and each member of an array as one.
type tally struct {
	mu       sync.Mutex // guards the rest
	bar      *progressBar
	statuses []*jobv1.JobStatus
}

// startTally shows the bar until stop is called. It leaves errors for the wait itself to meet.
func startTally(ctx context.Context, s *session, bar *progressBar, jobs []*jobv1.Job) (stop func()) {
	t := &tally{bar: bar}
	unfinished := make(chan int, len(jobs))
	for i, job := range jobs {
		t.statuses = append(t.statuses, job.GetStatus())
		if !jobstate.HasEnded(job.GetStatus()) {
			unfinished <- i
		}
	}
	close(unfinished)
	t.draw()
	ctx, cancel := context.WithCancel(ctx)
	var followers sync.WaitGroup
	for range min(len(unfinished), tallyCalls) {
		followers.Go(func() {
			for i := range unfinished {
				followStatus(ctx, s, jobs[i], func(status *jobv1.JobStatus) { t.set(i, status) })
			}
		})
	}
	return func() {
		cancel()
		followers.Wait()
		bar.clear()
	}
}

// followStatus reports a job's end, and each change of an array's counts before it.
func followStatus(ctx context.Context, s *session, job *jobv1.Job, report func(*jobv1.JobStatus)) {
	if job.GetStatus().GetArray() == nil {
		if ended, err := s.Wait(ctx, job.GetId()); err == nil {
			report(ended.GetStatus())
		}
		return
	}
	begun := false
	for change, err := range s.Watch(ctx, &jobv1.WatchJobsRequest{Id: job.GetId()}) {
		status := change.GetJob().GetStatus()
		if !begun && err == nil { // for what changed before the watch began
			response, _ := s.QueryJob(ctx, &jobv1.QueryJobRequest{Id: job.GetId()})
			status = response.GetJob().GetStatus()
			begun = true
		}
		if status != nil {
			report(status)
		}
		if jobstate.HasEnded(status) {
			return
		}
	}
}

func (t *tally) set(i int, status *jobv1.JobStatus) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.statuses[i] = status
	t.draw()
}

func (t *tally) draw() {
	var total, ended, failed int64
	for _, status := range t.statuses {
		counts := countsOf(status)
		total += int64(counts.GetSize())
		ended += int64(counts.GetSucceeded() + counts.GetFailed())
		failed += int64(counts.GetFailed())
	}
	text := fmt.Sprintf("%d/%d ended", ended, total)
	if failed > 0 {
		text += fmt.Sprintf(", %d failed", failed)
	}
	t.bar.show(ended, total, text)
}

// countsOf counts a plain job as an array of one.
func countsOf(status *jobv1.JobStatus) *jobv1.ArrayCounts {
	switch {
	case status.GetArray() != nil:
		return status.GetArray()
	case !jobstate.HasEnded(status):
		return &jobv1.ArrayCounts{Size: 1}
	case status.GetSucceeded():
		return &jobv1.ArrayCounts{Size: 1, Succeeded: 1}
	default:
		return &jobv1.ArrayCounts{Size: 1, Failed: 1}
	}
}
