package guest

import (
	"errors"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/control"
)

// idle is the rest of [Init] for a live sandbox, which has no program. It lasts until the container is killed.
func idle(files control.Pipes, signals <-chan os.Signal) error {
	signal.Ignore(unix.SIGCHLD) // so that the kernel reaps what commands leave behind
	go dieWithShim()
	files.Report(control.Report{StartedAt: time.Now().UnixNano()})
	if err := errors.Join(files[control.ExecOrders].Close(), files[control.ExecReports].Close()); err != nil {
		return err
	}
	const everyProcess = -1
	sendSignals := followSignals(everyProcess)
	for range signals {
		sendSignals()
	}
	return nil
}
