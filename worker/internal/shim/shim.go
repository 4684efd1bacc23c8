// Package shim supervises one attempt. It owns the job's pipes, log, deadline and exit record, so
// that the worker can crash or be replaced without the job noticing.
package shim

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/cgroup"
	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/notify"
	"github.com/jobd/jobd/worker/internal/ringlog"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

// launcher is the half of the shim that belongs to a runtime.
type launcher interface {
	// Prepare runs once the shim has opened all that it needs, and may hide any path from it.
	Prepare(group *cgroup.Paths) error
	// Start returns the pid of a child of the shim, whose exit is the job's.
	Start(group *cgroup.Group, stdio sandbox.Stdio) (pid int, err error)
	// Obstacles is asked after a job that did not succeed.
	Obstacles() sandbox.Obstacles
}

// maxMessage bounds a start error, which must fit the exit record.
const maxMessage = 1 << 10

type shim struct {
	launch   control.Launch
	launcher launcher
	dir      *os.Root
	report   notify.Value[control.Report]
	spool    *spool
	input    feeder
	terminal *os.File // the job's side stays open here, so that ours works while the job has it closed
	job      supervisor
}

// Run supervises the attempt that this process was started for, to its end.
func Run() error {
	unix.Umask(0o022)
	if err := errors.Join(unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0), unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)); err != nil {
		return err
	}
	s := &shim{job: newSupervisor()}
	s.job.ignoreSignals()

	// What encoding/json learns of these types, it need not learn while a job waits.
	_, _ = json.Marshal([]any{control.Launch{}, control.Report{}}) //nolint:errchkjson // the result is not wanted

	fds, first, err := receiveFiles()
	if err != nil {
		return err
	}
	if s.dir, err = os.OpenRoot("/proc/self/fd/" + strconv.Itoa(fds[control.HandedDir])); err != nil {
		return err
	}
	server, err := newServer(fds[control.HandedListener], &s.report)
	if err != nil {
		return err
	}
	commands := json.NewDecoder(first)
	if err := commands.Decode(&s.launch); err != nil {
		return fmt.Errorf("read the launch message: %w", err)
	}
	s.launcher = s.launch.Process
	s.report.Set(control.Report{Version: control.Version})
	s.spool = newSpool(ringlog.Log{Dir: s.dir, Name: control.OutputName}, &s.launch, &s.report)
	s.input.report, s.input.terminal, s.input.size = &s.report, s.launch.Terminal != nil, s.launch.Terminal
	go server.serve(first, commands, s.obey)

	// The record is written before the worker is told, and synced after, since the worker stores the
	// result durably itself. Once it has been told, only readers of the output need the record.
	final := s.run()
	err = control.WriteRecord(s.dir, final)
	s.report.Set(final)
	if err = errors.Join(err, s.spool.sync()); final.Output.End > 0 || !server.flush() {
		err = errors.Join(err, s.syncRecord())
	}
	server.flush()
	return err
}

func (s *shim) obey(command control.Command) {
	if command.Stop != nil {
		s.job.requestStop(*command.Stop)
	}
	if command.Hold != nil {
		s.spool.hold(*command.Hold)
	}
	if command.Input != nil {
		s.input.take(*command.Input)
	}
	if command.Shrink > 0 {
		s.spool.shrink(command.Shrink)
	}
}

// run runs the job and returns its last report.
func (s *shim) run() control.Report {
	exit := control.Exit{StartError: startError(s.prepare())}
	if exit.StartError == nil {
		// An exec can be slow, under an I/O limit for one, so stops and the deadline are served already.
		ended := make(chan control.Exit)
		go func() {
			ended <- s.job.wait(&s.launch, func(cause control.Cause) {
				s.report.Update(func(r *control.Report) { r.Stopping = cause })
			})
		}()
		pid, err := s.start()
		s.job.started <- pid
		if exit = <-ended; err != nil {
			exit.StartError = startError(err)
		}
	}
	close(s.job.ended)
	s.spool.drain()
	report := s.report.Get()
	if exit.StartError != nil || exit.OOM != nil || exit.Code != 0 && report.Stopping == "" {
		exit.Obstacles = s.launcher.Obstacles()
	}
	exit.At = time.Now().UnixNano()
	report.Exit = &exit
	return report
}

func (s *shim) prepare() error {
	if s.launch.Version != control.Version {
		return fmt.Errorf("jobd speaks version %d and jobd-shim %d; restart jobd to finish the upgrade", s.launch.Version, control.Version)
	}
	if err := s.job.open(s.launch.Cgroup); err != nil {
		return err
	}
	return s.launcher.Prepare(s.launch.Cgroup)
}

// start returns the pid of the job's main process, or 0.
func (s *shim) start() (pid int, err error) {
	stdio, err := s.openStdio()
	if stdio.Terminal {
		s.terminal = stdio.In
	} else {
		defer stdio.Close()
	}
	if err != nil {
		return 0, err
	}
	// From here on the job may have run, and must never be taken for one that did not.
	now := time.Now().UnixNano()
	if err := control.WriteRecord(s.dir, control.Report{Version: control.Version, StartedAt: now}); err != nil {
		return 0, err
	}
	if pid, err = s.launcher.Start(s.job.group, stdio); err != nil {
		return 0, err
	}
	s.report.Update(func(r *control.Report) { r.StartedAt = now })
	return pid, nil
}

// openStdio returns the job's ends.
func (s *shim) openStdio() (stdio sandbox.Stdio, err error) {
	if s.launch.Terminal != nil {
		ours, jobs, fd, err := openTerminal()
		if err != nil {
			return stdio, err
		}
		s.spool.terminal(ours, fd)
		s.input.connect(ours)
		return sandbox.Stdio{In: jobs, Out: jobs, Err: jobs, Terminal: true}, nil
	}
	if s.launch.Stdin {
		if stdio.In, err = s.input.pipe(); err != nil {
			return stdio, err
		}
	}
	if stdio.Out, err = s.spool.pipe(control.Stdout); err != nil || s.launch.MergeStderr {
		stdio.Err = stdio.Out
		return stdio, err
	}
	stdio.Err, err = s.spool.pipe(control.Stderr)
	return stdio, err
}

func startError(err error) *control.StartError {
	if err == nil {
		return nil
	}
	message := err.Error()
	failure := &control.StartError{Message: message[:min(len(message), maxMessage)]}
	if program, ok := errors.AsType[*sandbox.ProgramError](err); ok {
		failure.Fault = program.Fault
	}
	return failure
}

func (s *shim) syncRecord() error {
	record, err := s.dir.Open(control.RecordName)
	if err != nil {
		return err
	}
	defer record.Close()
	return record.Sync()
}

// Probe sets up a sandbox around dir and runs nothing in it, to learn whether this host allows that.
func Probe(dir string) error {
	config := sandbox.Config{Isolated: true, Dir: dir, PrivateTmp: true, PrivateNetwork: true}
	return config.Prepare(nil)
}
