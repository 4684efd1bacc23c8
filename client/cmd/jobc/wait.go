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
	var jobs []*jobv1.Job
	if len(c.IDs) > 1 || bar != nil {
		for _, id := range c.IDs { // a mistyped id must not wait its turn
			response, err := s.QueryJob(ctx, &jobv1.QueryJobRequest{Id: id})
			if err != nil {
				return err
			}
			jobs = append(jobs, response.GetJob())
		}
	}
	tallied := bar != nil && (len(jobs) > 1 || jobs[0].GetStatus().GetArray() != nil)
	if tallied {
		defer startTally(ctx, s, bar, jobs)()
	}
	code := 0
	for _, id := range c.IDs {
		stop := func() {}
		if !tallied {
			stop = watchPull(ctx, s, id)
		}
		job, err := s.Wait(ctx, id)
		stop()
		if err != nil {
			return err
		}
		line := statusLine(job.GetStatus())
		if len(c.IDs) > 1 {
			line = shortID(job.GetId()) + " " + line
		}
		besideBar(func() { err = s.print(job, line) })
		if err != nil {
			return err
		}
		explainFallback(job.GetId(), job.GetStatus())
		explainEnd(job.GetId(), job.GetStatus())
		code = cmp.Or(code, client.ExitCode(job.GetStatus()))
	}
	return exitCode(code)
}
