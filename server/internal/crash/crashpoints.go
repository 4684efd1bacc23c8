//go:build crashpoints

package crash

import (
	"os"
	"syscall"
)

var chosen = os.Getenv("JOBD_CRASH_AT")

// Point kills the process if JOBD_CRASH_AT names this step.
func Point(step string) {
	if step == chosen {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
}
