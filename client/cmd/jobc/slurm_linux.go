package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/jobd/jobd/client"
	"github.com/jobd/jobd/client/internal/slurm"
	"github.com/jobd/jobd/client/internal/slurm/task"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// runAsSlurm does not return if this process was started under the name of one of Slurm's commands.
func runAsSlurm() {
	if name := filepath.Base(os.Args[0]); slurm.IsCommand(name) {
		os.Exit(slurm.Main(context.Background(), name, os.Args[1:], &slurmHost{}))
	}
}

// slurmHost is a [slurm.Host].
type slurmHost struct{ session *session }

// Connect goes by jobc's variables and config.toml, since the flags on the command line are Slurm's.
func (h *slurmHost) Connect() (*client.Client, error) {
	var settings connection
	if _, err := kong.Must(&settings, kong.NamedMapper("filename", &pathMapper{})).Parse(nil); err != nil {
		return nil, err
	}
	found, err := settings.locate(false)
	if err != nil {
		return nil, err
	}
	api, err := found.dial(nil)
	h.session = &session{Client: api, server: found}
	return api, err
}

func (h *slurmHost) Capture(request *jobv1.RunJobRequest) error {
	return captureHere(request, h.session)
}

func (h *slurmHost) Attach(ctx context.Context, request *jobv1.RunJobRequest) (int, error) {
	if request.GetTerminal() != nil {
		request.Terminal = terminalSize()
	}
	extra := extraSignals{relayed: []os.Signal{syscall.SIGUSR1, syscall.SIGUSR2}}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		extra.stopping = []os.Signal{syscall.SIGHUP}
	}
	err := runAttached(ctx, h.session, request, extra)
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code), nil
	}
	return 0, err
}

func (c *slurmInstallCommand) Run() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	dir, err := filepath.Abs(c.Dir)
	if err != nil {
		return err
	}
	if err := slurm.Install(dir, self); err != nil {
		return err
	}
	found, _ := exec.LookPath("sbatch") // which is empty if there is none
	if target, _ := filepath.EvalSymlinks(found); target != self {
		notice("installed; for shells to find them first, run: export PATH=%s:$PATH", quote(dir))
	}
	return nil
}

func (*slurmLaunchCommand) Run() error {
	code, err := task.Launch()
	if err != nil {
		fmt.Fprintln(os.Stderr, "jobd: error:", printable(err.Error()))
	}
	return exitCode(code)
}
