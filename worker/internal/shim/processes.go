package shim

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/cgroup"
)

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
		case pid == p.main && p.status == nil:
			p.status = &status
		default:
			p.helpers.ended(pid, status)
		}
		options = unix.WNOHANG
	}
}

// signalAll signals the whole pid namespace if the shim has one, and otherwise the job's process group.
func (p *processes) signalAll(signal unix.Signal) {
	if os.Getpid() == 1 {
		_ = unix.Kill(-1, signal)
	} else if p.main > 0 && p.status == nil {
		_ = unix.Kill(-p.main, signal)
	}
}

// killAll kills every process. With outsideCgroup, it does not stop at those in the job's cgroup.
func (p *processes) killAll(outsideCgroup bool) {
	p.killed = p.killed || p.status == nil
	killedCgroup := p.group != nil && p.group.Kill() == nil
	if killedCgroup && !outsideCgroup {
		return
	}
	p.signalAll(unix.SIGKILL)
	// With neither a cgroup nor a namespace, a process that left the process group is reached once its parents have
	// died and it has become the shim's child.
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			if pid, err := strconv.Atoi(child); err == nil {
				_ = unix.Kill(pid, unix.SIGKILL)
			}
		}
	}
}

// killRest kills and reaps whatever is left. Orphans come to the shim, so that is every process.
func (p *processes) killRest(outsideCgroup bool) {
	p.helpers.close(func() { p.killAll(outsideCgroup) })
	anyLeft := p.reap(unix.WNOHANG)
	for anyLeft {
		p.killAll(outsideCgroup)
		anyLeft = p.reap(0)
	}
}
