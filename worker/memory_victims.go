package worker

import (
	"cmp"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/jobd/jobd/worker/internal/cgroup"
)

const (
	// faultRate is more bytes than one CPU can take into use in a second.
	faultRate = 4 << 30
	// shortestRanking and longestRanking bound the pause between two looks at the memory.
	shortestRanking = 25 * time.Millisecond
	longestRanking  = 4 * time.Second
	// repeatFactor keeps the work on the attempts that have their scores already to 1/200 of the time.
	repeatFactor = 200
)

// These are values of oom_score_adj. The kernel adds that many thousandths of the memory to each process's own, and
// kills the process that then has the most. An attempt that reserves its memory has 0.
const (
	firstToGo = 1000
	nextToGo  = 500
)

// victimWatch chooses whom the kernel will kill if all the attempts together run out of memory.
//
// An attempt that reserves no memory begins as [firstToGo], so a reservation is safe even while the watch is late or the
// worker is down. While over half of the memory is in use, the watch spares all but the group that is furthest over its share.
type victimWatch struct {
	running func() []*Attempt
	jobs    cgroup.Paths
	total   int64

	woken   chan struct{}
	closing chan struct{}
	task    sync.WaitGroup

	// These belong to the task.
	ranked   map[*Attempt]ranking
	repeatAt time.Time
}

// ranking is the score that an attempt was given, and the CPU time that it had then.
type ranking struct {
	score   int
	cpuTime time.Duration
}

// startVictimWatch watches the attempts beneath a cgroup, which have a total of memory, until close.
func startVictimWatch(running func() []*Attempt, jobs cgroup.Paths, total int64) *victimWatch {
	w := &victimWatch{
		running: running,
		jobs:    jobs,
		total:   cmp.Or(total, hostMemory()),
		woken:   make(chan struct{}, 1),
		closing: make(chan struct{}),
	}
	w.task.Go(w.run)
	return w
}

func (w *victimWatch) close() {
	close(w.closing)
	w.task.Wait()
}

// wake says that an attempt has begun. It takes a nil watch.
func (w *victimWatch) wake() {
	if w == nil {
		return
	}
	select {
	case w.woken <- struct{}{}:
	default:
	}
}

func (w *victimWatch) run() {
	for {
		// Until the limits add up to more than there is, only a new attempt can change that.
		var due <-chan time.Time
		woken := w.woken
		if pause, overcommitted := w.look(); overcommitted {
			due = time.After(pause)
			woken = nil
		}
		select {
		case <-due:
		case <-woken:
		case <-w.closing:
			return
		}
	}
}

// look ranks the attempts. It returns a pause within which memory is unlikely to run out unseen.
func (w *victimWatch) look() (pause time.Duration, overcommitted bool) {
	running := w.running()
	overcommitted = couldExceed(running, w.total)
	var needed int64
	if overcommitted {
		needed = w.jobs.NeededMemory()
	}
	var scores map[*Attempt]int
	if needed > w.total/2 {
		scores = scoresOf(memoryGroupsOf(running))
	}
	w.rank(scores)

	rate := float64(faultRate * min(runtime.NumCPU(), 8))
	pause = time.Duration(float64(w.total-needed) / rate * float64(time.Second))
	return min(max(shortestRanking, pause), longestRanking), overcommitted
}

// couldExceed reports whether the limits of some attempts let them need more than a total.
func couldExceed(attempts []*Attempt, total int64) bool {
	isUnlimited := func(a *Attempt) bool { return a.manifest.Cgroup != nil && memoryLimitOf(a) == 0 }
	return sumLimits(attempts) > float64(total) || slices.ContainsFunc(attempts, isUnlimited)
}

// scoresOf returns a score for each attempt that reserves no memory. Only the group in which those need the most for its
// share is first to go.
func scoresOf(groups map[string]*memoryGroup) map[*Attempt]int {
	scores := map[*Attempt]int{}
	var furthest []*Attempt
	var most float64
	for _, g := range groups {
		if len(g.unreserved) == 0 {
			continue
		}
		for _, a := range g.unreserved {
			scores[a] = nextToGo
		}
		perShare := float64(g.readUnreserved()) / cmp.Or(g.share, 1)
		if perShare >= most {
			furthest = g.unreserved
			most = perShare
		}
	}
	for _, a := range furthest {
		scores[a] = firstToGo
	}
	return scores
}

// rank gives some attempts their scores, and the others that it has ranked the one they began with. Now and then it
// repeats that for those that have run, since they may have been making a process, or have changed their own score.
func (w *victimWatch) rank(scores map[*Attempt]int) {
	began := time.Now()
	again := began.After(w.repeatAt)
	before := w.ranked
	w.ranked = map[*Attempt]ranking{}
	for a, score := range scores {
		group := a.manifest.Cgroup
		r := before[a]
		if r.score != score || (again && group.CPUTime() != r.cpuTime) {
			r = ranking{score: score, cpuTime: group.CPUTime()}
			group.SetOOMScore(score)
		}
		w.ranked[a] = r
	}
	for a, r := range before {
		if scores[a] == 0 && r.score != firstToGo {
			a.manifest.Cgroup.SetOOMScore(firstToGo)
		}
	}
	if again {
		w.repeatAt = time.Now().Add(repeatFactor * time.Since(began))
	}
}
