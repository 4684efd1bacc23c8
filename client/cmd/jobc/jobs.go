package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/jobd/jobd/client"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

type statusCommand struct {
	ID string `arg:"" help:"The job."`
}

func (statusCommand) Help() string {
	return "It prints a line such as STARTED, STOPPED 0, STOPPED 137 (oom-killed) or FAILED (lost).\n\nExample:\n\n  jobc status 3f2a9c1e"
}

func (c *statusCommand) Run(ctx context.Context, s *session) error {
	response, err := s.QueryJob(ctx, &jobv1.QueryJobRequest{Id: c.ID})
	if err != nil {
		return err
	}
	return s.print(response, statusLine(response.GetJob().GetStatus()))
}

type stopCommand struct {
	ID    string    `arg:"" help:"The job."`
	Kill  bool      `help:"Send SIGKILL at once."`
	Grace *duration `placeholder:"10s" help:"The time between SIGTERM and SIGKILL."`
}

func (stopCommand) Help() string {
	return "It returns when the job has ended.\n\nExample:\n\n  jobc stop --grace 1m 3f2a9c1e"
}

func (c *stopCommand) Run(ctx context.Context, s *session) error {
	request := &jobv1.StopJobRequest{Id: c.ID}
	if c.Kill {
		request.Grace = durationpb.New(0)
	} else if c.Grace != nil {
		request.Grace = durationpb.New(time.Duration(*c.Grace))
	}
	response, err := s.StopJob(ctx, request)
	if err != nil {
		return err
	}
	return s.print(response, statusLine(response.GetStatus()))
}

type waitCommand struct {
	IDs []string `arg:"" name:"id" help:"The jobs."`
}

func (waitCommand) Help() string {
	return "Example:\n\n  jobc wait $first $second && echo both succeeded"
}

func (c *waitCommand) Run(ctx context.Context, s *session) error {
	for _, id := range c.IDs[1:] { // a mistyped id must not wait its turn
		if _, err := s.QueryJob(ctx, &jobv1.QueryJobRequest{Id: id}); err != nil {
			return err
		}
	}
	code := 0
	for _, id := range c.IDs {
		job, err := s.Wait(ctx, id)
		if err != nil {
			return err
		}
		line := statusLine(job.GetStatus())
		if len(c.IDs) > 1 {
			line = fmt.Sprintf("%.8s %s", job.GetId(), line)
		}
		if err := s.print(job, line); err != nil {
			return err
		}
		explainEnd(job.GetId(), job.GetStatus())
		code = cmp.Or(code, client.ExitCode(job.GetStatus()))
	}
	return exitCode(code)
}

type removeCommand struct {
	IDs []string `arg:"" name:"id" help:"The jobs."`
}

func (removeCommand) Help() string { return "Example:\n\n  jobc rm 3f2a9c1e 90b1d774" }

func (c *removeCommand) Run(ctx context.Context, s *session) (result error) {
	for _, id := range c.IDs {
		if _, err := s.RemoveJob(ctx, &jobv1.RemoveJobRequest{Id: id}); err != nil {
			notice("cannot remove %s: %s", id, describeError(err))
			result = exitCode(ownFailure)
		}
	}
	return result
}

type listCommand struct {
	Limit uint32 `short:"n" placeholder:"N" help:"List only the newest N."`
}

func (listCommand) Help() string { return "Example:\n\n  jobc list -n 20" }

const listPage = 1000

func (c *listCommand) Run(ctx context.Context, s *session) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	if !s.json {
		fmt.Fprintln(table, "ID\tSTATUS\tCREATED\tRAN\tOWNER\tNAME\tCOMMAND")
	}
	request := &jobv1.ListJobsRequest{PageSize: listPage}
	for listed := uint32(0); ; {
		if c.Limit > 0 {
			request.PageSize = int32(min(c.Limit-listed, listPage))
		}
		page, err := s.ListJobs(ctx, request)
		if err != nil {
			return err
		}
		if s.json {
			err = printJSON(page)
		} else {
			for _, job := range page.GetJobs() {
				fmt.Fprintf(table, "%.8s\t%s\t%s\t%s\t%s\t%s\t%s\n", job.GetId(), statusLine(job.GetStatus()), clock(job.GetCreatedAt()),
					cmp.Or(runTime(job.GetStatus()), "-"), printable(job.GetOwner()), clip(cmp.Or(job.GetRequest().GetName(), "-"), 24), clip(commandLine(job.GetRequest()), 60))
			}
			err = table.Flush()
		}
		listed += uint32(len(page.GetJobs()))
		if request.PageToken = page.GetNextPageToken(); err != nil || request.PageToken == "" || listed == c.Limit {
			return err
		}
	}
}
