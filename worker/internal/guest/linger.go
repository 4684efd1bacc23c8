package guest

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/leftover"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

// Linger runs a command in a Docker container, and returns the code to exit with once its leftover processes are done.
// The engine kills them all as soon as its init has seen this process end.
//
// It runs as the job, in the job's process group, so it passes no signal on. It leaves a [control.Exit] in the file report.
func Linger(limit time.Duration, report string, command []string) (code int) {
	runtime.GOMAXPROCS(1)                                   // its threads count toward the job's limit
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // orphans must come here, to be waited for
	var terminated atomic.Bool
	signals := make(chan os.Signal, 16)
	signal.Notify(signals) // unlike ignored signals, caught ones are back to their defaults in the command
	go func() {
		for caught := range signals {
			if caught == unix.SIGTERM {
				terminated.Store(true)
			}
		}
	}()

	setThreads(control.LingerThreads)
	exit := runToEnd(command)
	publish := func(left control.Leftovers) {
		exit.Leftovers = left
		if data, err := json.Marshal(exit); err == nil {
			_ = os.WriteFile(report, data, 0o600) // without it, the exit code is all that is known
		}
	}
	asItself := func(f func() error) error { return f() }
	config := leftover.Config{Limit: limit, AsJob: asItself, Stdin: leftover.Name(os.Stdin)}
	publish(awaitLeftovers(config, &terminated, publish))
	return exit.Code
}

// setThreads leaves this process with just so many threads, so that the job has the rest of the pids limit.
func setThreads(want int) {
	for count := 1; count <= want && countThreads() < want; count++ {
		makeThreads(count)
	}
	// The last call may have made more than one.
	for range want {
		threads := countThreads()
		if threads <= want {
			return
		}
		endThread(threads)
	}
}

// endThread ends one of the process's threads, and waits until their number is no longer before.
func endThread(before int) {
	go runtime.LockOSThread() // Go ends a thread whose goroutine returns while locked to it
	const maxPolls = 200      // if that was the process's first thread, it stays
	for range maxPolls {
		if countThreads() != before {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

func countThreads() int {
	threads, _ := os.ReadDir("/proc/self/task")
	return len(threads)
}

// runToEnd runs a command, and reaps orphans too until the command itself has ended.
func runToEnd(command []string) control.Exit {
	path, err := exec.LookPath(command[0])
	if errors.Is(err, exec.ErrDot) { // the job's own PATH asks for that
		err = nil
	}
	var pid int
	if err == nil {
		pid, err = syscall.ForkExec(path, command, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}})
	}
	if err != nil {
		if errno, ok := errors.AsType[syscall.Errno](err); ok {
			err = sandbox.ExecError(command[0], errno)
		}
		return control.Exit{Code: 1, StartError: control.NewStartError(err)}
	}
	return control.NewExit(reapUntil(pid))
}
