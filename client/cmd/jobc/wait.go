package main

import (
	"cmp"
	"context"

	"github.com/jobd/jobd/client"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

type waitCommand struct {
	IDs []string `arg:"" predictor:"job" name:"id" help:"The jobs."`
}

func (waitCommand) Help() string {
	return "For an array or several jobs, it draws a progress bar on a terminal.\n\nExample:\n\n  jobc wait $first $second && echo both succeeded"
}

func (c *waitCommand) Run(ctx context.Context, s *session) error {
	bar := newProgressBar()
	// Look the jobs up first, so that a mistyped id is reported at once, and the bar knows what to count.
	var jobs []*jobv1.Job
	if len(c.IDs) > 1 || bar != nil {
		for _, id := range c.IDs {
			response, err := s.QueryJob(ctx, &jobv1.QueryJobRequest{Id: id})
			if err != nil {
				return err
			}
			jobs = append(jobs, response.GetJob())
		}
	}
	tallied := bar != nil && (len(jobs) > 1 || jobs[0].GetStatus().GetArray() != nil)
	if tallied {
		stop := startTally(ctx, s, bar, jobs)
		defer stop()
	}

	firstFailure := 0
	for _, id := range c.IDs {
		job, err := waitFor(ctx, s, id, !tallied)
		if err != nil {
			return err
		}
		if err := c.report(s, job); err != nil {
			return err
		}
		firstFailure = cmp.Or(firstFailure, client.ExitCode(job.GetStatus()))
	}
	return exitCode(firstFailure)
}

// waitFor returns a job once it has ended. With showPull, it shows the pull of the job's image meanwhile.
func waitFor(ctx context.Context, s *session, id string, showPull bool) (*jobv1.Job, error) {
	if showPull {
		stop := watchPull(ctx, s, id)
		defer stop()
	}
	return s.Wait(ctx, id)
}

// report prints how a job ended.
func (c *waitCommand) report(s *session, job *jobv1.Job) error {
	line := statusLine(job.GetStatus())
	if len(c.IDs) > 1 {
		line = shortID(job.GetId()) + " " + line
	}
	var err error
	besideBar(func() { err = s.print(job, line) })
	if err != nil {
		return err
	}
	explainFallback(job.GetId(), job.GetStatus())
	explainEnd(job.GetId(), job.GetStatus())
	return nil
}
