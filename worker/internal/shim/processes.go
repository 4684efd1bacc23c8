package shim

import (
	"bytes"
	"errors"
	"fmt"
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

// signalAll signals each of the job's processes once.
func (p *processes) signalAll(signal unix.Signal) {
	if os.Getpid() == 1 {
		_ = unix.Kill(-1, signal)
		return
	}
	descendants := descendantsOf(os.Getpid())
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

// signalChildOf signals a process only if its parent is one of some. The pid may have gone to another user's process
// since it was listed, and the shim may be root.
func signalChildOf(parents map[int]bool, pid int, signal unix.Signal) {
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err == nil {
		defer unix.Close(pidfd)
	}
	_, parent := readStat(pid)
	switch { // the process may have ended by now, so an error says nothing
	case !parents[parent]:
	case err == nil:
		_ = unix.PidfdSendSignal(pidfd, signal, nil, 0)
	default: // a container's seccomp filter may refuse pidfds
		_ = unix.Kill(pid, signal)
	}
}

// readStat returns a process's state, such as R, and its parent. Both are 0 if it has ended.
func readStat(pid int) (state rune, parent int) {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
	_, _ = fmt.Sscanf(string(afterName), " %c %d", &state, &parent)
	return state, parent
}

// descendantsOf returns parents before their children.
func descendantsOf(pid int) []int {
	found := childrenOf(pid)
	for i := 0; i < len(found); i++ {
		found = append(found, childrenOf(found[i])...)
	}
	return found
}

func childrenOf(pid int) (children []int) {
	lists, _ := filepath.Glob("/proc/" + strconv.Itoa(pid) + "/task/*/children")
	for _, list := range lists {
		text, _ := os.ReadFile(list) // the thread may have ended
		for word := range strings.FieldsSeq(string(text)) {
			if child, err := strconv.Atoi(word); err == nil {
				children = append(children, child)
			}
		}
	}
	return children
}

// killAll kills every process. With outsideCgroup, it does not stop at those in the job's cgroup.
func (p *processes) killAll(outsideCgroup bool) {
	p.killed = p.killed || p.status == nil
	killedCgroup := p.group != nil && p.group.Kill() == nil
	if killedCgroup && !outsideCgroup {
		return
	}
	p.signalAll(unix.SIGKILL)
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
