package shim

import (
	"runtime"
	"time"

	"github.com/jobd/jobd/worker/internal/cgroup"
)

// shortestCPUPause bounds how far past its CPU time a job can get, on each CPU.
const shortestCPUPause = 5 * time.Millisecond

// cpuBudget holds a job to its CPU time. The zero value is never used up.
type cpuBudget struct {
	limit time.Duration
	// before is what the runtime had used of the job's cgroup when the job began.
	before time.Duration
	due    <-chan time.Time // the next reading
}

// usedUp reads the counter, and plans the next reading for the earliest time at which the budget could be gone.
func (b *cpuBudget) usedUp(group *cgroup.Group) bool {
	b.due = nil
	if b.limit == 0 {
		return false
	}
	left := b.limit - (group.CPUTime() - b.before)
	if left <= 0 {
		return true
	}
	b.due = time.After(max(left/time.Duration(runtime.NumCPU()), shortestCPUPause))
	return false
}
