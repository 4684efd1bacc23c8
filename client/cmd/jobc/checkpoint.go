package main

import (
	"context"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

type checkpointCommand struct {
	ID string `arg:"" predictor:"job" help:"A running job, in a runtime that jobc info lists with checkpoint."`
}

func (checkpointCommand) Help() string {
	return "It returns when the job is saved, which may take minutes. If that fails, the job runs on.\n\nExample:\n\n  jobc checkpoint 3f2a9c1e"
}

func (c *checkpointCommand) Run(ctx context.Context, s *session) error {
	if err := s.pin(ctx, &c.ID); err != nil {
		return err
	}
	response, err := s.Checkpoint(ctx, &jobv1.CheckpointJobRequest{Id: c.ID})
	if err != nil {
		return err
	}
	return s.print(response, statusLine(response.GetStatus()))
}

type restoreCommand struct {
	ID  string   `arg:"" predictor:"job" help:"A job that was checkpointed."`
	Key nonEmpty `placeholder:"K" help:"Make no second job if one of yours has this key."`
}

func (restoreCommand) Help() string {
	return "It prints the new job's id. That job's output is what the processes write from here on.\n\nExample:\n\n  jobc stream $(jobc restore 3f2a9c1e)"
}

func (c *restoreCommand) Run(ctx context.Context, s *session) error {
	if err := s.pin(ctx, &c.ID); err != nil {
		return err
	}
	job, err := s.Restore(ctx, &jobv1.RestoreJobRequest{Id: c.ID, Key: string(c.Key)})
	if err != nil {
		return err
	}
	if job.GetStatus().GetState() == jobv1.JobState_JOB_STATE_FAILED {
		explainEnd(job.GetId(), job.GetStatus())
	}
	return s.print(job, job.GetId())
}
