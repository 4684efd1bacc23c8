package guest

import (
	"errors"
	"os"
	"reflect"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/leftover"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

// awaitLeftovers waits for the processes that the main one has left, and returns those that have to be killed.
// Whenever that list changes it calls publish, since this process may be killed with them. terminated is set
// when they are all sent SIGTERM.
func awaitLeftovers(config leftover.Config, terminated *atomic.Bool, publish func(control.Leftovers)) (result control.Leftovers) {
	if !reapEnded() {
		return result
	}
	config.Held = func() bool { return leftover.Full(os.Stdout, os.Stderr) }
	publish(result)
	watch := leftover.NewWatch(config)
	for {
		if terminated.Swap(false) {
			watch.WereTerminated()
		}
		pause, waiting := watch.Step()
		latest := watch.Result()
		if !waiting {
			return latest
		}
		if !reflect.DeepEqual(latest, result) {
			result = latest
			publish(result)
		}
		time.Sleep(pause)
		reapEnded()
	}
}

// reapEnded collects the children that have ended, and reports whether any are left.
func reapEnded() bool {
	for {
		pid, err := unix.Wait4(-1, nil, unix.WALL|unix.WNOHANG, nil)
		if pid <= 0 && !errors.Is(err, unix.EINTR) {
			return err == nil
		}
	}
}

// writersOf describes the processes that an exec's command may leave with its stdout or stderr.
func writersOf(job *sandbox.Config, files control.Pipes, stdio sandbox.Stdio) leftover.Config {
	return leftover.Config{
		Limit:   job.Linger,
		AsJob:   job.AsJob,
		Stdin:   leftover.Name(stdio.In),
		Held:    func() bool { return leftover.Full(files[control.ExecStdout], files[control.ExecStderr]) },
		Streams: []string{leftover.Name(stdio.Out), leftover.Name(stdio.Err)},
	}
}
