package slurm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jobd/jobd/client/internal/jobstate"
	"github.com/jobd/jobd/client/internal/slurm/options"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

var scontrol = command{
	usage: "[FLAG...] COMMAND",
	flags: options.Table{
		Honoured: "M,clusters= h,help o,oneliner usage V,version",
		Accepted: "a,all d,details federation F,future hide local Q,quiet sibling v,verbose",
		Refused:  []options.Refusal{{Flags: "u,uid=", Reason: "a command acts as the account that runs it"}},
	},
	moreHelp: func() string {
		return `Commands:
  show job [ID] | show partition [NAME] | show node [NAME] | show config | show hostnames [LIST] | ping
  hold ID... | release ID... | requeue ID... | requeuehold ID... | suspend ID... | resume ID... | top ID...
  update NodeName=NAME State=DRAIN|RESUME | update PartitionName=NAME State=UP|DOWN
  update JobId=ID KEY=VALUE...
` + options.Section("Keys of a job", strings.Join(jobSettingNames(), " "))
	},
	run: runScontrol,
}

// jobActions are the commands of scontrol that act on each of some jobs.
var jobActions = map[string]func(context.Context, *server, *jobv1.Job) error{
	"hold":        hold,
	"uhold":       hold,
	"release":     release,
	"requeue":     func(ctx context.Context, s *server, job *jobv1.Job) error { return requeue(ctx, s, job, false) },
	"requeuehold": func(ctx context.Context, s *server, job *jobv1.Job) error { return requeue(ctx, s, job, true) },
	"suspend":     suspend,
	"resume":      resume,
	"top": func(ctx context.Context, s *server, job *jobv1.Job) error {
		_, err := s.MoveJobFirst(ctx, &jobv1.MoveJobFirstRequest{Id: job.GetId()})
		return err
	},
}

var errFinished = errors.New("the job has already finished")

func runScontrol(ctx context.Context, c *call) error {
	if len(c.operands) == 0 {
		return errors.New("give a command, such as show job; scontrol --help lists them")
	}
	verb := strings.ToLower(c.operands[0])
	args := c.operands[1:]
	switch {
	case verb == "show":
		return show(ctx, c, args)
	case verb == "update":
		return update(ctx, c, args)
	case verb == "ping":
		s, err := c.connect(ctx)
		if err == nil {
			fmt.Fprintln(c.out, s.describeUp())
		}
		return err
	case jobActions[verb] == nil:
		return fmt.Errorf("invalid keyword: %.40s; scontrol --help lists the commands", c.operands[0])
	}
	outliveOwnJob()
	for i, arg := range args {
		if key, value, _ := strings.Cut(arg, "="); isJobKey(key) {
			args[i] = value
		}
	}
	return actOnJobs(ctx, c, args, jobActions[verb])
}

func isJobKey(key string) bool {
	return slices.Contains([]string{"job", "jobid"}, strings.ToLower(key))
}

func (s *server) describeUp() string { return "Slurmctld(primary) at " + s.hostname() + " is UP" }

// actOnJobs goes on after a failure.
func actOnJobs(ctx context.Context, c *call, lists []string, act func(context.Context, *server, *jobv1.Job) error) error {
	ids, err := parseIDs(lists...)
	if err != nil {
		return err
	}
	if len(ids) == 0 {
		return errors.New("no job is named")
	}
	s, err := c.connect(ctx)
	if err != nil {
		return err
	}
	for _, id := range ids {
		job, err := s.job(ctx, id)
		switch {
		case err != nil:
		case job == nil || id.step != "":
			err = errInvalidJobID
		default:
			err = act(ctx, s, job)
		}
		if err != nil {
			c.report(fmt.Errorf("job %v: %w", id, err))
		}
	}
	return nil
}

// hold, as in Slurm, leaves a job that is running as it is.
func hold(ctx context.Context, s *server, job *jobv1.Job) error {
	status := job.GetStatus()
	if !jobstate.HasEnded(status) && status.GetWaitReason() == jobv1.WaitReason_WAIT_REASON_UNSPECIFIED {
		return nil
	}
	_, err := s.PauseJob(ctx, &jobv1.PauseJobRequest{Id: job.GetId(), QueuedOnly: true})
	return err
}

// release leaves a plain job that is suspended as it is.
func release(ctx context.Context, s *server, job *jobv1.Job) error {
	if job.GetStatus().GetPaused() && job.GetStatus().GetArray() == nil {
		return nil
	}
	return resume(ctx, s, job)
}

func suspend(ctx context.Context, s *server, job *jobv1.Job) error {
	if stateOf(job.GetStatus()) == pending {
		return errors.New("the job is pending; scontrol hold keeps it from starting")
	}
	_, err := s.PauseJob(ctx, &jobv1.PauseJobRequest{Id: job.GetId()})
	return err
}

func resume(ctx context.Context, s *server, job *jobv1.Job) error {
	if jobstate.HasEnded(job.GetStatus()) {
		return errFinished
	}
	_, err := s.ResumeJob(ctx, &jobv1.ResumeJobRequest{Id: job.GetId()})
	return err
}

func requeue(ctx context.Context, s *server, job *jobv1.Job, thenHold bool) error {
	if !(entry{job: job}).mayRequeue() {
		return errors.New("the job was submitted with --no-requeue")
	}
	_, err := s.RequeueJob(ctx, &jobv1.RequeueJobRequest{Id: job.GetId(), Hold: thenHold})
	return err
}

func (e entry) mayRequeue() bool {
	_, isBarred := e.request().GetEnv()[noRequeueVariable]
	return !isBarred
}
