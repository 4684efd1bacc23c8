package shim

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/leftover"
)

// Without a cgroup, a pause is SIGSTOP and SIGCONT. A shell with job control gives up on a child that it sees stopped,
// so a process is stopped only while its parent is.

// stopTimeout bounds the wait for processes that cannot stop yet, as when they are deep in the kernel.
const stopTimeout = time.Second

// stopDescendants goes on until a round finds no process that was forked during an earlier one.
func stopDescendants() {
	deadline := time.Now().Add(stopTimeout)
	signalled := map[int]bool{}
	for count := -1; count < len(signalled); {
		count = len(signalled)
		for _, pid := range leftover.Descendants() {
			if signalled[pid] {
				continue
			}
			signalled[pid] = true
			_ = unix.Kill(pid, unix.SIGSTOP) // it may have ended, or run a set-ID program
			for mayRun(pid) && time.Now().Before(deadline) {
				time.Sleep(100 * time.Microsecond)
			}
		}
		if time.Now().After(deadline.Add(stopTimeout)) { // a process that cannot be stopped keeps forking
			return
		}
	}
}

func continueDescendants() {
	for _, pid := range slices.Backward(leftover.Descendants()) {
		_ = unix.Kill(pid, unix.SIGCONT) // as above
	}
}

// mayRun reports whether a process is running, or is in a sleep that a signal ends.
func mayRun(pid int) bool {
	state, _ := leftover.Stat(pid)
	return state == 'R' || state == 'S'
}
