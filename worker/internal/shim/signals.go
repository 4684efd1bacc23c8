package shim

import (
	"os/signal"
	"time"

	"golang.org/x/sys/unix"
)

// signalDelay is how long a job has run before the shim takes signals, and forwards them. Go makes
// a round trip between threads for each signal, and all of them would be a fifth of a short job's cost.
const signalDelay = 50 * time.Millisecond

// ignoreSignals covers those that would end a Go program meanwhile. Children are reaped from the start.
func (s *supervisor) ignoreSignals() {
	signal.Ignore(unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGABRT, unix.SIGILL, unix.SIGTRAP,
		unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV, unix.SIGSTKFLT, unix.SIGSYS, unix.SIGPIPE)
	signal.Notify(s.children, unix.SIGCHLD)
}

func (s *supervisor) takeSignals() { signal.Notify(s.signals) }
