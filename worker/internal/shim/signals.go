package shim

import (
	"os/signal"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/sandbox"
)

// signalDelay is how long a job has run before the shim takes signals, and forwards them. Go makes
// a round trip between threads for each signal, and all of them would be a fifth of a short job's cost.
const signalDelay = 50 * time.Millisecond

// ignoreSignals covers the time before [supervisor.takeSignals]. Children are reaped from the start.
func (s *supervisor) ignoreSignals() {
	sandbox.IgnoreSignals()
	signal.Notify(s.children, unix.SIGCHLD)
}

func (s *supervisor) takeSignals() { signal.Notify(s.signals) }
