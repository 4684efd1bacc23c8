package shim

import (
	"runtime"
	"time"

	"github.com/jobd/jobd/worker/internal/control"
)

const (
	// fillRate is more bytes than one CPU can take and touch in a second.
	fillRate = 4 << 30
	// These bound the pause between two readings of a live sandbox's memory.
	shortestGuardPause = 5 * time.Millisecond
	longestGuardPause  = time.Second
	// releaseTime is how long a killed command gets to give its memory back, before the next is killed.
	releaseTime = 500 * time.Millisecond
	// mostKillsInARow is after how many that did not help the sandbox ends. Its memory is then no command's, as in /dev/shm.
	mostKillsInARow = 8
)

// liveWatch is what the supervisor keeps for a live sandbox: how long it has been idle, and how its memory stands.
type liveWatch struct {
	*control.Live // nil for any other job

	commands int       // that are running
	idle     countdown // runs while there are none

	guardDue    <-chan time.Time // the next reading of its memory
	killedAt    time.Time
	neededThen  int64 // its memory at that kill
	killsInARow int
	outOfMemory bool // whether the shim has ended it for that
}

// whileUsed keeps a live sandbox from being idle while a function runs. It is for other goroutines than the supervisor's.
func (s *shim) whileUsed(use func()) {
	if s.launch.Live != nil {
		s.job.countCommands(1)
		defer s.job.countCommands(-1)
	}
	use()
}

func (s *supervisor) countCommands(change int) {
	_ = s.call(func() error { // the sandbox may have ended
		s.live.commands += change
		s.restartIdle()
		return nil
	})
}

func (s *supervisor) restartIdle() {
	s.live.idle = countdown{}
	if s.live.Live == nil || s.live.commands > 0 {
		return
	}
	s.live.idle.start(s.live.IdleTimeout)
	if !s.pausedAt.IsZero() {
		s.live.idle.pause()
	}
}

// guardMemory kills the largest command of a live sandbox that is past its limit. It plans the next reading for before
// the sandbox could get to the kernel's limit.
func (s *supervisor) guardMemory() {
	w := &s.live
	if w.Live == nil || s.group == nil {
		return
	}
	if s.oomKilled() { // which under cgroup v2 nothing else would tell of, if there is no main process
		s.kill()
		return
	}
	if w.MemoryLimit == 0 {
		w.guardDue = time.After(longestGuardPause)
		return
	}

	needed := s.group.Memory().Needed
	// Memory that has gone on growing this far is another command's, and the kernel would soon end them all.
	urgent := needed > w.MemoryLimit+w.Headroom()/2 && needed > w.neededThen+w.Headroom()/8
	switch {
	case needed <= w.MemoryLimit:
		w.killsInARow = 0
	case w.killsInARow > 0 && time.Since(w.killedAt) < releaseTime && !urgent:
	case w.killsInARow == mostKillsInARow:
		w.outOfMemory = true
		s.kill()
		return
	default:
		s.runtime.killHog(&s.processes)
		w.killedAt = time.Now()
		w.neededThen = needed
		w.killsInARow++
	}
	room := w.MemoryLimit + w.Headroom()/4 - needed
	pause := time.Duration(float64(room) / float64(fillRate*runtime.NumCPU()) * float64(time.Second))
	w.guardDue = time.After(min(max(pause, shortestGuardPause), longestGuardPause))
}
