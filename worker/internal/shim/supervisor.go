package shim

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/cgroup"
	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/leftover"
)

// An OOM alarm comes before the kill, and also for the kill of a sibling. So the counter is read
// again at growing intervals, up to the longest.
const (
	firstOOMCheck = time.Millisecond
	lastOOMCheck  = 10 * time.Second
)

const killPeriod = 100 * time.Millisecond

// supervisor owns the job's processes. Only its channels, and others, are for other goroutines.
type supervisor struct {
	signals  chan os.Signal
	children chan os.Signal // apart from signals, so that a flood of those cannot crowd it out
	stops    chan control.Stop
	started  chan int // gets main, or 0 if there will be none
	ended    chan struct{}
	others   children
	lease

	// relay is set if main stands for a job on another machine. It is then told of stops, and never signalled.
	relay func(control.RemoteOrder)

	// linger is set, before main is, if main's leftover processes are the shim's to wait for.
	linger    *leftover.Config
	leftovers *leftover.Watch  // set once that wait has begun
	look      <-chan time.Time // its next step; nil once it is over

	contained bool             // main stands for a container, and passes signals on to all in that
	finishing func() bool      // whether the job that main stands for has ended
	killed    bool             // all processes were, before main had ended
	group     *cgroup.Group    // nil without cgroups
	oom       *cgroup.OOMWatch // likewise
	memory    memoryWatch
	main      int
	status    *unix.WaitStatus // set once main is reaped
	killAt    time.Time        // set once there is a stop
	kill      <-chan time.Time
}

func newSupervisor() supervisor {
	return supervisor{
		signals:  make(chan os.Signal, 16),
		children: make(chan os.Signal, 1),
		stops:    make(chan control.Stop),
		started:  make(chan int),
		ended:    make(chan struct{}),
		lease:    lease{over: make(chan struct{}, 1)},
	}
}

func (s *supervisor) open(paths *cgroup.Paths) (err error) {
	if paths == nil {
		return nil
	}
	s.group, err = paths.Open()
	if err != nil {
		return err
	}
	s.oom, err = s.group.WatchOOM(control.Levels)
	return err
}

func (s *supervisor) requestStop(stop control.Stop) {
	select {
	case s.stops <- stop:
	case <-s.ended:
	}
}

// wait returns once all of the job's processes are gone. It calls stopping, once, if the job is
// told to end before they are.
func (s *supervisor) wait(launch *control.Launch, stopping func(control.Cause)) control.Exit {
	var timeout, checkOOM <-chan time.Time
	var oomDelay time.Duration
	var alarm <-chan struct{}
	var children, signals chan os.Signal // these wait until main is known
	if launch.Timeout > 0 && s.relay == nil {
		timeout = time.After(launch.Timeout)
	}
	if s.oom != nil {
		alarm = s.oom.Alarm
	}
	if s.group != nil {
		s.memory.start()
	}
	for s.status == nil || s.lingering() {
		select {
		case <-s.memory.due:
			s.memory.read(s.group)
		case s.main = <-s.started:
			if s.main == 0 {
				return s.abandon()
			}
			children = s.children
			signals = s.signals
			if launch.Timeout > 0 && s.relay != nil { // sending its files does not count
				timeout = time.After(launch.Timeout)
			}
			time.AfterFunc(signalDelay, s.takeSignals)
			s.press()
		case <-children:
			anyLeft := s.reap(unix.WNOHANG)
			if !anyLeft && s.look != nil {
				s.stepLeftovers() // which finds them gone
			}
		case <-s.look:
			s.stepLeftovers()
		case signal := <-signals:
			s.forward(signal.(unix.Signal))
		case request := <-s.stops:
			s.stop(request, stopping)
		case <-timeout:
			s.stop(control.Stop{Cause: control.TimedOut, Grace: launch.Grace}, stopping)
		case <-s.over:
			s.stop(control.Stop{Cause: control.Expired}, stopping)
		case <-s.kill:
			s.killAll()
			if s.main == 0 { // a runtime may be forked after it, and then hang
				s.kill = time.After(killPeriod)
			}
		case <-alarm:
			oomDelay = firstOOMCheck
			checkOOM = time.After(firstOOMCheck)
		case <-checkOOM:
			oomDelay *= 2
			if s.oom.Killed() {
				s.killAll()
			} else if oomDelay < lastOOMCheck {
				checkOOM = time.After(oomDelay)
			}
		}
	}
	s.killRest()
	return s.exit()
}

// lingering reports whether processes that the main one has left are being waited for. Its first call begins that wait.
func (s *supervisor) lingering() bool {
	if s.leftovers != nil || s.linger == nil || s.killed {
		return s.look != nil
	}
	anyLeft := s.reap(unix.WNOHANG)
	if !anyLeft || s.oom != nil && s.oom.Killed() {
		return false
	}
	s.leftovers = leftover.NewWatch(*s.linger)
	if !s.killAt.IsZero() {
		s.leftovers.Terminate()
	}
	s.stepLeftovers()
	return s.look != nil
}

func (s *supervisor) stepLeftovers() {
	s.look = nil
	if pause, waiting := s.leftovers.Step(); waiting {
		s.look = time.After(pause)
	}
}

// endedByItself reports whether a stop comes too late.
func (s *supervisor) endedByItself() bool {
	left := s.reap(unix.WNOHANG)
	if s.status != nil {
		return !left || !s.lingering()
	}
	return s.finishing != nil && s.finishing()
}

func (s *supervisor) stop(request control.Stop, stopping func(control.Cause)) {
	if s.main != 0 && s.endedByItself() {
		return
	}
	first := s.killAt.IsZero()
	at := time.Now().Add(request.Grace)
	if first || at.Before(s.killAt) {
		s.killAt = at
		s.kill = time.After(request.Grace)
	}
	if first {
		stopping(request.Cause)
		if s.leftovers != nil {
			s.leftovers.Terminate()
		}
		s.press()
	}
}

// press sends the signal that a stop calls for by now, if there is a stop and a process.
func (s *supervisor) press() {
	switch {
	case s.killAt.IsZero() || s.main == 0 && s.relay == nil:
	case time.Now().Before(s.killAt) && s.relay != nil:
		s.relay(control.Terminate)
	case time.Now().Before(s.killAt) && s.contained:
		_ = unix.Kill(s.main, unix.SIGTERM)
	case time.Now().Before(s.killAt):
		s.signalAll(unix.SIGTERM)
		s.signalAll(unix.SIGCONT)
	default:
		s.killAll()
	}
}

// killRest kills and reaps whatever is left. Orphans come to the shim, so that is every process.
func (s *supervisor) killRest() {
	s.relay = nil
	s.others.close(s.killAll)
	for left := s.reap(unix.WNOHANG); left; left = s.reap(0) {
		s.killAll()
	}
}

// reap collects the children that have ended, and reports whether any are left. Without WNOHANG it
// first waits for one.
func (s *supervisor) reap(options int) (left bool) {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, options|unix.WALL, nil)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil || pid == 0:
			return err == nil
		case pid == s.main && s.status == nil:
			s.status = &status
		default:
			s.others.ended(pid, status)
		}
		options = unix.WNOHANG
	}
}

// forward passes on a signal that was sent to the shim, unless the shim itself caused it.
func (s *supervisor) forward(signal unix.Signal) {
	if s.status != nil { // its pid may be another's by now
		return
	}
	if signal != unix.SIGCHLD && signal != unix.SIGURG && signal != unix.SIGPIPE && s.relay == nil && (!s.contained || signal == unix.SIGTERM) {
		_ = unix.Kill(s.main, signal)
	}
}

// signalAll signals the whole pid namespace if the shim has one, or else the job's process group.
func (s *supervisor) signalAll(signal unix.Signal) {
	if os.Getpid() == 1 {
		_ = unix.Kill(-1, signal)
	} else if s.main > 0 && s.status == nil {
		_ = unix.Kill(-s.main, signal)
	}
}

func (s *supervisor) killAll() {
	if s.relay != nil {
		s.relay(control.Kill)
		return
	}
	s.killed = s.killed || s.status == nil
	s.look = nil
	if s.group != nil && s.group.Kill() == nil && !s.contained { // a runtime's commands are outside it
		return
	}
	s.signalAll(unix.SIGKILL)
	// With neither a cgroup nor a namespace, a process that left the group is reached once its
	// parents have died and it has become the shim's child.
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

// abandon ends a job that did not start. That has an exit only if a kill was the cause.
func (s *supervisor) abandon() control.Exit {
	killed := s.killed
	s.killRest()
	if !killed && (s.oom == nil || !s.oom.Killed()) {
		return control.Exit{}
	}
	s.status = new(unix.WaitStatus(unix.SIGKILL))
	return s.exit()
}

func (s *supervisor) exit() control.Exit {
	exit := control.NewExit(*s.status)
	if s.leftovers != nil {
		exit.Leftovers = s.leftovers.Result()
	}
	if s.group == nil {
		var children unix.Rusage
		_ = unix.Getrusage(unix.RUSAGE_CHILDREN, &children)
		exit.Usage.CPU = time.Duration(children.Utime.Nano() + children.Stime.Nano())
		return exit
	}
	exit.Usage = s.group.Usage()
	s.memory.finish(s.group, &exit.Usage)
	if s.oom.Killed() {
		exit.OOM = &control.OOM{Level: s.oom.Level()}
	}
	return exit
}
