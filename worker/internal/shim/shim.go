// Package shim supervises one attempt. It owns the job's pipes, log, deadline and exit record, so
// that the worker can crash or be replaced without the job noticing.
package shim

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/notify"
	"github.com/jobd/jobd/worker/internal/ringlog"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

type shim struct {
	launch   control.Launch
	launcher launcher
	dir      *os.Root
	report   notify.Value[control.Report]
	spool    *spool
	results  *results // nil if the job's directory could not be opened
	input    feeder
	job      supervisor
	began    int64      // when the job was let go
	saving   sync.Mutex // held through a checkpoint, and for good after one that succeeds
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
	s.dir, err = os.OpenRoot("/proc/self/fd/" + strconv.Itoa(fds[control.HandedDir]))
	if err != nil {
		return err
	}
	server, err := newServer(fds[control.HandedListener], &s.report)
	if err != nil {
		return err
	}
	if err := first.commands.Decode(&s.launch); err != nil {
		return fmt.Errorf("read the launch message: %w", err)
	}
	switch {
	case s.launch.Container != nil:
		s.launcher = &container{shim: s, config: s.launch.Container}
	case s.launch.Remote != nil:
		s.launcher = &remote{
			shim:   s,
			config: s.launch.Remote,
			lock:   os.NewFile(uintptr(fds[control.HandedDir]), "lock"),
		}
	default:
		s.launcher = process{s, s.launch.Process}
	}
	s.report.Set(control.Report{Version: control.Version, Addresses: s.launch.Addresses})
	s.spool = newSpool(ringlog.Log{Dir: s.dir, Name: control.OutputName}, &s.launch, &s.report)
	s.input.report = &s.report
	s.input.terminal = s.launch.Terminal != nil
	s.input.size = s.launch.Terminal
	if s.launch.Lease > 0 {
		s.job.renew(s.launch.Lease, s.launch.BootLease)
	}
	go server.serve(first, s.obey)

	// The record is written before the worker is told, and synced after, since the worker stores the
	// result durably itself. Once it has been told, only readers of the output need the record.
	final := s.run()
	err = control.WriteRecord(s.dir, final)
	s.report.Set(final)
	err = errors.Join(err, s.spool.sync())
	if final.Output.End > 0 || !server.flush() {
		err = errors.Join(err, control.SyncRecord(s.dir))
	}
	server.flush()
	return err
}

func (s *shim) obey(command control.Command, files control.Pipes) {
	if command.Stop != nil {
		s.job.requestStop(*command.Stop)
	}
	if command.Lease > 0 {
		s.job.renew(command.Lease, command.BootLease)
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
	if command.Exec {
		go s.launcher.exec(files)
	}
	if command.Checkpoint != "" {
		go s.checkpoint(command.Checkpoint)
	}
}

// checkpoint is not for the goroutine that obeys, since a stop must get through meanwhile.
func (s *shim) checkpoint(try string) {
	s.saving.Lock()
	err := s.launcher.save()
	if err != nil {
		defer s.saving.Unlock()
		s.report.Update(func(r *control.Report) { r.Unsaved = control.Unsaved{Try: try, Message: err.Error()} })
	} else {
		s.job.requestStop(control.Stop{Cause: control.Checkpointed})
	}
}

// run runs the job and returns its last report.
func (s *shim) run() control.Report {
	exit := control.Exit{StartError: control.NewStartError(s.prepare())}
	if s.job.expired() {
		s.report.Update(func(r *control.Report) { r.Stopping = control.Expired })
	} else if exit.StartError == nil {
		// An exec can be slow, under an I/O limit for one, so stops and the deadline are served already.
		ended := make(chan control.Exit)
		go func() {
			ended <- s.job.wait(&s.launch, func(cause control.Cause) {
				s.report.Update(func(r *control.Report) { r.Stopping = cause })
			})
		}()
		pid, err := s.start()
		s.job.started <- pid
		exit = <-ended
		if err != nil && exit.Signal == 0 { // or else a kill is why it failed
			exit.StartError = control.NewStartError(err)
		} else if c := s.launch.Container; err != nil && c != nil && c.Restore != nil { // it runs before the runtime returns
			s.report.Update(func(r *control.Report) { r.StartedAt = s.began })
		}
	}
	close(s.job.ended)
	s.spool.drain()
	report := s.report.Get()
	s.launcher.conclude(&exit, report.Stopping != "")
	exit.At = time.Now().UnixNano()
	if report.Stopping == control.Checkpointed { // the checkpoint has synced the files
		exit.Synced = true
	} else if exit.StartError == nil && s.results != nil {
		s.syncResults(&exit)
	}
	report.Exit = &exit
	report.Unsaved = control.Unsaved{}
	return report
}

// syncResults comes before the exit record: after a power cut, no result may point to truncated files.
func (s *shim) syncResults(exit *control.Exit) {
	err := s.results.sync(func() {
		if s.job.group != nil { // no stop could cut a throttled sync short
			s.job.group.LiftIOLimit()
		}
	})
	exit.Synced = err == nil
	if err != nil {
		exit.Unsynced = err.Error()
	}
}

func (s *shim) prepare() (err error) {
	if s.launch.Version != control.Version {
		return fmt.Errorf("jobd speaks version %d and jobd-shim %d; restart jobd to finish the upgrade", s.launch.Version, control.Version)
	}
	if err := s.job.open(s.launch.Cgroup); err != nil {
		return err
	}
	s.results, err = openResults(s.launch.Dir())
	if err != nil {
		return err
	}
	return s.launcher.prepare(s.launch.Cgroup)
}

// start returns the pid of the job's main process, or 0.
func (s *shim) start() (pid int, err error) {
	stdio, err := s.openStdio()
	if !stdio.Terminal {
		defer stdio.Close()
	}
	if err != nil {
		return 0, err
	}
	pid, err = s.launcher.start(stdio, func() error {
		// From here on the job may have run, and must never be taken for one that did not.
		s.began = time.Now().UnixNano()
		return control.WriteRecord(s.dir, control.Report{Version: control.Version, StartedAt: s.began})
	})
	if err != nil {
		return 0, err
	}
	s.report.Update(func(r *control.Report) { r.StartedAt = s.began })
	return pid, nil
}

// openStdio returns the job's ends.
func (s *shim) openStdio() (stdio sandbox.Stdio, err error) {
	if s.launch.Terminal != nil {
		return s.launcher.terminal()
	}
	if s.launch.Stdin {
		stdio.In, err = s.input.pipe(nil)
		if err != nil {
			return stdio, err
		}
	}
	stdio.Out, err = s.spool.pipe(control.Stdout)
	if err != nil || s.launch.MergeStderr {
		stdio.Err = stdio.Out
		return stdio, err
	}
	stdio.Err, err = s.spool.pipe(control.Stderr)
	return stdio, err
}
