package shim

import (
	"errors"
	"os"
	"time"

	"github.com/jobd/jobd/worker/internal/leftover"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/cgroup"
)

// noMain is the main process of a live sandbox in the process runtime, which has none. The shim is then pid 1, so as
// the target of a signal it stands for all the sandbox's processes.
const noMain = -1

// helpersGrace is how long the supervisors of commands have, once the job is gone, to tell how those ended.
const helpersGrace = time.Second

// processes are the shim's children and all beneath them. But for helpers and group, they belong to the supervisor's
// goroutine.
type processes struct {
	group   *cgroup.Group // nil without cgroups
	helpers helpers

	main   int              // 0 until it has started
	status *unix.WaitStatus // set once main is reaped
	killed bool             // whether all processes were killed before main had ended
}

// reap collects the children that have ended, and reports whether any are left. Without WNOHANG it first waits for one.
func (p *processes) reap(options int) (anyLeft bool) {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, options|unix.WALL, nil)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil || pid == 0:
			return err == nil
		case status.Stopped(): // a child that has asked to be traced reports its stops
		case pid == p.main && p.status == nil:
			p.status = &status
		default:
			p.helpers.ended(pid, status)
		}
		options = unix.WNOHANG
	}
}

// signalAll signals each of the job's processes once.
func (p *processes) signalAll(signal unix.Signal) {
	if os.Getpid() == 1 {
		_ = unix.Kill(-1, signal)
		return
	}
	descendants := leftover.Descendants()
	// The main process's group goes as one, so that no fork within it can slip through.
	groupSignalled := p.main > 0 && p.status == nil && unix.Kill(-p.main, signal) == nil
	ours := map[int]bool{os.Getpid(): true}
	for _, pid := range descendants {
		ours[pid] = true
		group, err := unix.Getpgid(pid)
		if err == nil && (!groupSignalled || group != p.main) {
			signalChildOf(ours, pid, signal)
		}
	}
}

// signalChildrenOf signals the children of each of the job's processes that has a command name.
func signalChildrenOf(command string, signal unix.Signal) {
	named := map[int]bool{}
	for _, pid := range leftover.Descendants() {
		signalChildOf(named, pid, signal)
		named[pid] = leftover.Command(pid) == command
	}
}

// signalChildOf signals a process only if its parent is one of some. The pid may have gone to another user's process
// since it was listed, and the shim may be root.
func signalChildOf(parents map[int]bool, pid int, signal unix.Signal) {
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err == nil {
		defer unix.Close(pidfd)
	}
	_, parent := leftover.Stat(pid)
	switch { // the process may have ended by now, so an error says nothing
	case !parents[parent]:
	case err == nil:
		_ = unix.PidfdSendSignal(pidfd, signal, nil, 0)
	default: // a container's seccomp filter may refuse pidfds
		_ = unix.Kill(pid, signal)
	}
}

// killAll kills every process. With outsideCgroup, it does not stop at those in the job's cgroup.
func (p *processes) killAll(outsideCgroup bool) {
	p.killed = p.killed || p.status == nil
	if p.main == noMain {
		p.status = new(unix.WaitStatus(unix.SIGKILL))
	}
	killedCgroup := p.group != nil && p.group.Kill() == nil
	if killedCgroup && !outsideCgroup {
		return
	}
	p.signalAll(unix.SIGKILL)
}

// killRest kills and reaps whatever is left. Orphans come to the shim, so that is every process.
func (p *processes) killRest(outsideCgroup bool) {
	p.helpers.close(func() { p.killAll(outsideCgroup) })
	defer time.AfterFunc(helpersGrace, p.helpers.kill).Stop()
	anyLeft := p.reap(unix.WNOHANG)
	for anyLeft {
		p.killAll(outsideCgroup)
		anyLeft = p.reap(0)
	}
}
