package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/jobd/jobd/client/internal/mcp"
)

// mcpCommand has those of the job flags that suit every job of a model's. The [defaults] of config.toml do not apply.
type mcpCommand struct {
	Session nonEmpty `placeholder:"NAME" help:"Let the model read and stop the jobs of each earlier jobc mcp that had this name."`
	MaxJobs int      `default:"8" placeholder:"8" help:"How many jobs and sandboxes it may have under way at once."`
	Profile string   `short:"p" predictor:"profile" placeholder:"NAME" help:"Take the flags that are saved as [profiles.NAME] in config.toml."`
	Pool    string   `placeholder:"NAME" help:"The pool whose slots its jobs take (default: default)."`
	Env     []string `short:"e" sep:"none" placeholder:"K[=V]" help:"Set a variable, or pass on your own. The model can read it."`
	Workdir string   `placeholder:"DIR" help:"Where to run (default: the image's, else $$JOB_DIR)."`
	Network string   `placeholder:"none|bridge|host" help:"Only a loopback (the default), an address of its own, or the server's network."`
	Files   string   `placeholder:"system|host" help:"Only the system's programs and libraries (the default), or all of the server's files that its account may use."`
	Label   labelSet `placeholder:"K=V" help:"A label to find its jobs by."`

	Limits    mcpLimits      `embed:"" group:"Limits of each job (the other defaults are in jobc info; 0 is unlimited)"`
	Container containerFlags `embed:"" group:"Runtime, image and devices"`
}

type mcpLimits struct {
	CPUs        *float64  `name:"cpus" placeholder:"0.5" help:"Cores' worth of CPU time."`
	Memory      *size     `placeholder:"64M" help:"Memory, with no swap."`
	IO          *size     `name:"io" placeholder:"10M" help:"Disk reads and writes, each, a second."`
	Pids        *int64    `placeholder:"N" help:"Processes and threads."`
	OutputLimit *size     `placeholder:"1G" help:"How much of the latest output is kept."`
	Disk        *size     `placeholder:"10G" help:"What it may keep in $$JOB_DIR, /tmp and its image."`
	Timeout     duration  `default:"1h" placeholder:"1h" help:"How long a job or a sandbox may run (default: 1h)."`
	CPUTime     duration  `name:"cpu-time" placeholder:"2s" help:"The CPU time that all its processes may use together."`
	IdleTimeout *duration `placeholder:"10m" help:"End a sandbox once it has gone unused for this long."`
}

func (mcpCommand) Help() string {
	return "An MCP client, such as a coding agent, starts it. Its jobs have --files system and no network, unless these flags give more. " +
		"No tool can widen them, or reach your other jobs or this machine's files. Its sandboxes are stopped when it ends.\n\n" +
		"Example:\n\n  jobc mcp --memory 1G --disk 2G\n  jobc mcp --runtime gvisor --image python:3.13 --mount /srv/data:/data:ro"
}

func (c *mcpCommand) Run(ctx context.Context, s *session) error {
	if c.MaxJobs < 1 {
		return errors.New("--max-jobs must be at least 1")
	}
	options := jobOptions{
		Pool:        c.Pool,
		Env:         c.Env,
		Workdir:     c.Workdir,
		Network:     c.Network,
		Files:       c.Files,
		CPUs:        c.Limits.CPUs,
		Memory:      c.Limits.Memory,
		IO:          c.Limits.IO,
		Pids:        c.Limits.Pids,
		OutputLimit: c.Limits.OutputLimit,
		Disk:        c.Limits.Disk,
		Timeout:     c.Limits.Timeout,
		CPUTime:     c.Limits.CPUTime,
		Container:   c.Container,
		Queue:       queueFlags{Label: c.Label},
	}
	job, err := options.request(s)
	if err != nil {
		return err
	}
	// SIGPIPE would otherwise end jobc at once if its client has gone, and leave the sandboxes running.
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	return mcp.Serve(ctx, mcp.Config{
		Client:      s.Client,
		Job:         job,
		IdleTimeout: c.Limits.IdleTimeout.ifGiven(),
		MaxJobs:     c.MaxJobs,
		Session:     string(c.Session),
		Version:     version(),
	})
}
