package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/jobd/jobd/client"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

type jobFlags struct {
	CPUs        *float64 `name:"cpus" group:"Limits (the defaults are in jobc info; 0 is unlimited)" placeholder:"0.5" help:"Cores' worth of CPU time."`
	Memory      *size    `group:"Limits (the defaults are in jobc info; 0 is unlimited)" placeholder:"64M" help:"Memory, with no swap."`
	IO          *size    `name:"io" group:"Limits (the defaults are in jobc info; 0 is unlimited)" placeholder:"10M" help:"Disk reads and writes, each, a second."`
	Pids        *int64   `group:"Limits (the defaults are in jobc info; 0 is unlimited)" placeholder:"N" help:"Processes and threads."`
	OutputLimit *size    `group:"Limits (the defaults are in jobc info; 0 is unlimited)" placeholder:"1G" help:"How much of the latest output is kept."`
	Timeout     duration `group:"Limits (the defaults are in jobc info; 0 is unlimited)" placeholder:"5m" help:"How long it may run."`

	Name        string   `placeholder:"N" help:"A label for the job."`
	Pool        string   `placeholder:"NAME" help:"The pool whose slots it takes (default: default)."`
	Env         []string `short:"e" sep:"none" placeholder:"K[=V]" help:"Set a variable, or pass on your own."`
	Workdir     string   `placeholder:"DIR" help:"Where on the server to run (default: $$JOB_DIR, the job's own empty directory)."`
	RunAs       string   `placeholder:"ACCOUNT" help:"The Unix account to run as (default: nobody)."`
	Network     string   `placeholder:"none|host" help:"Only a loopback (the default), or the server's network."`
	Tmp         string   `placeholder:"private|host" help:"An empty /tmp in memory (the default), or the server's."`
	MergeStderr bool     `help:"Send stderr to stdout, which keeps their exact order."`

	Command []string `arg:"" name:"program" passthrough:"partial" help:"The program and its arguments. No shell is implied."`
}

func (f *jobFlags) request() (*jobv1.RunJobRequest, error) {
	command := f.Command
	if command[0] == "--" {
		command = command[1:]
	}
	if len(command) == 0 {
		return nil, errors.New("name a program to run after --")
	}
	network, badNetwork := choice("--network", f.Network, "NETWORK_", jobv1.Network_value, "none or host")
	tmp, badTmp := choice("--tmp", f.Tmp, "TMP_", jobv1.Tmp_value, "private or host")
	request := &jobv1.RunJobRequest{
		Program: command[0], Args: command[1:], Name: f.Name, Pool: f.Pool, Env: map[string]string{}, Workdir: f.Workdir, RunAs: f.RunAs,
		Network: jobv1.Network(network), Tmp: jobv1.Tmp(tmp), MergeStderr: f.MergeStderr,
		Limits: &jobv1.Limits{Cpus: f.CPUs, MemoryBytes: (*int64)(f.Memory), IoBytesPerSecond: (*int64)(f.IO), Pids: f.Pids, OutputBytes: (*int64)(f.OutputLimit)},
	}
	if f.Timeout > 0 {
		request.Timeout = durationpb.New(time.Duration(f.Timeout))
	}
	for _, variable := range f.Env {
		name, value, found := strings.Cut(variable, "=")
		if !found {
			if value, found = os.LookupEnv(name); !found {
				return nil, fmt.Errorf("--env %s passes on a variable that you have not set; write --env %[1]s=VALUE", name)
			}
		}
		request.Env[name] = value
	}
	return request, errors.Join(badNetwork, badTmp)
}

func (f *jobFlags) submit(ctx context.Context, s *session, holdOutput bool) (*jobv1.RunJobResponse, error) {
	request, err := f.request()
	if err != nil {
		return nil, err
	}
	request.HoldOutput = holdOutput
	job, err := s.RunJob(ctx, request)
	for _, warning := range job.GetWarnings() {
		notice("%s", warning)
	}
	return job, err
}

type startCommand struct {
	Job jobFlags `embed:""`
}

func (startCommand) Help() string {
	return "It exits 0 once the job is stored; jobc wait tells how the job did.\n\nExample:\n\n  id=$(jobc start --memory 2G --name nightly /opt/tools/report)"
}

func (c *startCommand) Run(ctx context.Context, s *session) error {
	job, err := c.Job.submit(ctx, s, false)
	if err != nil {
		return err
	}
	if job.GetStatus().GetState() == jobv1.JobState_JOB_STATE_FAILED {
		explainEnd(job.GetId(), job.GetStatus())
	}
	return s.print(job, job.GetId())
}

type runCommand struct {
	Job jobFlags `embed:""`
}

func (runCommand) Help() string {
	return "Ctrl-C stops the job, and a second one kills it.\n\nExample:\n\n  jobc run --cpus 2 --timeout 5m -- tar c -C /usr/share doc | gzip >doc.tgz"
}

func (c *runCommand) Run(ctx context.Context, s *session) error {
	interrupts := make(chan os.Signal, 2)
	signal.Notify(interrupts, os.Interrupt, syscall.SIGTERM)
	signal.Ignore(syscall.SIGPIPE) // so that the write fails, and the job can be stopped
	job, err := c.Job.submit(ctx, s, true)
	if err != nil {
		return err
	}
	if job.GetStatus().GetState() == jobv1.JobState_JOB_STATE_QUEUED {
		notice("job %.8s is queued", job.GetId())
	}
	go stopOnInterrupt(ctx, s, job.GetId(), interrupts)

	out := newOutputPrinter(s, false)
	status, err := out.copy(ctx, &jobv1.StreamJobOutputRequest{Id: job.GetId(), Hold: true})
	if _, cannotWrite := errors.AsType[*fs.PathError](err); cannotWrite { // as the command itself would have ended
		if _, err := s.StopJob(ctx, &jobv1.StopJobRequest{Id: job.GetId()}); err != nil {
			return err
		}
		if errors.Is(err, syscall.EPIPE) {
			return exitCode(128 + syscall.SIGPIPE)
		}
		return fmt.Errorf("%w, so job %.8s was stopped", err, job.GetId())
	} else if err != nil {
		return fmt.Errorf("%s; job %.8s may still be running", errorText(err), job.GetId())
	}
	if explainEnd(job.GetId(), status); out.missed {
		return exitCode(ownFailure)
	}
	return exitCode(client.ExitCode(status))
}

func stopOnInterrupt(ctx context.Context, s *session, id string, interrupts chan os.Signal) {
	stop := func(grace *durationpb.Duration) {
		if _, err := s.StopJob(ctx, &jobv1.StopJobRequest{Id: id, Grace: grace}); err != nil {
			notice("cannot stop job %.8s: %s", id, errorText(err))
			os.Exit(ownFailure)
		}
	}
	<-interrupts
	go stop(nil)
	<-interrupts
	signal.Stop(interrupts) // a third ends jobc, even if its stdout is stalled
	stop(durationpb.New(0))
}
