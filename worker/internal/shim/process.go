package shim

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/cgroup"
	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/guest"
	"github.com/jobd/jobd/worker/internal/leftover"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

// launcher is the half of the shim that belongs to a runtime.
type launcher interface {
	// prepare runs once the shim has opened all that it needs, and may hide any path from it.
	prepare(group *cgroup.Paths) error
	// terminal connects the shim's input and spool to a terminal of the job's.
	terminal() (sandbox.Stdio, error)
	// start returns the pid of a child of the shim, whose exit ends the job. It calls begin right
	// before the job may run.
	start(stdio sandbox.Stdio, begin func() error) (pid int, err error)
	// conclude turns how that child ended, or why there was none, into how the job did.
	conclude(exit *control.Exit, stopped bool)

	// These are for a job that has started.
	exec(control.Pipes)
	save() error
}

// process launches the job itself, in the shim's namespaces.
type process struct {
	*shim
	config *sandbox.Config
}

func (p process) prepare(group *cgroup.Paths) error { return p.config.Prepare(group) }

func (p process) terminal() (sandbox.Stdio, error) {
	terminal, err := sandbox.OpenTerminal()
	if err != nil {
		return sandbox.Stdio{}, err
	}
	p.spool.terminal(terminal)
	p.input.connect(terminal.Ours, func(size control.Size) { terminal.Resize(size.Rows, size.Columns) })
	return terminal.Stdio(), nil
}

func (p process) start(stdio sandbox.Stdio, begin func() error) (int, error) {
	if err := begin(); err != nil {
		return 0, err
	}
	p.job.linger = &leftover.Config{
		Limit:    p.config.Linger,
		AsJob:    p.config.AsJob,
		Stdin:    leftover.Name(stdio.In),
		Held:     func() bool { return p.report.Get().Held },
		Excluded: p.job.others.has,
	}
	return p.config.Start(p.job.group, stdio)
}

func (p process) conclude(exit *control.Exit, stopped bool) {
	if exit.StartError != nil || exit.OOM != nil || exit.Code != 0 && !stopped {
		exit.Obstacles = p.config.Obstacles()
	}
}

func (p process) exec(files control.Pipes) {
	guest.Serve(*p.config, files, func(command *sandbox.Config, stdio sandbox.Stdio) (int, <-chan unix.WaitStatus, error) {
		return p.job.others.start(func() (int, error) { return command.Start(p.job.group, stdio) })
	})
}

func (process) save() error { return errors.ErrUnsupported }

// Probe sets up a sandbox around dir and runs nothing in it, to learn whether this host allows that.
func Probe(dir string) error {
	config := sandbox.Config{Isolated: true, Dir: dir, PrivateTmp: true, PrivateNetwork: true}
	return config.Prepare(nil)
}
