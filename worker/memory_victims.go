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
	longestRanking  = time.Second
	// remarkFactor keeps the work on the attempts that are marked already to 1/200 of the time.
	remarkFactor = 200
)

// victimWatch chooses whom the kernel will kill if all the attempts together, or one group's, run out of memory.
//
// While over half of that memory is in use, it marks the processes of the attempts that reserve none, in the group that
// is furthest over its share. The kernel takes a marked process before any other.
type victimWatch struct {
	running func() []*Attempt
	jobs    cgroup.Paths
	total   int64

	woken   chan struct{}
	closing chan struct{}
	task    sync.WaitGroup

	// These belong to the task. marked has the CPU time that each attempt had when it was marked.
	marked   map[*Attempt]time.Duration
	remarkAt time.Time
}

// startVictimWatch watches the attempts beneath a cgroup, which have a total of memory, until close.
func startVictimWatch(running func() []*Attempt, jobs cgroup.Paths, total int64) *victimWatch {
	w := &victimWatch{
		running: running,
		jobs:    jobs,
		total:   cmp.Or(total, hostMemory()),
		woken:   make(chan struct{}, 1),
		closing: make(chan struct{}),
		marked:  map[*Attempt]time.Duration{},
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

// look marks the attempts that are to go first. It returns a pause within which memory cannot run out unseen.
func (w *victimWatch) look() (pause time.Duration, overcommitted bool) {
	running := w.running()
	groups := memoryGroupsOf(running)
	var victims []*Attempt
	headroom := w.total
	for _, g := range groups {
		if g.total == 0 || len(g.reserved) == 0 || !couldExceed(slices.Concat(g.reserved, g.unreserved), g.total) {
			continue
		}
		overcommitted = true
		needed := g.cgroup.NeededMemory()
		headroom = min(headroom, g.total-needed)
		if needed > g.total/2 {
			victims = append(victims, g.unreserved...)
		}
	}
	if couldExceed(running, w.total) {
		overcommitted = true
		needed := w.jobs.NeededMemory()
		headroom = min(headroom, w.total-needed)
		if needed > w.total/2 {
			victims = append(victims, furthestOver(groups)...)
		}
	}
	w.mark(victims)

	rate := float64(faultRate * min(runtime.NumCPU(), 8))
	return min(max(shortestRanking, time.Duration(float64(headroom)/rate*float64(time.Second))), longestRanking), overcommitted
}

// couldExceed reports whether the limits of some attempts let them need more than a total.
func couldExceed(attempts []*Attempt, total int64) bool {
	isUnlimited := func(a *Attempt) bool { return a.manifest.Cgroup != nil && memoryLimitOf(a) == 0 }
	return sumLimits(attempts) > float64(total) || slices.ContainsFunc(attempts, isUnlimited)
}

// furthestOver returns the attempts that reserve no memory, of the group in which those need the most for its share.
func furthestOver(groups map[string]*memoryGroup) []*Attempt {
	var victims []*Attempt
	var most float64
	for _, g := range groups {
		if len(g.unreserved) == 0 {
			continue
		}
		if perShare := float64(g.readUnreserved()) / cmp.Or(g.share, 1); perShare >= most {
			victims = g.unreserved
			most = perShare
		}
	}
	return victims
}

// mark marks some attempts, and no others. Now and then it marks again those that have run, since they may have
// processes that were being made at the time, or that have taken the mark off.
func (w *victimWatch) mark(victims []*Attempt) {
	began := time.Now()
	again := began.After(w.remarkAt)
	before := w.marked
	w.marked = map[*Attempt]time.Duration{}
	for _, a := range victims {
		group := a.manifest.Cgroup
		cpuTime, wasMarked := before[a]
		if !wasMarked || (again && group.CPUTime() != cpuTime) {
			cpuTime = group.CPUTime()
			group.MarkForOOMKiller(true)
		}
		w.marked[a] = cpuTime
	}
	for a := range before {
		if _, stays := w.marked[a]; !stays {
			a.manifest.Cgroup.MarkForOOMKiller(false)
		}
	}
	if again {
		w.remarkAt = time.Now().Add(remarkFactor * time.Since(began))
	}
}
