// Package guest is what runs among a job's processes on the shim's behalf: a container's pid 1, and
// the supervisor of a command that is run inside a job.
package guest

import (
	"cmp"
	"encoding/json"
	"maps"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

// Starter starts a process. The channel gets how that ended.
type Starter func(*sandbox.Config, sandbox.Stdio) (pid int, ended <-chan unix.WaitStatus, _ error)

// Serve runs the command that the first order names, like the job, and reports on it.
func Serve(job sandbox.Config, files control.Pipes, start Starter) {
	defer files.Close()
	orders := json.NewDecoder(files[control.ExecOrders])
	var first control.Order
	if orders.Decode(&first) != nil || first.Exec == nil {
		return
	}
	exec := first.Exec
	job.Program = exec.Program
	job.Args = exec.Args
	job.WorkDir = cmp.Or(exec.WorkDir, job.WorkDir)
	job.Allow = exec.Allow
	job.Env = maps.Clone(job.Env)
	if exec.Terminal != nil {
		job.SetDefault("TERM", sandbox.TerminalType)
	}
	maps.Copy(job.Env, exec.Env)

	var pid int
	var ended <-chan unix.WaitStatus
	report := control.Report{StartedAt: time.Now().UnixNano()}
	relay, err := newRelay(files.Stdio(), exec.Terminal)
	if err == nil {
		defer relay.finish()
		files.Report(report) // first, so that a command that ran is never taken for one that did not
		pid, ended, err = start(&job, relay.stdio)
	}
	if err != nil {
		files.Report(control.Report{Exit: &control.Exit{StartError: control.NewStartError(err)}})
		return
	}
	go relay.feed(files[control.ExecStdin], func() {})
	abandoned := make(chan struct{})
	go func() {
		defer close(abandoned)
		for {
			var order control.Order
			if orders.Decode(&order) != nil {
				return
			}
			relay.resize(order.Resize)
		}
	}()
	select {
	case status := <-ended:
		awaitWriters(&job, files, relay.stdio, abandoned)
		relay.finish()
		report.Exit = new(control.NewExit(status))
		files.Report(report)
	case <-abandoned:
		_ = unix.Kill(-pid, unix.SIGKILL)
		<-ended
	}
}

// Exec is Serve for a process that a runtime has started in a container.
func Exec() error {
	guest, files, err := begin()
	if err != nil {
		return err
	}
	Serve(guest.Job, files, func(job *sandbox.Config, stdio sandbox.Stdio) (int, <-chan unix.WaitStatus, error) {
		pid, err := job.Start(nil, stdio)
		ended := make(chan unix.WaitStatus, 1)
		if err == nil {
			go func() { ended <- reapUntil(pid) }()
		}
		return pid, ended, err
	})
	return nil
}
