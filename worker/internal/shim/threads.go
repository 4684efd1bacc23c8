package shim

import (
	"time"

	"github.com/jobd/jobd/worker/internal/leftover"
)

// settleTimeout bounds the wait for a process's threads to be idle.
const settleTimeout = time.Second

// awaitIdleThreads waits until none of a process's threads is running, so that their number is final. Go makes some of
// its threads in the background, and on a busy machine that can be well after the code that needed them has gone on.
func awaitIdleThreads(pid int) {
	deadline := time.Now().Add(settleTimeout)
	for time.Now().Before(deadline) {
		before := leftover.CountThreads(pid)
		if !leftover.HasRunningThread(pid) && leftover.CountThreads(pid) == before {
			return
		}
		time.Sleep(200 * time.Microsecond)
	}
}
