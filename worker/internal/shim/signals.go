package shim

import (
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"
)

// signalDelay is how long a job has run before the shim takes signals, and forwards them. Go needs
// two threads and a round trip for each signal to do that, which is a quarter of a short job's cost.
const signalDelay = 50 * time.Millisecond

// ignoreSignals covers those that would end a Go program meanwhile.
func ignoreSignals() {
	signal.Ignore(unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGABRT, unix.SIGILL, unix.SIGTRAP,
		unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV, unix.SIGSTKFLT, unix.SIGSYS, unix.SIGPIPE)
}

func (s *supervisor) takeSignals() {
	signal.Notify(s.children, unix.SIGCHLD)
	signal.Notify(s.signals)
	s.childEnded() // some may have, unheard
}

func (s *supervisor) childEnded() {
	select {
	case s.children <- unix.SIGCHLD:
	default:
	}
}

// watchMain tells of the main process's end without a signal. If it cannot, SIGCHLD soon does.
func (s *supervisor) watchMain(pid int) {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		return
	}
	file := os.NewFile(uintptr(fd), "pidfd")
	defer file.Close()
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Read(func(uintptr) bool {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return ready != 0
		})
		s.childEnded()
	}
}
