package shim

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// settleTimeout bounds the wait for a process's threads to be idle.
const settleTimeout = time.Second

// listThreads returns the directories in /proc of a process's threads, or none if it has ended.
func listThreads(pid int64) []string {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))
	return threads
}

// awaitIdleThreads waits until none of a process's threads is running, so that their number is final. Go makes some of
// its threads in the background, and on a busy machine that can be well after the code that needed them has gone on.
func awaitIdleThreads(pid int64) {
	deadline := time.Now().Add(settleTimeout)
	for time.Now().Before(deadline) {
		threads := listThreads(pid)
		if !slices.ContainsFunc(threads, isBusy) && len(listThreads(pid)) == len(threads) {
			return
		}
		time.Sleep(200 * time.Microsecond)
	}
}

// isBusy reports whether a thread is running, or is in a system call that cannot be interrupted.
func isBusy(thread string) bool {
	stat, _ := os.ReadFile(thread + "/stat") // a thread that has ended is not busy
	afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
	return bytes.HasPrefix(afterName, []byte(" R")) || bytes.HasPrefix(afterName, []byte(" D"))
}
