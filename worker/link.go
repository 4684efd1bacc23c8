package worker

import (
	"sync"
	"sync/atomic"

	"github.com/jobd/jobd/worker/internal/cgroup"
	"github.com/jobd/jobd/worker/internal/control"
)

// shimLink carries commands to an attempt's shim. A command that comes during the launch waits for it.
type shimLink struct {
	cgroup *cgroup.Paths // the job's, or nil

	ready    chan struct{} // closed once conn is set, or never will be
	conn     *shimConn     // nil if the shim is gone or cannot be reached
	detached chan struct{} // closed when the worker closes

	forcedStop atomic.Pointer[control.Stop] // the first stop that had to kill the cgroup, for want of a connection

	holdMu  sync.Mutex // guards holders, and keeps the messages about them in order
	holders int
}

func newShimLink(paths *cgroup.Paths) *shimLink {
	return &shimLink{cgroup: paths, ready: make(chan struct{}), detached: make(chan struct{})}
}

func (l *shimLink) setReady() { close(l.ready) }

// connected waits for the launch, and reports whether there is a connection.
func (l *shimLink) connected() bool {
	<-l.ready
	return l.conn != nil
}

// send gives the shim a command. Without a connection, a stop kills the job's cgroup, and other commands are dropped.
func (l *shimLink) send(command control.Command) {
	if l.connected() {
		l.conn.send(command)
		return
	}
	if command.Stop == nil || l.cgroup == nil {
		return
	}
	group, err := l.cgroup.Open()
	if err != nil {
		return // the job has ended, and its cgroup is gone
	}
	defer group.Close()
	l.forcedStop.CompareAndSwap(nil, command.Stop)
	_ = group.Kill() // the job's state shows whether it worked
}

// countHolders adds to the number of holding readers, and tells the shim whether any is present.
func (l *shimLink) countHolders(change int) {
	l.holdMu.Lock()
	defer l.holdMu.Unlock()
	l.holders += change
	l.send(control.Command{Hold: &control.Hold{Absent: l.holders == 0}})
}

// detach leaves the attempt to its shim.
func (l *shimLink) detach() {
	close(l.detached)
	<-l.ready
	l.hangUp()
}

func (l *shimLink) hangUp() {
	if l.conn != nil {
		_ = l.conn.socket.Close()
	}
}
